//! Fills a link with what its queued partitions have for the follower. The live lane sends only what is in memory.

use super::{LinkError, PING_INTERVAL, frame::Frame, outbound::Outbound, throttle::Side};
use crate::{
    net::Link,
    peer::replication::Tag,
    replica::{Lane, Step},
    runtime,
    shard::{
        Shard,
        partition::{Partition, Role},
    },
    store::{Cached, Limit},
};
use std::{convert::Infallible, mem, pin::pin};

/// How many frames of a follower that is catching up may await its disk, ahead of the live ones.
const CATCH_UP_FRAMES_MAX: usize = 4;

impl Shard {
    pub(super) async fn push(&self, outbound: &Outbound, link: &Link) -> Result<Infallible, LinkError> {
        let (mut frame, mut cold_reads) = (Frame::default(), 1);
        loop {
            let has_more = match outbound.lane {
                Lane::Live => self.fill_live(outbound, &mut frame),
                Lane::CatchUp if outbound.unanswered.get() >= CATCH_UP_FRAMES_MAX => false,
                // The follower keeps to its own rate by holding back its reply.
                Lane::Throttled if outbound.unanswered.get() > 0 => false,
                Lane::CatchUp | Lane::Throttled => self.fill_cold(outbound, &mut cold_reads, &mut frame).await,
            };
            if outbound.wants_ping.take() || !frame.is_empty() {
                outbound
                    .unanswered
                    .update(|count| count + usize::from(outbound.lane != Lane::Live && !frame.is_empty()));
                self.send_frame(link, &mut frame).await?;
            }
            if frame.throttled_bytes > 0 {
                // After the send, so that this wait and the follower's overlap.
                let mut paid = pin!(self.throttle(Side::Leader, mem::take(&mut frame.throttled_bytes)));
                while runtime::timeout(PING_INTERVAL, &mut paid).await.is_none() {
                    self.send_frame(link, &mut frame).await?;
                }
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
}
