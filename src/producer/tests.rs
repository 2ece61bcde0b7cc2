use super::*;
use crate::batch::{Builder, Producer};

/// A partition that takes batches as a leader does, with the log's end as its clock.
#[derive(Default)]
struct Log {
    producers: Producers,
    end: Offset,
}

impl Log {
    fn send(&mut self, id: i64, epoch: i16, base_sequence: i32, count: u32) -> Result<Verdict, SequenceError> {
        let mut builder = Builder::default();
        builder.set_producer((id >= 0).then_some(Producer {
            id: ProducerId(id),
            epoch: ProducerEpoch(epoch),
            base_sequence,
        }));
        (0..count).for_each(|_| builder.push(1000 + self.end.0, None, None));
        let header = Header { base_offset: self.end, ..*builder.finish().header() };
        let verdict = self.producers.check(&header)?;
        if verdict == Verdict::Append {
            self.producers.record(&header, self.end.0);
            self.end = header.end();
        }
        Ok(verdict)
    }

    fn ids(&self) -> Vec<i64> {
        self.producers.ids.iter().map(|id| id.0).collect()
    }
}

const APPEND: Result<Verdict, SequenceError> = Ok(Verdict::Append);

fn duplicate(base: i64, end: i64) -> Result<Verdict, SequenceError> {
    Ok(Verdict::Duplicate { base_offset: Offset(base), end: Offset(end), timestamp: 1000 + base })
}

fn out_of_order(expected: i32, found: i32) -> Result<Verdict, SequenceError> {
    Err(SequenceError::OutOfOrder { expected, found })
}

#[test]
fn the_last_five_batches_are_recognised() {
    let mut log = Log::default();
    for sequence in [0, 2, 4, 6, 8, 10] {
        assert_eq!(log.send(1, 0, sequence, 2), APPEND);
    }
    for sequence in [2, 4, 6, 8, 10] {
        assert_eq!(log.send(1, 0, sequence, 2), duplicate(sequence.into(), i64::from(sequence) + 2));
    }
    assert_eq!(log.send(1, 0, 0, 2), out_of_order(12, 0), "too old");
    assert_eq!(log.send(1, 0, 10, 1), out_of_order(12, 10), "not the same batch");
    assert_eq!(log.send(1, 0, 13, 1), out_of_order(12, 13), "a gap");
    assert_eq!(log.send(1, 0, 12, 1), APPEND);
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut log = Log::default();
    assert_eq!(log.send(1, 3, 0, 1), APPEND);
    assert_eq!(log.send(1, 3, 1, 1), APPEND);
    assert_eq!(log.send(1, 4, 1, 1), out_of_order(0, 1));
    assert_eq!(log.send(1, 4, 0, 1), APPEND);
    assert_eq!(log.send(1, 4, 0, 1), duplicate(2, 3));
    assert_eq!(
        log.send(1, 3, 1, 1),
        Err(SequenceError::StaleEpoch { current: ProducerEpoch(4), found: ProducerEpoch(3) })
    );
    assert_eq!(log.send(1, 4, 1, 1), APPEND);
}

#[test]
fn sequences_wrap_between_and_inside_batches() {
    let mut log = Log::default();
    assert_eq!(log.send(1, 0, i32::MAX, 1), APPEND);
    assert_eq!(log.send(1, 0, 0, 1), APPEND);
    assert_eq!(log.send(2, 0, i32::MAX - 1, 5), APPEND);
    assert_eq!(log.send(2, 0, 0, 1), out_of_order(3, 0));
    assert_eq!(log.send(2, 0, 3, 1), APPEND);
    assert_eq!(log.send(2, 0, i32::MAX - 1, 5), duplicate(2, 7));
}

#[test]
fn batches_without_a_producer_leave_no_state() {
    let mut log = Log::default();
    assert_eq!([log.send(-1, 0, 0, 1), log.send(-1, 0, 0, 1)], [APPEND; 2]);
    assert!(log.producers.is_empty());
}

#[test]
fn the_longest_idle_are_forgotten_first_and_may_then_start_anywhere() {
    let mut log = Log::default();
    for (id, sequence) in [(5, 0), (3, 0), (9, 0), (1, 0), (7, 0), (5, 1)] {
        assert_eq!(log.send(id, 1, sequence, 1), APPEND);
    }
    log.producers.expire(2);
    assert_eq!(log.ids(), [1, 5, 7, 9]);
    log.producers.expire(3);
    assert_eq!(log.ids(), [1, 5, 7]);
    log.producers.expire(5);
    assert_eq!(log.ids(), [5]);
    assert_eq!(log.send(9, 0, 77, 1), APPEND);
}

#[test]
fn a_new_producers_later_batches_wait_for_the_one_that_was_refused() {
    let mut log = Log::default();
    let mut builder = crate::batch::Builder::default();
    builder.set_producer(Some(crate::batch::Producer { id: ProducerId(4), epoch: ProducerEpoch(0), base_sequence: 0 }));
    builder.push(0, None, None);
    log.producers.await_retry(builder.finish().header(), 0);
    assert_eq!(log.send(4, 0, 1, 1), Err(SequenceError::OutOfOrder { expected: 0, found: 1 }));
    assert_eq!([log.send(4, 0, 0, 1), log.send(4, 0, 1, 1), log.send(4, 0, 0, 1)], [APPEND, APPEND, duplicate(0, 1)]);
}

#[test]
fn a_snapshot_still_recognises_repeats() {
    let mut log = Log::default();
    assert_eq!([log.send(2, 0, 0, 3), log.send(1, 0, 8, 1)], [APPEND; 2]);
    let bytes = rkyv::to_bytes::<rkyv::rancor::Error>(&log.producers).unwrap();
    log.producers = rkyv::from_bytes::<_, rkyv::rancor::Error>(&bytes).unwrap();
    assert_eq!([log.send(2, 0, 0, 3), log.send(1, 0, 8, 1)], [duplicate(0, 3), duplicate(3, 4)]);
}

#[test]
fn after_a_truncation_every_batch_in_flight_is_either_repeated_or_next() {
    for kept in 3..=8 {
        let mut log = Log::default();
        (0..8).for_each(|sequence| assert_eq!(log.send(1, 0, sequence, 1), APPEND));
        log.end = Offset(kept.into());
        log.producers.truncate(log.end);
        assert_eq!(log.send(1, 0, kept + 1, 1), out_of_order(kept, kept + 1));
        for sequence in 3..8 {
            let expected = if sequence < kept { duplicate(sequence.into(), (sequence + 1).into()) } else { APPEND };
            assert_eq!(log.send(1, 0, sequence, 1), expected, "{kept} kept");
        }
    }
}

#[test]
fn a_refused_batch_lets_no_later_one_ahead_but_an_earlier_one() {
    let mut log = Log::default();
    let mut builder = Builder::default();
    builder.set_producer(Some(Producer { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence: 1 }));
    builder.push(0, None, None);
    log.producers.await_retry(builder.finish().header(), 0);
    assert_eq!(log.send(1, 0, 2, 1), out_of_order(1, 2));
    assert_eq!([0, 1, 2].map(|sequence| log.send(1, 0, sequence, 1)), [APPEND; 3]);
}

#[test]
fn a_stranger_is_told_from_a_producer_that_may_have_been_forgotten() {
    let mut log = Log::default();
    let lacks_first = |log: &Log, id, base_sequence| {
        let mut builder = Builder::default();
        builder.set_producer(Some(Producer { id: ProducerId(id), epoch: ProducerEpoch(0), base_sequence }));
        builder.push(0, None, None);
        log.producers.lacks_first_batch(builder.finish().header())
    };
    assert_eq!([0, 1].map(|sequence| lacks_first(&log, 5, sequence)), [false, true]);
    log.send(5, 0, 0, 1).unwrap();
    assert!(!lacks_first(&log, 5, 1));
    log.producers.expire(i64::MAX);
    assert_eq!([4, 5, 6].map(|id| lacks_first(&log, id, 1)), [false, false, true]);
}
