//! What a peer's answer is worth for offset 5 of a log of ten records, all of epoch 1 and committed.

use super::*;
use crate::{batch::Builder, replica::Held, store::format::Described, types::LeaderEpoch};
use bytes::BytesMut;

const FIVE: Range<Offset> = Offset(5)..Offset(6);

fn stored(offset: i64, epoch: i32, value: &[u8]) -> Vec<u8> {
    let (mut builder, mut bytes) = (Builder::default(), BytesMut::new());
    builder.push(0, None, Some(value));
    let batch = builder.finish();
    batch.header_at(Offset(offset), LeaderEpoch(epoch)).write_batch(batch.bytes(), &mut bytes);
    bytes.into()
}

struct Case {
    own: Replica,
    extract: Extract,
    batches: Vec<u8>,
    goal: Option<Offset>,
}

fn log(end: i64, committed: i64) -> Replica {
    let mut log = Replica::default();
    (0..end).for_each(|offset| log.appended(&batch::verify(&stored(offset, 1, b"own")).unwrap(), 0));
    log.commit(Held { start: Offset(0), end: Offset(committed) });
    log
}

fn theirs(cleaned: i64, holes_end: i64, purged: i64) -> Compaction {
    Compaction { cleaned: Offset(cleaned), holes_end: Offset(holes_end), purged: Offset(purged) }
}

/// Unless `change` says otherwise, the peer has compacted the batch away.
fn worth(change: impl FnOnce(&mut Case)) -> Worth {
    let (high_watermark, log_end, epoch) = (Offset(10), Offset(10), Some(LeaderEpoch(1)));
    let extract = Extract { end: FIVE.end, epoch, high_watermark, log_end, compaction: theirs(8, 8, 0) };
    let mut case = Case { own: log(10, 10), extract, batches: Vec::new(), goal: None };
    change(&mut case);
    let kind = FlawKind::Batch(Described::of(&batch::verify(&stored(5, 1, b"own")).unwrap()));
    let flaw = Flaw { offsets: FIVE, kind, path: Default::default(), at: 0 };
    weigh(&case.own, &flaw, case.goal, FIVE.start, FIVE.start, &case.extract, &case.batches)
}

#[test]
fn the_very_batch_is_taken_even_if_it_is_not_committed() {
    let exact = |case: &mut Case| (case.batches, case.extract.high_watermark) = (stored(5, 1, b"own"), Offset(0));
    assert_eq!(worth(exact), Worth::Exact);
}

#[test]
fn another_version_must_be_sound_committed_and_of_the_same_epoch() {
    assert_eq!(worth(|_| {}), Worth::Equivalent);
    assert_eq!(worth(|case| case.batches = stored(5, 1, b"thinner")), Worth::Equivalent);
    assert_eq!(worth(|case| case.extract.high_watermark = Offset(5)), Worth::NotYet);
    assert_eq!(worth(|case| case.own = log(10, 7)), Worth::NotYet, "what superseded it is not committed here");
    assert_eq!(worth(|case| (case.own, case.extract.compaction) = (log(6, 6), theirs(0, 0, 0))), Worth::NotYet);
    assert_eq!(worth(|case| case.extract.epoch = Some(LeaderEpoch(2))), Worth::Nothing);
    assert_eq!(worth(|case| case.extract.end = Offset(7)), Worth::Nothing);
    let cut_short = stored(5, 1, b"own")[..65].to_vec();
    let twice = stored(5, 1, b"own").repeat(2);
    for batches in [stored(5, 2, b"own"), stored(4, 1, b"own"), stored(i64::MAX, 1, b"own"), cut_short, twice] {
        assert_eq!(worth(|case| case.batches = batches), Worth::Nothing);
    }
}

#[test]
fn a_peer_that_has_nothing_is_told_from_one_that_is_behind() {
    assert_eq!(worth(|case| case.extract.end = Offset(5)), Worth::Nothing);
    assert_eq!(worth(|case| (case.extract.end, case.extract.log_end) = (Offset(5), Offset(5))), Worth::Behind);
}

#[test]
fn no_deleted_key_comes_back() {
    let with = |cleaned, purged, theirs| {
        worth(|case| {
            case.own.history.compaction.will_remove(Offset(purged), Offset(purged));
            case.own.history.compaction.has_cleaned(Offset(cleaned), None);
            case.extract.compaction = theirs;
        })
    };
    assert_eq!(with(9, 9, theirs(8, 8, 0)), Worth::Unsafe, "they may have a value whose tombstone was at 8");
    assert_eq!(with(9, 8, theirs(8, 8, 0)), Worth::Equivalent);
    assert_eq!(with(5, 0, theirs(8, 8, 8)), Worth::Unsafe, "we may have the value of a tombstone at 5");
    assert_eq!(with(6, 0, theirs(8, 8, 8)), Worth::Equivalent);
}

#[test]
fn a_sweep_takes_only_from_a_log_that_is_compacted_up_to_its_goal() {
    let with = |goal, theirs| worth(|case| (case.goal, case.extract.compaction) = (Some(Offset(goal)), theirs));
    assert_eq!(with(8, theirs(8, 8, 8)), Worth::Equivalent);
    assert_eq!(with(9, theirs(8, 8, 0)), Worth::Unsafe, "it may have a value whose tombstone, at 8, goes later");
}
