//! InitProducerId, versions 0 to 5, for idempotent producers. Each call gives a new id at epoch 0.
//!
//! There are no transactions. A transactional id gets TRANSACTIONAL_ID_AUTHORIZATION_FAILED, which names the cause
//! and which clients do not retry.

use super::controller::with_cluster;
use crate::api::Context;
use crate::cluster::Unavailable;
use crate::types::ProducerId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

pub(super) async fn handle(context: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match allocate(context, &request).await {
        Ok(id) => response.with_producer_id(id.0.into()).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_id((-1).into()).with_producer_epoch(-1),
    }
}

async fn allocate(context: &Context, request: &InitProducerIdRequest) -> Result<ProducerId, ResponseError> {
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(ResponseError::TransactionalIdAuthorizationFailed),
        None if (request.producer_id.0 == -1) != (request.producer_epoch == -1) => Err(ResponseError::InvalidRequest),
        None => {
            let id = with_cluster(context, async |cluster| cluster.next_producer_id().await).await;
            id.map_err(|Unavailable| ResponseError::CoordinatorLoadInProgress)
        }
    }
}
