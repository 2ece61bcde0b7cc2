//! Fills a link with what its queued partitions have for the follower. The live lane sends only what is in memory.

use super::{LinkError, frame::Frame, outbound::Outbound, throttle::Side};
use crate::{
    net::Link,
    peer::replication::Tag,
    protocol::TopicRef,
    replica::{Lane, Member, Step},
    runtime,
    shard::{
        Shard,
        partition::{Partition, Role},
    },
    store::{Cached, Limit, ReplicaId},
    types::{Offset, PartitionKey},
};
use futures_util::future::join_all;
use std::{convert::Infallible, ops::Range};

/// How many frames of a follower that is catching up may await its disk, ahead of the live ones.
const CATCH_UP_FRAMES_MAX: usize = 4;
const COLD_READS_MAX: usize = 32;
/// A throttled frame is about this part of a second's bytes.
const THROTTLED_FRAMES_PER_SECOND: u64 = 8;

struct ColdRead {
    tag: Tag,
    stored: (usize, ReplicaId),
    offsets: Range<Offset>,
}

impl Shard {
    pub(super) async fn push(&self, outbound: &Outbound, link: &Link) -> Result<Infallible, LinkError> {
        let mut frame = Frame::default();
        loop {
            let has_more = match outbound.lane {
                Lane::Live => self.fill_live(outbound, &mut frame),
                Lane::CatchUp if outbound.unanswered.get() >= CATCH_UP_FRAMES_MAX => false,
                // The follower keeps to its own rate by holding back its reply.
                Lane::Throttled if outbound.unanswered.get() > 0 => false,
                Lane::CatchUp | Lane::Throttled => self.fill_cold(outbound, link, &mut frame).await?,
            };
            if outbound.wants_ping.take() || !frame.is_empty() {
                outbound.unanswered.update(|count| count + usize::from(!frame.is_empty()));
                self.send_frame(link, &mut frame).await?;
            }
            if has_more { runtime::pace().await } else { outbound.ready.raised().await }
        }
    }

    async fn send_frame(&self, link: &Link, frame: &mut Frame) -> Result<(), LinkError> {
        let output = &self.replication.output;
        let mut out = output.buffer();
        frame.finish(&mut out, !self.stores.iter().any(|owned| owned.store.is_pinned()));
        if self.settings.replica_zero_copy && out.has_references() {
            link.socket.send_all_zero_copy(&mut out).await?;
        }
        Ok(output.send(link, out).await?)
    }

    /// Looks at each queued partition once. True if the frame had no room for all.
    fn fill_live(&self, outbound: &Outbound, frame: &mut Frame) -> bool {
        let (bytes_max, mut partitions) = (self.memory.replication_frame_bytes(), self.partitions.borrow_mut());
        let count = outbound.queue.borrow().len();
        for _ in 0..count {
            let Some(room) = frame.room(bytes_max) else { return true };
            let key = outbound.queue.borrow_mut().pop_front().expect("counted above");
            let Some(Partition { role: Role::Leader(leader), replica, stored, .. }) = partitions.get_mut(&key) else {
                continue;
            };
            let epoch = leader.epoch;
            let Some(member) = leader.member(outbound.peer) else { continue };
            if member.stream.queued.take_if(|lane| *lane == Lane::Live).is_none() {
                continue;
            }
            let step = (member.stream.wanted(replica) == Some(Lane::Live)).then(|| member.stream.step(replica));
            let tag = Tag { key, epoch, attempt: member.stream.attempt };
            let (mut is_full, mut at_once) = (false, true);
            match step.flatten() {
                Some(Step::Ask(question)) => frame.ask(tag, question, replica),
                Some(Step::Send(offsets)) => {
                    let (from, limit) = (offsets.start, Limit { bytes: room, at_least_one: frame.payload_bytes == 0 });
                    let read = |(store, id): (usize, _)| {
                        self.stores[store].store.read_cached(id, offsets.clone(), limit, &mut frame.pieces)
                    };
                    match stored.filter(|_| !offsets.is_empty()).map(read) {
                        Some(Cached::Miss { .. }) => member.stream.switch_to(self.cold_lane(key, member)),
                        Some(Cached::Hit { bytes: 0, .. }) => is_full = true,
                        Some(Cached::Unwritten) => at_once = false,
                        Some(Cached::Hit { .. }) | None => {}
                    }
                    frame.append(tag, from, &mut member.stream, replica);
                }
                None => {}
            }
            if is_full {
                // It goes first in the next frame, where a batch of any size fits.
                member.stream.queued = Some(Lane::Live);
                outbound.queue.borrow_mut().push_front(key);
                return true;
            }
            self.queue(key, member, replica, at_once);
        }
        false
    }

    /// True if more partitions are queued.
    async fn fill_cold(&self, outbound: &Outbound, link: &Link, frame: &mut Frame) -> Result<bool, LinkError> {
        let mut reads = Vec::new();
        while reads.len() < COLD_READS_MAX
            && let Some(key) = { outbound.queue.borrow_mut().pop_front() }
        {
            reads.extend(self.plan_cold_read(outbound, key, frame));
        }
        let mut bytes_max = self.memory.replication_frame_bytes();
        if outbound.lane == Lane::Throttled {
            let rate = self.view().throttles.rate(Side::Leader).unwrap_or(u64::MAX);
            bytes_max = bytes_max.min((rate / THROTTLED_FRAMES_PER_SECOND).try_into().unwrap_or(usize::MAX));
        }
        let limit = Limit { bytes: bytes_max / reads.len().max(1), at_least_one: true };
        let read = |ColdRead { stored: (store, id), offsets, .. }: &ColdRead| {
            self.stores[*store].store.read(*id, offsets.clone(), limit)
        };
        let mut throttled_bytes = 0;
        for (ColdRead { tag, offsets, .. }, batches) in reads.iter().zip(join_all(reads.iter().map(read)).await) {
            let mut partitions = self.partitions.borrow_mut();
            let Some(Partition { role: Role::Leader(leader), replica, .. }) = partitions.get_mut(&tag.key) else {
                continue;
            };
            let is_same = leader.epoch == tag.epoch;
            let Some(member) = leader.member(outbound.peer) else { continue };
            if is_same && member.stream.attempt == tag.attempt && member.stream.wanted(replica) == Some(outbound.lane) {
                match batches {
                    Ok(mut batches) => {
                        let before = frame.payload_bytes;
                        frame.pieces.append(&mut batches);
                        frame.append(*tag, offsets.start, &mut member.stream, replica);
                        if outbound.lane == Lane::Throttled && self.throttles(tag.key, member).0 {
                            throttled_bytes += frame.payload_bytes - before;
                        }
                        if member.stream.has_sent(offsets.end) {
                            member.stream.switch_to(Lane::Live);
                        }
                    }
                    Err(error) => {
                        self.report(tag.key, error);
                        member.stream.rest();
                    }
                }
            }
            self.commit(tag.key, partitions.get_mut(&tag.key).expect("found above"), None);
        }
        let mut paid = std::pin::pin!(self.throttle(Side::Leader, throttled_bytes));
        while runtime::timeout(super::PING_INTERVAL, &mut paid).await.is_none() {
            self.send_frame(link, &mut Frame::default()).await?;
        }
        Ok(!outbound.queue.borrow().is_empty())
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
