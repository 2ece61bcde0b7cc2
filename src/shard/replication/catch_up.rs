//! Fills a frame from the disk, for followers that are behind.

use super::{frame::Frame, outbound::Outbound, throttle::Side};
use crate::{
    peer::replication::Tag,
    protocol::TopicRef,
    replica::{Lane, Member, Step},
    shard::{
        Shard,
        partition::{Partition, Role},
    },
    store::{Limit, ReadError, ReplicaId},
    types::{Offset, PartitionKey},
};
use bytes::Bytes;
use futures_util::future::join_all;
use std::ops::Range;

const READS_MAX: usize = 32;
/// A throttled frame is about this part of a second's bytes.
const THROTTLED_FRAMES_PER_SECOND: u64 = 8;

struct ColdRead {
    tag: Tag,
    stored: (usize, ReplicaId),
    offsets: Range<Offset>,
}

impl Shard {
    /// Reads `width` partitions at once, and adjusts that to how much they have. True if more are queued.
    pub(super) async fn fill_cold(&self, outbound: &Outbound, width: &mut usize, frame: &mut Frame) -> bool {
        let mut reads = Vec::new();
        while reads.len() < *width
            && let Some(key) = { outbound.queue.borrow_mut().pop_front() }
        {
            reads.extend(self.plan_cold_read(outbound, key, frame));
        }
        let mut bytes_max = self.memory.replication_frame_bytes();
        if outbound.lane == Lane::Throttled {
            let rates = [Side::Leader, Side::Follower].map(|side| self.view().throttles.rate(side));
            let rate = rates.into_iter().flatten().min().unwrap_or(u64::MAX);
            bytes_max = bytes_max.min((rate / THROTTLED_FRAMES_PER_SECOND).try_into().unwrap_or(usize::MAX));
        }
        // Only the first may exceed its share, so a frame is too large by one batch at most.
        let read = |(number, ColdRead { stored: (store, id), offsets, .. }): (usize, &ColdRead)| {
            let limit = Limit { bytes: bytes_max / reads.len(), at_least_one: number == 0 };
            let owned = &self.stores[*store];
            owned.read_for_follower(self.settings.replica_stall_max / 2, owned.store.read(*id, offsets.clone(), limit))
        };
        let found = join_all(reads.iter().enumerate().map(read)).await;
        let was_too_wide = found.iter().any(|batches| matches!(batches, Some(Ok(batches)) if batches.is_empty()));
        reads.iter().zip(found).for_each(|(read, batches)| self.take_cold_read(outbound, read, batches, frame));
        if was_too_wide {
            *width = (*width / 4).max(1);
        } else if frame.payload_bytes < bytes_max / 2 {
            *width = READS_MAX.min(*width * 2);
        }
        !outbound.queue.borrow().is_empty()
    }

    fn take_cold_read(
        &self,
        outbound: &Outbound,
        read: &ColdRead,
        batches: Option<Result<Vec<Bytes>, ReadError>>,
        frame: &mut Frame,
    ) {
        let (ColdRead { tag, offsets, .. }, mut partitions) = (read, self.partitions.borrow_mut());
        let Some(partition) = partitions.get_mut(&tag.key) else { return };
        if let Partition { role: Role::Leader(leader), replica, .. } = partition
            && leader.epoch == tag.epoch
            && let Some(member) = leader.member(outbound.peer)
            && (member.stream.attempt, member.stream.wanted(replica)) == (tag.attempt, Some(outbound.lane))
        {
            match batches {
                None => member.stream.rest(),
                Some(Ok(mut batches)) => {
                    let before = frame.payload_bytes;
                    frame.pieces.append(&mut batches);
                    frame.append(*tag, offsets.start, &mut member.stream, replica);
                    if outbound.lane == Lane::Throttled && self.throttles(tag.key, member).0 {
                        frame.throttled_bytes += frame.payload_bytes - before;
                    }
                    if member.stream.has_sent(offsets.end) {
                        member.stream.switch_to(Lane::Live);
                    }
                }
                Some(Err(error)) => {
                    self.log_failed_read(tag.key, &error);
                    member.stream.rest();
                }
            }
        }
        self.commit(tag.key, partition, None);
    }

    fn plan_cold_read(&self, outbound: &Outbound, key: PartitionKey, frame: &mut Frame) -> Option<ColdRead> {
        let mut partitions = self.partitions.borrow_mut();
        let Partition { role: Role::Leader(leader), replica, stored, .. } = partitions.get_mut(&key)? else {
            return None;
        };
        let epoch = leader.epoch;
        let member = leader.member(outbound.peer)?;
        member.stream.queued.take_if(|lane| *lane == outbound.lane)?;
        let (tag, lane) = (Tag { key, epoch, attempt: member.stream.attempt }, self.cold_lane(key, member));
        if member.stream.wanted(replica) == Some(outbound.lane) {
            match member.stream.step(replica) {
                Some(Step::Send(offsets)) if offsets.is_empty() => member.stream.switch_to(Lane::Live),
                Some(Step::Send(offsets)) if lane == outbound.lane => {
                    return Some(ColdRead { tag, stored: (*stored)?, offsets });
                }
                Some(Step::Send(_)) => member.stream.switch_to(lane),
                Some(Step::Ask(question)) => frame.ask(tag, question, replica),
                None => {}
            }
        }
        self.queue(key, member, replica, true);
        None
    }

    /// The lane for batches that are no longer in memory.
    pub(super) fn cold_lane(&self, key: PartitionKey, member: &Member) -> Lane {
        let (leader, follower) = self.throttles(key, member);
        if leader || follower { Lane::Throttled } else { Lane::CatchUp }
    }

    /// Whether the leader's rate applies, and the follower's. As in Kafka, neither does to a replica that is in sync.
    fn throttles(&self, key: PartitionKey, member: &Member) -> (bool, bool) {
        let view = self.view.borrow();
        let config = view.route(TopicRef::Id(key.topic)).filter(|_| !member.is_in_sync()).map(|route| &route.config);
        config.map_or((false, false), |config| {
            let leader = config.leader_throttled.contains(key.index, self.settings.node_id);
            (leader, config.follower_throttled.contains(key.index, member.id))
        })
    }
}
