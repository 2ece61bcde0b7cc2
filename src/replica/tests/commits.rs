//! What a leader commits, and whom it proposes.

use super::*;

struct Rig {
    replica: Replica,
    leader: Leader,
}

impl Rig {
    /// The leader takes over a log of ten records, of which it knows five to be committed.
    fn new(in_sync: &[i32]) -> Self {
        let mut replica = Replica::default();
        replica.appended(&header(0, 10, 0), 0);
        replica.commit(up_to(5));
        let mut leader = Leader::new(BrokerId(0), &state(1, 1, in_sync), &replica);
        leader.synced(replica.log());
        Self { replica, leader }
    }

    /// All that are in sync have the ten.
    fn settled(in_sync: &[i32]) -> Self {
        let mut rig = Self::new(in_sync);
        in_sync[1..].iter().for_each(|id| _ = rig.matches(*id, 10));
        rig
    }

    fn append(&mut self) -> i64 {
        self.replica.appended(&header(self.replica.log_end().0, 1, 1), 0);
        self.replica.log_end().0
    }

    fn write(&mut self) -> i64 {
        let end = self.append();
        self.synced(0, end);
        end
    }

    fn matches(&mut self, id: i32, end: i64) -> i64 {
        let stream = &mut self.leader.member(BrokerId(id)).unwrap().stream;
        assert!(matches!(stream.step(&self.replica), Some(Step::Ask(Question::Where))));
        let position = Position { last_epoch: Some(LeaderEpoch(0)), log: up_to(end) };
        stream.hear_position(position, &self.replica, 7, Lane::Live);
        self.settle()
    }

    /// Returns the high watermark.
    fn synced(&mut self, id: i32, end: i64) -> i64 {
        match self.leader.member(BrokerId(id)) {
            None => self.leader.synced(up_to(end)),
            Some(member) => {
                member.stream.sent(self.replica.log_end(), &self.replica);
                member.stream.hear_synced(up_to(end), false);
            }
        }
        self.settle()
    }

    fn decided(&mut self, in_sync: &[i32]) -> i64 {
        self.leader.update(BrokerId(0), &state(1, self.leader.partition_epoch + 1, in_sync), &self.replica);
        self.settle()
    }

    fn ticks(&mut self, count: u32) -> i64 {
        for _ in 0..count {
            self.leader.tick(&self.replica, PATIENCE);
            self.settle();
        }
        self.replica.high_watermark().0
    }

    fn settle(&mut self) -> i64 {
        self.leader.committable().map(|held| self.replica.commit(held));
        self.leader.admit(&self.replica, |_, broker_epoch| broker_epoch == 7);
        self.replica.high_watermark().0
    }

    fn proposed(&self) -> Option<Vec<i32>> {
        Some(self.leader.proposed()?.map(|(id, _)| id.0).collect())
    }
}

#[test]
fn a_batch_is_committed_when_the_last_in_sync_replica_has_synced_it() {
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        let mut rig = Rig::settled(&[0, 1, 2]);
        rig.append();
        assert_eq!(order.map(|id| rig.synced(id, 11)), [10, 10, 11]);
    }
}

#[test]
fn the_watermark_stands_still_below_the_minimum() {
    let mut rig = Rig::settled(&[0, 1]);
    rig.write();
    assert_eq!(rig.decided(&[0]), 10);
    assert_eq!(rig.leader.hindrance(), Some(Hindrance::TooFew));
    assert_eq!(rig.synced(1, 11), 10, "a follower that is only proposed does not count towards the minimum");
    assert_eq!(rig.proposed(), Some(vec![1]));
    assert_eq!(rig.decided(&[0, 1]), 11);
    assert_eq!(rig.leader.hindrance(), None);
}

#[test]
fn a_follower_that_is_being_dropped_holds_commits_until_the_controller_has_decided() {
    let mut rig = Rig::settled(&[0, 1, 2]);
    rig.write();
    rig.synced(1, 11);
    rig.ticks(PATIENCE.stall);
    assert_eq!(rig.proposed(), None);
    rig.ticks(2);
    assert_eq!(rig.proposed(), Some(vec![1]));
    assert_eq!(rig.ticks(1000), 10, "no answer is not a yes");
    assert_eq!(rig.leader.hindrance(), Some(Hindrance::CutOff));
    assert_eq!(rig.decided(&[0, 1]), 11);
    assert_eq!(rig.leader.hindrance(), None);
}

#[test]
fn a_follower_that_is_being_added_holds_commits_until_the_controller_has_decided() {
    let mut rig = Rig::settled(&[0, 1]);
    rig.matches(2, 10);
    assert_eq!(rig.proposed(), Some(vec![1, 2]));
    rig.write();
    assert_eq!(rig.synced(1, 11), 10);
    assert_eq!(rig.ticks(1000), 10, "no answer is not a no");
    assert_eq!(rig.decided(&[0, 1]), 11);
}

#[test]
fn a_follower_joins_only_with_all_that_earlier_leaders_may_have_committed() {
    let mut rig = Rig::new(&[0, 1]);
    assert_eq!(rig.matches(2, 7), 5);
    assert_eq!(rig.proposed(), None, "the watermark of a new leader is stale");
    assert!(!rig.leader.is_end_settled(&rig.replica));
    rig.synced(2, 10);
    assert_eq!(rig.proposed(), Some(vec![1, 2]));
    assert_eq!(rig.matches(1, 10), 10);
    assert!(rig.leader.is_end_settled(&rig.replica));
}

#[test]
fn what_an_earlier_process_synced_admits_no_later_one() {
    let mut rig = Rig::settled(&[0, 1]);
    let stream = &mut rig.leader.member(BrokerId(2)).unwrap().stream;
    stream.step(&rig.replica);
    stream.hear_position(rig.replica.position(), &rig.replica, 6, Lane::Live);
    rig.settle();
    assert_eq!(rig.proposed(), None);
}

#[test]
fn the_last_follower_that_the_minimum_needs_gets_the_long_limit() {
    let mut rig = Rig::settled(&[0, 1, 2]);
    rig.write();
    rig.ticks(PATIENCE.stall + 2);
    assert_eq!(rig.proposed(), Some(vec![2]));
    rig.decided(&[0, 2]);
    rig.ticks(PATIENCE.lag - PATIENCE.stall - 2);
    assert_eq!((rig.proposed(), rig.leader.hindrance()), (None, Some(Hindrance::TooFew)));
    rig.ticks(2);
    assert_eq!((rig.proposed(), rig.leader.hindrance()), (Some(vec![]), Some(Hindrance::TooFew)));
}

#[test]
fn writes_are_refused_while_a_follower_that_cannot_be_dropped_is_stalled() {
    let mut rig = Rig::settled(&[0, 1]);
    rig.write();
    rig.ticks(25);
    assert_eq!(rig.leader.hindrance(), None);
    rig.ticks(2);
    assert_eq!(rig.leader.hindrance(), Some(Hindrance::TooFew));
    assert_eq!(rig.synced(1, 11), 11);
    rig.ticks(1);
    assert_eq!(rig.leader.hindrance(), None);
}

#[test]
fn a_leader_whose_own_disk_is_stuck_drops_nobody() {
    let mut rig = Rig::settled(&[0, 1, 2]);
    rig.append();
    rig.ticks(1000);
    assert_eq!(rig.proposed(), None);
}

#[test]
fn a_follower_that_moves_but_never_catches_up_is_dropped_at_the_long_limit() {
    let mut rig = Rig::settled(&[0, 1, 2]);
    let end = (0..1000).map(|_| rig.write()).last().unwrap();
    rig.synced(1, end);
    let dropped_at = (1..1000).find(|step| {
        rig.synced(2, 10 + step);
        rig.ticks(1);
        rig.proposed().is_some()
    });
    assert_eq!(dropped_at, Some(i64::from(PATIENCE.lag) + 2));
}

#[test]
fn a_follower_that_keeps_stalling_waits_longer_each_time() {
    let mut rig = Rig::settled(&[0, 1, 2]);
    let waits = [(); 3].map(|()| {
        let end = rig.write();
        rig.synced(1, end);
        rig.ticks(PATIENCE.stall + 2);
        rig.decided(&[0, 1]);
        rig.synced(2, end);
        let wait = (1..).find(|_| rig.ticks(1) == end && rig.proposed().is_some()).unwrap();
        rig.decided(&[0, 1, 2]);
        wait
    });
    assert_eq!(waits, [5, 10, 20]);
}

#[test]
fn a_follower_that_is_always_a_step_behind_is_waited_for_and_joins() {
    let mut rig = Rig::settled(&[0, 1]);
    rig.write();
    rig.synced(1, 11);
    rig.matches(2, 10);
    rig.ticks(1);
    rig.write();
    assert_eq!(rig.synced(1, 12), 12);
    rig.synced(2, 11);
    assert_eq!(rig.proposed(), None);
    rig.write();
    assert_eq!(rig.synced(1, 13), 12);
    rig.synced(2, 12);
    assert_eq!(rig.proposed(), Some(vec![1, 2]));
}

#[test]
fn the_log_start_is_committed_like_a_batch() {
    let mut rig = Rig::settled(&[0, 1, 2]);
    rig.replica.move_log_start(Offset(4));
    let log = rig.replica.log();
    rig.leader.synced(log);
    let starts = [1, 2].map(|id| {
        let stream = &mut rig.leader.member(BrokerId(id)).unwrap().stream;
        assert_eq!(stream.sent(log.end, &rig.replica).log_start, log.start);
        stream.hear_synced(log, false);
        rig.settle();
        rig.replica.committed().start.0
    });
    assert_eq!(starts, [0, 4]);
}

#[test]
fn an_idle_partition_needs_no_ticks_even_with_a_follower_away() {
    let mut rig = Rig::settled(&[0, 1]);
    assert!(!rig.leader.tick(&rig.replica, PATIENCE));
    rig.write();
    assert!(rig.leader.tick(&rig.replica, PATIENCE));
}
