//! LeaveGroup 0-5. From version 3 a request names many members, and each gets a code of its own.

use super::{error, route, wire};
use crate::api::Context;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse, leave_group_response::MemberResponse};

pub(super) async fn handle(context: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leavers = match context.version {
        ..3 => vec![wire::identity(&request.member_id, &None)],
        3.. => request.members.iter().map(|it| wire::identity(&it.member_id, &it.group_instance_id)).collect(),
    };
    let response = LeaveGroupResponse::default();
    match route::ask(context, &request.group_id, move |groups, id, turn| groups.leave(id, &leavers, turn)).await {
        Err(refusal) => response.with_error_code(refusal.code()),
        Ok(mut results) if context.version < 3 => response.with_error_code(error::code(results.remove(0))),
        Ok(results) => {
            let members = request.members.into_iter().zip(results).map(|(member, result)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(error::code(result))
            });
            response.with_members(members.collect())
        }
    }
}
