//! Heartbeat 0-4.

use super::{
    error::{self, Refusal},
    route, wire,
};
use crate::{api::Context, coordinator::CoordinatorError, group::Generation};
use kafka_protocol::{
    ResponseError,
    messages::{HeartbeatRequest, HeartbeatResponse},
};

pub(super) async fn handle(context: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let (identity, generation) =
        (wire::identity(&request.member_id, &request.group_instance_id), Generation(request.generation_id));
    let result = route::ask(context, &request.group_id, move |groups, id, turn| {
        groups.heartbeat(id, &identity, generation, turn)
    });
    HeartbeatResponse::default().with_error_code(match result.await {
        // The Java client takes COORDINATOR_LOAD_IN_PROGRESS for fatal here. Sessions start anew after a load.
        Err(Refusal::Coordinator(CoordinatorError::Loading)) => 0,
        Err(Refusal::Coordinator(CoordinatorError::Backlogged)) => ResponseError::CoordinatorNotAvailable.code(),
        result => error::code(result),
    })
}
