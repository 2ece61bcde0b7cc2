//! The owner's side of following: it applies a leader's items, and answers once they are on its disk.

use crate::{
    batch,
    metadata::is_internal,
    peer::replication::{Answer, Append, Body, Item, Outcome, Tag},
    replica::{Cut, History, Question},
    runtime,
    shard::{
        Event, Shard,
        partition::{self, Partition, Role},
    },
    store::{EntryNumber, envelope},
    types::{BrokerId, Offset, PartitionKey},
};
use bytes::Bytes;
use smallvec::{SmallVec, smallvec};
use std::rc::Rc;

/// The items of one frame that are for one shard and one directory.
pub(super) struct Delivery {
    pub leader: BrokerId,
    /// Each with the start of its payload.
    pub items: Vec<(Item, usize)>,
    pub payloads: Bytes,
}

/// How far a store must get before the answers are true.
#[derive(Clone, Copy, Default)]
struct Goal {
    written: EntryNumber,
    durable: EntryNumber,
}

impl Shard {
    /// The items take effect before this returns.
    pub(super) fn follow(self: Rc<Self>, delivery: Delivery) -> impl Future<Output = Vec<Answer>> {
        let mut goals: SmallVec<[Goal; 2]> = smallvec![Goal::default(); self.stores.len()];
        let (mut answers, now_ms) = (Vec::with_capacity(delivery.items.len()), runtime::wall_clock_ms());
        for (Item { tag, payload_bytes, body }, start) in delivery.items {
            let mut partitions = self.partitions.borrow_mut();
            let Some(partition) = partitions.get_mut(&tag.key) else { continue };
            if !matches!(&partition.role, Role::Follower(follower) if follower.follows(delivery.leader, tag.epoch)) {
                continue;
            }
            if partition.is_offline {
                answers.push(Answer { tag, outcome: Outcome::Refused });
                continue;
            }
            let payload = &delivery.payloads[start..][..payload_bytes as usize];
            let (producers, log_start) = (partition.replica.history.producers.len(), partition.replica.log_start());
            let outcome = match body {
                Body::Append(append) => self.take_batches(tag, partition, payload, append, now_ms),
                Body::Ask(question) => self.answer(tag, partition, question, payload),
            };
            self.recount_producers(partition, producers);
            let Some(outcome) = outcome else { continue };
            if let Some((store, _)) = partition.stored {
                let only_batches = matches!(body, Body::Append(_)) && log_start == partition.replica.log_start();
                let goal = &mut goals[store];
                let goal = if partition.is_buffered && only_batches { &mut goal.written } else { &mut goal.durable };
                *goal = partition.changed_until.max(*goal);
            }
            answers.push(Answer { tag, outcome });
        }
        self.limit_producers(now_ms);
        async move {
            for (owned, goal) in self.stores.iter().zip(goals) {
                let reached = async {
                    owned.store.until_written(goal.written).await;
                    owned.store.until_durable(goal.durable).await;
                };
                if owned.while_online(reached).await.is_none() {
                    answers.iter_mut().for_each(|answer| answer.outcome = Outcome::Refused);
                }
            }
            answers
        }
    }

    #[inline]
    fn take_batches(
        &self,
        tag: Tag,
        partition: &mut Partition,
        payload: &[u8],
        Append { from, holes_end, told }: Append,
        now_ms: i64,
    ) -> Option<Outcome> {
        let key = tag.key;
        if !matches!(&partition.role, Role::Follower(follower) if follower.is_current(tag.attempt)) {
            return Some(Outcome::Refused);
        }
        let before = partition.changed_until;
        // The marks apply in any case: a new log start is how a full disk gets room again.
        let is_taken = payload.is_empty()
            || (from == partition.replica.log_end() && self.store_batches(tag, partition, payload, holes_end, now_ms));
        let mut has_moved = partition.replica.commit(told.committed);
        if self.move_log_start(partition, told.log_start.min(partition.replica.high_watermark())) {
            has_moved = true;
            partition.replica.commit(told.committed);
        }
        if has_moved {
            self.stir(key, partition, usize::MAX);
            self.note_later(key, partition);
        }
        if !is_taken {
            if self.replication.warnings.allows() {
                tracing::warn!("Cannot follow {}: the disk is full, or a batch arrived damaged", self.name_of(key));
            }
            return Some(Outcome::Refused);
        }
        let (held, is_watched) = (partition.replica.log(), !partition.watchers.is_empty());
        (partition.changed_until != before).then_some(Outcome::Synced { held, is_watched })
    }

    /// False if some were refused.
    #[inline]
    fn store_batches(
        &self,
        tag: Tag,
        partition: &mut Partition,
        mut payload: &[u8],
        holes_end: Offset,
        now_ms: i64,
    ) -> bool {
        let (store, replica) = self.stored(tag.key, partition);
        let store = &self.stores[store].store;
        if store.is_full() && !self.is_internal(tag.key) {
            return false;
        }
        while let Some((header, bytes)) = batch::split(payload).next()
            && header.leader_epoch <= tag.epoch
            && header.base_offset <= holes_end.max(partition.replica.log_end())
            && partition.replica.is_next(&header)
            && batch::verify(bytes).is_ok()
        {
            store.append(replica, &header, bytes, partition.is_buffered);
            partition.changed_until = store.end();
            partition.replica.appended(&header, now_ms);
            payload = &payload[bytes.len()..];
        }
        payload.is_empty()
    }

    fn answer(&self, tag: Tag, partition: &mut Partition, question: Question, mut payload: &[u8]) -> Option<Outcome> {
        let Role::Follower(follower) = &mut partition.role else { return None };
        match follower.hear(tag.attempt, question, &partition.replica).transpose()? {
            Ok(Cut::Nothing) => {}
            Ok(Cut::From(end)) => {
                let (store, replica) = self.stored(tag.key, partition);
                self.stores[store].store.truncate(replica, end);
                partition.replica.truncate(end);
                self.was_cut(tag.key, partition, store, end);
            }
            Ok(Cut::All(start)) => {
                if matches!(question, Question::Rebuild { .. }) && self.replication.warnings.allows() {
                    tracing::warn!("{} may have missed tombstones, and is copied afresh", self.name_of(tag.key));
                }
                let history = match question {
                    Question::Restart { .. } | Question::Rebuild { .. } => {
                        envelope::decode(&mut payload).ok().filter(|_| start >= Offset(0))
                    }
                    _ if start == Offset(0) => Some(History::default()),
                    _ => Some(partition.replica.history_before(start)),
                };
                let Some(history) = history else { return Some(Outcome::Refused) };
                let (store, replica) = self.stored(tag.key, partition);
                self.stores[store].store.restart(replica, start, &partition::encode(&history));
                partition.replica.restart(start, history);
                self.was_cut(tag.key, partition, store, start);
            }
            Err(error) => {
                if self.replication.warnings.allows() {
                    tracing::error!("The replica of {} is kept as it is, out of sync: {error}", self.name_of(tag.key));
                }
                return Some(Outcome::Refused);
            }
        }
        Some(Outcome::Position(partition.replica.position()))
    }

    fn was_cut(&self, key: PartitionKey, partition: &mut Partition, store: usize, end: Offset) {
        runtime::witness(|| Event::Truncated { key, end });
        self.note_cut(key, end);
        if self.replication.notices.allows() {
            tracing::info!("{} now ends at offset {end}, to match its leader", self.name_of(key));
        }
        partition.changed_until = self.stores[store].store.end();
        self.stir(key, partition, usize::MAX);
    }

    /// A full disk still takes a coordinator's records.
    fn is_internal(&self, key: PartitionKey) -> bool {
        self.image.borrow().topic(&key.topic).is_some_and(|topic| is_internal(&topic.name))
    }
}
