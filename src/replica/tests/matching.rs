//! How a follower's log is made to match its leader's.

use super::*;

/// A replica, and the batches that its store would hold.
#[derive(Default)]
struct Log {
    replica: Replica,
    batches: Vec<Header>,
}

impl Log {
    fn append(&mut self, header: Header) {
        self.replica.appended(&header, 0);
        self.batches.push(header);
    }

    fn write(&mut self, count: u32, epoch: i32) {
        self.append(header(self.replica.log_end().0, count, epoch));
    }

    fn live(&self, from: Offset) -> impl Iterator<Item = &Header> {
        self.batches.iter().filter(move |batch| batch.end() > from)
    }

    /// Asks until the logs match, then copies up to `count` batches. Returns the least that this log ended at.
    fn follow(&mut self, leader: &Self, state: &Partition, count: usize) -> Result<Offset, CutError> {
        let (mut stream, mut follower) = (Stream::new(false), Follower::new(BrokerId(1), state, None));
        for _ in 0..100 {
            let question = match stream.step(&leader.replica).unwrap() {
                Step::Ask(question) => question,
                Step::Send(offsets) => {
                    assert_eq!(offsets.start, self.replica.log_end());
                    let missing = leader.live(offsets.start).filter(|_| !offsets.is_empty());
                    missing.take(count).for_each(|batch| self.append(*batch));
                    return Ok(offsets.start);
                }
            };
            match follower.hear(stream.attempt, question, &self.replica)?.unwrap() {
                Cut::Nothing => {}
                Cut::From(end) => {
                    assert!(self.batches.iter().any(|batch| batch.base_offset == end), "a cut inside a batch");
                    self.batches.retain(|batch| batch.base_offset < end);
                    self.replica.truncate(end);
                }
                Cut::All(start) => {
                    let source = if matches!(question, Question::Restart { .. }) { leader } else { &*self };
                    let history =
                        if start == Offset(0) { History::default() } else { source.replica.history_before(start) };
                    self.replica.restart(start, history);
                    self.batches.clear();
                }
            }
            stream.hear_position(self.replica.position(), &leader.replica, 0, Lane::Live);
        }
        panic!("the questions do not end");
    }
}

/// Leaders come and go, each leaving tails on some replicas. A clean election takes one that has all that is committed.
#[test]
fn any_history_of_leaders_ends_in_equal_logs_and_only_an_unclean_election_cuts_what_is_committed() {
    for seed in 0..3000 {
        let (mut random, is_clean) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let (mut logs, mut committed) = (<[Log; 3]>::default(), Offset(0));
        let mut electable = [true; 3];
        for epoch in 0..12 {
            let leader = random.choice((0..3).filter(|id| electable[*id] || !is_clean).collect::<Vec<_>>()).unwrap();
            let state = Partition { lossy_epoch: (!is_clean).then_some(LeaderEpoch(epoch)), ..state(epoch, 0, &[]) };
            let mut own = std::mem::take(&mut logs[leader]);
            (0..random.usize(..4)).for_each(|_| own.write(random.u32(1..4), epoch));
            let mut current = vec![];
            for id in (0..3).filter(|id| *id != leader && random.bool()).collect::<Vec<_>>() {
                let least = logs[id].follow(&own, &state, random.usize(..8)).unwrap();
                assert!(!is_clean || !electable[id] || least >= committed, "seed {seed}");
                let from = own.replica.log_start().max(logs[id].replica.log_start());
                let end = logs[id].replica.log_end();
                let theirs = own.live(from).filter(|batch| batch.end() <= end && from < end);
                assert!(logs[id].live(from).filter(|_| from < end).eq(theirs), "seed {seed}");
                current.extend((end == own.replica.log_end()).then_some(id));
            }
            if !current.is_empty() {
                committed = own.replica.log_end();
                electable = [0, 1, 2].map(|id| id == leader || current.contains(&id));
                let start = Offset(random.i64(0..=committed.0));
                let others = logs.iter_mut().enumerate().filter(|(id, _)| current.contains(id)).map(|(_, log)| log);
                for log in others.chain([&mut own]) {
                    log.replica.commit(up_to(committed.0));
                    if random.u8(..3) == 0 {
                        log.replica.move_log_start(start);
                    }
                }
            }
            logs[leader] = own;
        }
    }
}

#[test]
fn a_follower_keeps_a_tail_above_its_watermark_that_the_leader_has_too() {
    let (mut leader, mut follower) = (Log::default(), Log::default());
    for log in [&mut leader, &mut follower] {
        log.write(5, 0);
    }
    follower.write(3, 0);
    leader.write(1, 1);
    assert_eq!(follower.follow(&leader, &state(1, 0, &[]), 0), Ok(Offset(5)));
}

#[test]
fn a_follower_gives_up_nothing_committed_unless_an_unclean_election_came_after_it() {
    let (leader, mut follower) = (Log::default(), Log::default());
    follower.write(5, 3);
    follower.replica.commit(up_to(5));
    let after = |lossy| Partition { lossy_epoch: LeaderEpoch::from_wire(lossy), ..state(5, 0, &[]) };
    assert!(follower.follow(&leader, &after(-1), 0).is_err());
    assert!(follower.follow(&leader, &after(3), 0).is_err());
    assert_eq!(follower.replica.log_end(), Offset(5));
    assert_eq!(follower.follow(&leader, &after(4), 0), Ok(Offset(0)));
}

#[test]
fn what_an_old_connection_still_delivers_is_ignored() {
    let (mut log, mut follower) = (Log::default(), Follower::new(BrokerId(1), &state(1, 0, &[]), None));
    log.write(5, 1);
    assert_eq!(follower.hear(2, Question::Where, &log.replica), Ok(Some(Cut::Nothing)));
    let mut follower = Follower::new(BrokerId(1), &state(1, 1, &[]), Some(&follower));
    assert_eq!(follower.hear(1, Question::Restart { start: Offset(0) }, &log.replica), Ok(None));
    assert!(follower.is_current(2) && !follower.is_current(1));
    assert!(!follower.follows(BrokerId(0), LeaderEpoch(0)) && !follower.follows(BrokerId(2), LeaderEpoch(1)));
}

#[test]
fn batches_change_lanes_only_when_none_is_on_its_way() {
    let (mut log, mut stream) = (Log::default(), Stream::new(false));
    (0..3).for_each(|_| log.write(1, 0));
    stream.step(&log.replica);
    stream.hear_position(Replica::default().position(), &log.replica, 0, Lane::CatchUp);
    stream.sent(Offset(2), &log.replica);
    stream.switch_to(Lane::Live);
    let lanes = [1, 2].map(|end| {
        stream.hear_synced(up_to(end), false);
        stream.wanted(&log.replica)
    });
    assert_eq!(lanes, [None, Some(Lane::Live)]);
}

#[test]
fn a_follower_is_asked_again_if_its_live_link_breaks_while_it_catches_up() {
    let (mut log, mut stream) = (Log::default(), Stream::new(false));
    log.write(1, 0);
    stream.step(&log.replica);
    stream.hear_position(Replica::default().position(), &log.replica, 0, Lane::CatchUp);
    stream.sent(Offset(1), &log.replica);
    stream.switch_to(Lane::Live);
    stream.lose(Lane::Live);
    stream.hear_synced(up_to(1), false);
    stream.lose(Lane::CatchUp);
    assert!(matches!(stream.step(&log.replica), Some(Step::Ask(Question::Where))));
}
