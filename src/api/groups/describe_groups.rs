//! DescribeGroups 0-6. A group that does not exist is `Dead`, and from version 6 also GROUP_ID_NOT_FOUND.

use super::{error::Refusal, route, wire};
use crate::{
    api::Context,
    group::{Description, GroupError},
};
use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse,
    describe_groups_response::{DescribedGroup, DescribedGroupMember},
};

/// Read, Delete, Describe, DescribeConfigs and AlterConfigs: with no authorizer, all that applies to a group.
const ALL_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11;

pub(super) async fn handle(context: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let ids = wire::once(request.groups, |id| id);
    let questions = ids.iter().map(|id| (wire::name(id), ()));
    let answers =
        route::ask_each(context, questions, |groups, id, (), _| groups.describe(id).ok_or(GroupError::NotFound)).await;
    let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
        let mut group = answer.map_or_else(|refusal| refuse(&refusal, context.version), describe).with_group_id(id);
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = ALL_OPERATIONS;
        }
        group
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

fn describe(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(wire::text(&member.id))
            .with_group_instance_id(member.instance_id.as_ref().map(wire::text))
            .with_client_id(wire::text(&member.client_id))
            .with_client_host(wire::text(&member.client_host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.phase.name().into())
        .with_protocol_type(wire::text(&group.protocol_type))
        .with_protocol_data(group.protocol.as_ref().map(wire::text).unwrap_or_default())
        .with_members(members.collect())
}

fn refuse(refusal: &Refusal, version: i16) -> DescribedGroup {
    let missing = matches!(refusal, Refusal::Group(GroupError::NotFound));
    DescribedGroup::default()
        .with_group_state(if missing { "Dead" } else { "" }.into())
        .with_error_code(if missing && version < 6 { 0 } else { refusal.code() })
        .with_error_message((version >= 6).then(|| refusal.to_string().into()))
}
