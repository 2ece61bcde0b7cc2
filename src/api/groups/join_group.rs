//! JoinGroup 0-9. Unlike Kafka, it refuses a member that lists more than 64 protocols.

use super::{error::Refusal, route, wire};
use crate::{
    api::Context,
    group::{GroupError, JoinRequest, Joined, Protocol},
};
use bytes::Bytes;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, join_group_response::JoinGroupResponseMember};
use std::time::Duration;

pub(super) async fn handle(context: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let (group, member_id) = (wire::name(&request.group_id), wire::name(&request.member_id));
    let join = translate(context, request);
    match route::at_group(context, &group, async |coordinator, key, id| coordinator.join(key, id, join).await).await {
        Ok(joined) => reply(joined),
        Err(refusal) => {
            let id = if let Refusal::Group(GroupError::MemberIdRequired(id)) = &refusal { id } else { &member_id };
            JoinGroupResponse::default()
                .with_error_code(refusal.code())
                .with_member_id(wire::text(id))
                .with_protocol_name((context.version < 7).then(Default::default))
        }
    }
}

/// Consumes the request, so that its frame is free while the member is parked.
fn translate(context: &Context, request: JoinGroupRequest) -> JoinRequest {
    let duration = |millis: i32| u64::try_from(millis).ok().map(Duration::from_millis);
    let session_timeout = duration(request.session_timeout_ms).unwrap_or(Duration::MAX);
    let protocols = request.protocols.iter();
    JoinRequest {
        identity: wire::identity(&request.member_id, &request.group_instance_id),
        client_id: wire::name(&context.client_id),
        client_host: format!("/{}", context.peer.ip().to_canonical()).into(),
        session_timeout,
        // Version 0 has none, which decodes as -1.
        rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocol_type: wire::name(&request.protocol_type),
        protocols: protocols
            .map(|it| Protocol { name: wire::name(&it.name), metadata: Bytes::copy_from_slice(&it.metadata) })
            .collect(),
        accepts_member_id: context.version >= 4,
        can_skip_assignment: context.version >= 9,
    }
}

fn reply(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(wire::text(&member.id))
            .with_group_instance_id(member.instance_id.as_ref().map(wire::text))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation.0)
        .with_protocol_type(Some(wire::text(&joined.protocol_type)))
        .with_protocol_name(Some(wire::text(&joined.protocol)))
        .with_leader(wire::text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(wire::text(&joined.member_id))
        .with_members(members.collect())
}
