//! UnregisterBroker, version 0. Unlike Kafka, it refuses a broker that is live.

use super::controller::ask;
use super::error::{self, Failure};
use crate::api::Context;
use crate::controller::UnregisterBroker;
use crate::types::BrokerId;
use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

pub(super) async fn handle(context: &Context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let (code, message) = error::to_wire(unregister(context, BrokerId(request.broker_id.0)).await.as_ref().err());
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}

async fn unregister(context: &Context, id: BrokerId) -> Result<(), Failure> {
    Ok(ask(context, UnregisterBroker(id)).await??)
}
