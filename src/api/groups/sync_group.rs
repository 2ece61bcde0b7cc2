//! SyncGroup 0-5. Assignments go out once the group's record is committed.

use super::{route, wire};
use crate::{
    api::Context,
    group::{Generation, SyncRequest},
};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{SyncGroupRequest, SyncGroupResponse},
};

pub(super) async fn handle(context: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if context.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return SyncGroupResponse::default().with_error_code(ResponseError::InconsistentGroupProtocol.code());
    }
    let group = wire::name(&request.group_id);
    let sync = translate(request);
    match route::at_group(context, &group, async |coordinator, key, id| coordinator.sync(key, id, sync).await).await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(wire::text(&synced.protocol_type)))
            .with_protocol_name(Some(wire::text(&synced.protocol)))
            .with_assignment(synced.assignment),
        Err(refusal) => SyncGroupResponse::default().with_error_code(match refusal.kafka() {
            // Clients do not expect that code here; this one has them join again.
            ResponseError::CoordinatorLoadInProgress => ResponseError::RebalanceInProgress.code(),
            error => error.code(),
        }),
    }
}

/// Consumes the request, so that its frame is free while the member is parked.
fn translate(request: SyncGroupRequest) -> SyncRequest {
    let assignments = request.assignments.iter();
    SyncRequest {
        identity: wire::identity(&request.member_id, &request.group_instance_id),
        generation: Generation(request.generation_id),
        protocol_type: request.protocol_type.as_ref().map(wire::name),
        protocol: request.protocol_name.as_ref().map(wire::name),
        assignments: assignments
            .map(|it| (wire::name(&it.member_id), Bytes::copy_from_slice(&it.assignment)))
            .collect(),
    }
}
