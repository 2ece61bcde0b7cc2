//! FindCoordinator 0-6. The first request creates `__consumer_offsets` and, unlike in Kafka, waits for it.
//!
//! There is no coordinator for transactions or share groups. Those keys get INVALID_REQUEST and a message that says
//! so, where COORDINATOR_NOT_AVAILABLE would have the client retry for ever.

use super::{route, wire};
use crate::api::{Context, admin};
use kafka_protocol::{
    ResponseError,
    messages::{FindCoordinatorRequest, FindCoordinatorResponse, find_coordinator_response::Coordinator},
    protocol::StrBytes,
};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

pub(super) async fn handle(context: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    if request.key_type == GROUP {
        // Without the topic, the keys are answered as not available.
        _ = admin::ensure_offsets_topic(context).await;
    }
    let find = |key: StrBytes| {
        match request.key_type {
            GROUP => find_group(context, &key).unwrap_or_else(|| {
                refusal(ResponseError::CoordinatorNotAvailable, "the group's partition has no leader")
            }),
            TRANSACTION => refusal(ResponseError::InvalidRequest, "this broker does not support transactions"),
            SHARE => refusal(ResponseError::InvalidRequest, "this broker does not support share groups"),
            _ => refusal(ResponseError::InvalidRequest, "the key type is unknown"),
        }
        .with_key(key)
    };

    if context.version >= 4 {
        let keys = wire::once(request.coordinator_keys, |key| key);
        return FindCoordinatorResponse::default().with_coordinators(keys.into_iter().map(find).collect());
    }
    let found = find(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn find_group(context: &Context, group: &str) -> Option<Coordinator> {
    let image = context.image();
    let leader = image.partition(route::partition_of(&image, group)?)?.leader?;
    let endpoint = image.brokers.get(&leader).filter(|broker| !broker.fenced)?.endpoint(&context.listener)?;
    let found = Coordinator::default().with_node_id(leader.0.into()).with_error_message(None);
    Some(found.with_host(endpoint.host.clone().into()).with_port(endpoint.port.into()))
}

fn refusal(error: ResponseError, message: &'static str) -> Coordinator {
    let nobody = Coordinator::default().with_node_id((-1).into()).with_port(-1);
    nobody.with_error_code(error.code()).with_error_message(Some(message.into()))
}
