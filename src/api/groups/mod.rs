//! The APIs of classic groups and their offsets. Each turns its request into a step of [`crate::group`], and has the
//! coordinator on the right shard run it.

mod delete_groups;
mod describe_groups;
mod error;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod route;
mod sync_group;
mod wire;

use super::{Api, api};
use kafka_protocol::messages::*;

pub(super) const APIS: &[Api] = &[
    api!(OffsetCommitRequest, 2..=10, offset_commit::handle),
    api!(OffsetFetchRequest, 1..=10, offset_fetch::handle),
    api!(FindCoordinatorRequest, 0..=6, find_coordinator::handle),
    api!(JoinGroupRequest, 0..=9, join_group::handle),
    api!(HeartbeatRequest, 0..=4, heartbeat::handle),
    api!(LeaveGroupRequest, 0..=5, leave_group::handle),
    api!(SyncGroupRequest, 0..=5, sync_group::handle),
    api!(DescribeGroupsRequest, 0..=6, describe_groups::handle),
    api!(ListGroupsRequest, 0..=5, list_groups::handle),
    api!(DeleteGroupsRequest, 0..=3, delete_groups::handle),
    api!(OffsetDeleteRequest, 0..=0, offset_delete::handle),
];
