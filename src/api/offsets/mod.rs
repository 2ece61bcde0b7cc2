//! The APIs that ask about a partition's offsets or move its start.

mod delete_records;
mod list_offsets;
mod offset_for_leader_epoch;
mod owners;

use super::{Api, api};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest};

pub(super) const APIS: &[Api] = &[
    api!(ListOffsetsRequest, 1..=11, list_offsets::handle),
    api!(DeleteRecordsRequest, 0..=2, delete_records::handle),
    api!(OffsetForLeaderEpochRequest, 2..=4, offset_for_leader_epoch::handle),
];
