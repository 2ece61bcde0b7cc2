//! Drives a leader and its followers by hand. Broker 0 leads.

mod commits;
mod compacted;
mod matching;

use super::*;
use crate::{
    batch::{Codec, Flags},
    metadata::Partition,
    types::BrokerId,
};

const PATIENCE: Patience = Patience { stall: 10, lag: 150 };

fn header(base: i64, count: u32, epoch: i32) -> Header {
    Header {
        base_offset: Offset(base),
        size: 100,
        leader_epoch: LeaderEpoch(epoch),
        crc: 0,
        codec: Codec::None,
        flags: Flags::default(),
        offset_count: count,
        record_count: count,
        base_timestamp: 0,
        max_timestamp: 0,
        producer: None,
    }
}

fn up_to(end: i64) -> Held {
    Held { start: Offset(0), end: Offset(end) }
}

/// Three replicas, of which two must be in sync.
fn state(leader_epoch: i32, partition_epoch: i32, in_sync: &[i32]) -> Partition {
    Partition {
        leader_epoch: LeaderEpoch(leader_epoch),
        partition_epoch,
        in_sync: in_sync.iter().copied().map(BrokerId).collect(),
        min_in_sync: 2,
        ..Partition::new((0..3).map(BrokerId).collect())
    }
}
