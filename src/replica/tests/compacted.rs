//! Replicas that compact on their own while others are away, half copied or wiped.

use super::*;
use crate::{
    batch::Producer,
    types::{ProducerEpoch, ProducerId},
};
use std::collections::BTreeMap;

/// Each batch has one record. Its key stands in for the CRC, and a tombstone has no time.
#[derive(Default)]
struct Log {
    replica: Replica,
    batches: Vec<Header>,
}

fn keys<'a>(batches: impl IntoIterator<Item = &'a Header>) -> BTreeMap<u32, Offset> {
    let mut keys = BTreeMap::new();
    for batch in batches.into_iter().filter(|batch| batch.record_count > 0) {
        if batch.max_timestamp < 0 {
            keys.remove(&batch.crc)
        } else {
            keys.insert(batch.crc, batch.base_offset)
        };
    }
    keys
}

impl Log {
    fn append(&mut self, header: Header) {
        self.replica.appended(&header, 0);
        self.batches.push(header);
    }

    fn write(&mut self, key: u32, is_tombstone: bool, epoch: i32) -> Header {
        let batch = header(self.replica.log_end().0, 1, epoch);
        let producer =
            Producer { id: ProducerId(0), epoch: ProducerEpoch(0), base_sequence: batch.base_offset.0 as i32 };
        let in_flight =
            self.batches.iter().filter(|it| it.producer.is_some() && it.end() > self.replica.high_watermark());
        let producer = (key == 0 && in_flight.count() < 4).then_some(producer);
        let batch = Header { crc: key, max_timestamp: -i64::from(is_tombstone), producer, ..batch };
        self.append(batch);
        batch
    }

    /// Drops tombstones as early as a replica may, whoever lacks them. Returns the end of the last.
    fn compact(&mut self) -> Offset {
        let (end, history) = (self.replica.high_watermark(), &mut self.replica.history);
        let committed = self.batches.iter().filter(|batch| batch.end() <= end && batch.record_count > 0);
        let newest: BTreeMap<_, _> = committed.map(|batch| (batch.crc, batch.base_offset)).collect();
        let mut purged = Offset(0);
        self.batches.retain_mut(|batch| {
            if batch.end() <= end && batch.record_count > 0 {
                let is_newest = newest[&batch.crc] == batch.base_offset;
                let is_purged = is_newest && batch.max_timestamp < 0 && batch.end() <= history.compaction.cleaned();
                purged = if is_purged { batch.end() } else { purged };
                batch.record_count = u32::from(is_newest && !is_purged);
            }
            batch.record_count > 0 || batch.end() >= end || history.rests_on(batch)
        });
        history.compaction.will_remove(end, purged);
        history.compaction.has_cleaned(end, None);
        purged
    }

    /// Asks until the logs match, then copies up to `count` batches. True if it had to be rebuilt.
    fn follow(&mut self, leader: &Self, stream: &mut Stream, state: &Partition, count: usize) -> bool {
        let (mut follower, mut is_rebuilt) = (Follower::new(BrokerId(1), state, None), false);
        for _ in 0..100 {
            let question = match stream.step(&leader.replica).unwrap() {
                Step::Ask(question) => question,
                Step::Send(offsets) => {
                    let missing = leader.batches.iter().filter(|batch| batch.end() > offsets.start);
                    missing.take(count).for_each(|batch| self.append(*batch));
                    self.replica.commit(stream.sent(self.replica.log_end(), &leader.replica).committed);
                    stream.hear_synced(self.replica.log(), false);
                    return is_rebuilt;
                }
            };
            is_rebuilt |= matches!(question, Question::Rebuild { .. });
            match follower.hear(stream.attempt, question, &self.replica).unwrap().unwrap() {
                Cut::Nothing => {}
                Cut::From(end) => {
                    self.batches.retain(|batch| batch.base_offset < end);
                    assert_eq!(self.batches.last().unwrap().end(), end, "a cut inside a gap");
                    self.replica.truncate(end);
                }
                Cut::All(start) => {
                    let is_leaders = matches!(question, Question::Restart { .. } | Question::Rebuild { .. });
                    let history = if is_leaders { leader.replica.history_before(start) } else { History::default() };
                    self.replica.restart(start, history);
                    self.batches.clear();
                }
            }
            stream.hear_position(self.replica.position(), &leader.replica, 0, Lane::Live);
        }
        panic!("the questions do not end");
    }
}

#[test]
fn no_absence_wipe_or_election_brings_a_deleted_key_back() {
    let mut rebuilds = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut logs, mut electable, mut written) = (<[Log; 4]>::default(), [true; 4], BTreeMap::new());
        for epoch in 0..6 {
            let leader = random.choice((0..4).filter(|id| electable[*id]).collect::<Vec<_>>()).unwrap();
            let (mut own, state) = (std::mem::take(&mut logs[leader]), state(epoch, 0, &[]));
            let mut streams = [(); 4].map(|()| Stream::new(false));
            for _ in 0..random.usize(..60) {
                let (id, step) = ((leader + random.usize(1..4)) % 4, random.u8(..20));
                let (log, stream) = (&mut logs[id], &mut streams[id]);
                match step {
                    0..7 => {
                        let batch = own.write(random.u32(..5), random.u8(..3) == 0, epoch);
                        written.insert((batch.leader_epoch, batch.base_offset), batch);
                    }
                    7..13 => {
                        let is_rebuilt = log.follow(&own, stream, &state, if step < 10 { 1 } else { usize::MAX });
                        assert!(!(is_rebuilt && electable[id]), "seed {seed}");
                        rebuilds += usize::from(is_rebuilt);
                        if log.replica.log_end() == own.replica.log_end() {
                            assert_eq!(log.replica.history.epochs, own.replica.history.epochs, "seed {seed}");
                            let epoch_at = |offset| own.replica.history.epochs.epoch_at(offset).unwrap();
                            let all = (0..own.replica.log_end().0).map(Offset).map(|at| &written[&(epoch_at(at), at)]);
                            assert_eq!(keys(&log.batches), keys(all.clone()), "seed {seed}");
                            let last = all.rev().find(|batch| batch.producer.is_some());
                            assert!(
                                last.is_none_or(|last| log.replica.history.producers.remembers(last)),
                                "seed {seed}"
                            );
                            own.replica.commit(own.replica.log());
                            electable = [0, 1, 2, 3].map(|other| other == leader || other == id);
                        }
                    }
                    13..16 => {
                        let purged = own.compact();
                        streams.iter_mut().for_each(|stream| stream.will_purge(purged));
                    }
                    16..18 => _ = log.compact(),
                    18 if !electable[id] => {
                        *log = Log::default();
                        stream.lose(Lane::Live);
                    }
                    _ => stream.lose(Lane::Live),
                }
            }
            logs[leader] = own;
        }
    }
    assert!(rebuilds > 500, "only {rebuilds} replicas were rebuilt, so the histories are too tame");
}

/// Five keys, and tombstones for all but the last, which two compactions have removed.
fn purged_log() -> Log {
    let mut log = Log::default();
    (1..=5).for_each(|key| _ = log.write(key, false, 0));
    (1..=4).for_each(|key| _ = log.write(key, true, 0));
    log.replica.commit(log.replica.log());
    assert_eq!([log.compact(), log.compact()], [Offset(0), Offset(9)]);
    log
}

#[test]
fn a_follower_that_began_empty_goes_on_after_a_broken_link_but_not_under_a_new_leader() {
    let (leader, mut follower, mut stream) = (purged_log(), Log::default(), Stream::new(false));
    assert!(!follower.follow(&leader, &mut stream, &state(0, 0, &[]), 1));
    stream.lose(Lane::Live);
    assert!(!follower.follow(&leader, &mut stream, &state(0, 0, &[]), 1));
    assert_eq!(follower.replica.log_end(), Offset(5));
    assert!(follower.follow(&leader, &mut Stream::new(false), &state(1, 0, &[]), 0));
}

#[test]
fn only_a_follower_that_is_being_fed_holds_tombstones_back() {
    let (log, mut follower, state) = (purged_log(), Log::default(), state(0, 0, &[0]));
    let mut leader = Leader::new(BrokerId(0), &state, &log.replica);
    assert_eq!(leader.awaited_from(), None);
    follower.follow(&log, &mut leader.members[0].stream, &state, 2);
    assert_eq!(leader.awaited_from(), Some(Offset(5)));
    leader.members[0].stream.lose(Lane::Live);
    assert_eq!(leader.awaited_from(), None);
}

#[test]
fn a_cut_among_compacted_batches_starts_the_replica_afresh() {
    let (mut follower, mut leader) = (purged_log(), Log::default());
    (1..=3).for_each(|key| _ = leader.write(key, false, 0));
    let state = Partition { lossy_epoch: Some(LeaderEpoch(1)), ..state(1, 0, &[]) };
    follower.follow(&leader, &mut Stream::new(false), &state, usize::MAX);
    assert_eq!(follower.batches, leader.batches);
    assert_eq!(follower.replica.history.compaction.cleaned(), Offset(0));
}

#[test]
fn recovery_finds_the_holes_of_a_copied_log_and_takes_no_damage_for_one() {
    let mut history = History::default();
    purged_log().batches.iter().for_each(|it| history.replay(it.leader_epoch, it.base_offset, Some(it), 0));
    assert_eq!(history.compaction.purged(), Offset(9));
    assert_eq!(Replica::recovered(up_to(9), up_to(2), history).high_watermark(), Offset(9));

    let mut history = History::default();
    history.replay(LeaderEpoch(0), Offset(0), None, 0);
    history.replay(LeaderEpoch(0), Offset(3), Some(&header(3, 1, 0)), 0);
    assert_eq!(history.compaction.purged(), Offset(0));
}

#[test]
fn a_follower_that_loses_an_unsynced_tombstone_is_rebuilt_once_the_leader_has_dropped_it() {
    let (mut leader, mut follower, mut stream) = (Log::default(), Log::default(), Stream::new(false));
    let (value, state) = (leader.write(1, false, 0), state(0, 0, &[]));
    [(1, true), (2, false)].into_iter().for_each(|(key, is_tombstone)| _ = leader.write(key, is_tombstone, 0));
    follower.follow(&leader, &mut stream, &state, usize::MAX);
    leader.replica.commit(leader.replica.log());
    leader.compact();
    stream.will_purge(leader.compact());

    let mut follower = Log::default();
    follower.append(value);
    stream.lose(Lane::Live);
    assert!(follower.follow(&leader, &mut stream, &state, usize::MAX));
    assert_eq!(keys(&follower.batches), keys(&leader.batches));
}
