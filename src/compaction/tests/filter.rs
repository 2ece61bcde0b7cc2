use super::*;
use fastrand::Rng;
use std::collections::BTreeMap;

const LOG_APPEND_TIME: u8 = 1 << 3;
const TRANSACTIONAL: u8 = 1 << 4;

/// Now and then a key, value or header is longer than any piece that a decoder gives.
fn any_record(rng: &mut Rng) -> Record {
    let bytes = |rng: &mut Rng| vec![rng.u8(..); if rng.u8(..60) == 0 { rng.usize(..80_000) } else { rng.usize(..40) }];
    let key = match rng.u8(..40) {
        0 => None,
        1 => Some(Vec::new()),
        2 => Some([vec![0; 70_000], vec![rng.u8(..2)]].concat()),
        _ => Some(vec![rng.u8(..12)]),
    };
    Record {
        offset: Offset(0),
        timestamp: if rng.u8(..20) == 0 { -1 } else { NOW - rng.i64(0..100_000) },
        key,
        value: (rng.u8(..4) > 0).then(|| bytes(rng)),
        headers: (0..rng.u8(..3)).map(|_| (vec![b'h'], rng.bool().then(|| bytes(rng)))).collect(),
    }
}

#[test]
fn any_log_in_any_codec_is_compacted_as_the_model_says() {
    let (mut partial, mut purges) = (0, 0);
    for seed in 0..40 {
        let (mut rng, mut log, mut now_ms) = (Rng::with_seed(seed), Log::default(), NOW);
        // The records that must be there, each with its batch's end, and when each batch's tombstones may go.
        let (mut model, mut horizons) = (Vec::<(Record, Offset)>::new(), BTreeMap::new());
        let mut originals = BTreeMap::new();
        for _ in 0..6 {
            for _ in 0..rng.usize(..4) {
                let records: Vec<_> = (0..rng.usize(1..8)).map(|_| any_record(&mut rng)).collect();
                log.append(Codec::ALL[seed as usize % 5], &records);
                log.flag_last(if seed % 4 == 0 { LOG_APPEND_TIME } else { 0 });
                let header = log.headers().pop().unwrap();
                log.landmarks.extend((rng.u8(..4) == 0).then_some(header.base_offset));
                originals.insert(header.base_offset, header);
                model.extend(records.into_iter().zip(0..).map(|(record, index)| {
                    let timestamp = header.log_append_time().unwrap_or(record.timestamp);
                    (Record { offset: header.base_offset + index, timestamp, ..record }, header.end())
                }));
            }
            let ends: Vec<_> = log.headers().iter().map(Header::end).filter(|end| *end >= log.cleaned).collect();
            let Some(end) = rng.choice(ends) else { continue };
            let (before, log_end) = (log.cleaned, log.end());
            now_ms += rng.i64(0..2 * RETENTION_MS);
            let filter = run(log.compact(end, [0, 100, 1 << 20][rng.usize(..3)], now_ms));
            let cleaned = log.cleaned;
            assert!((before < cleaned && cleaned <= end) || (before, cleaned) == (end, end), "seed {seed}");
            partial += usize::from(cleaned < end);

            let known = model.iter().filter(|(record, _)| record.offset < cleaned);
            let newest: BTreeMap<_, _> = known.map(|(record, _)| (record.key.clone(), record.offset)).collect();
            model.retain(|(it, _)| it.offset >= cleaned || (it.key.is_some() && newest[&it.key] == it.offset));
            let is_old = |end: &Offset| horizons.get(end).is_some_and(|at_ms| *at_ms <= now_ms);
            let purged = model.extract_if(.., |(record, end)| record.value.is_none() && is_old(end)).last();
            purges += usize::from(purged.is_some());
            assert_eq!(filter.purged(), purged.map_or(Offset(0), |(_, end)| end), "seed {seed}");
            let aging = model.iter().filter(|(record, end)| record.value.is_none() && *end <= cleaned);
            let horizon_ms = aging.map(|(_, end)| *horizons.entry(*end).or_insert(now_ms + RETENTION_MS)).max();
            assert_eq!(filter.horizon_ms(), horizon_ms, "seed {seed}");
            assert!(log.records().iter().eq(model.iter().map(|(record, _)| record)), "seed {seed}");

            assert_eq!(log.end(), log_end, "seed {seed}");
            let headers = log.headers();
            assert!(log.landmarks.iter().all(|at| headers.iter().any(|it| it.base_offset == *at)), "seed {seed}");
            for header in headers {
                let (original, is_empty) = (originals[&header.base_offset], header.record_count == 0);
                let identity = |it: Header| (it.end(), it.leader_epoch, it.producer, it.log_append_time().is_some());
                assert_eq!(identity(header), identity(original), "seed {seed}");
                assert_eq!(header.codec, if is_empty { Codec::None } else { original.codec }, "seed {seed}");
                let times = model.iter().filter(|(_, end)| *end == header.end()).map(|(it, _)| it.timestamp);
                assert_eq!(header.max_timestamp, times.max().unwrap_or(-1), "seed {seed}");
                let is_needed = header.end() >= filter.end() || log.landmarks.contains(&header.base_offset);
                assert!(!is_empty || is_needed, "seed {seed}");
            }
        }
    }
    assert!(partial > 20 && purges > 20, "{partial} partial passes and {purges} purges are too few");
}

#[test]
fn a_batch_with_more_keys_than_fit_is_compacted_in_several_passes() {
    let mut log = Log::default();
    log.append(Codec::Lz4, &Vec::from_iter((0..300).map(|number| record((number % 100).to_string(), Some("v")))));
    let mut passes = 0;
    while log.cleaned < log.end() {
        run(log.compact(log.end(), 1000, NOW));
        passes += 1;
    }
    assert_eq!((passes, log.offsets()), (8, Vec::from_iter(200..300)));
}

#[test]
fn a_tombstone_outlasts_the_pass_that_removes_its_record_whatever_its_horizon_says() {
    let (mut leader, mut follower) = (Log::default(), Log::default());
    for log in [&mut leader, &mut follower] {
        log.append(Codec::None, &[record("k", Some("v"))]);
    }
    leader.append(Codec::None, &[record("k", None)]);
    run(leader.compact_all(NOW));
    follower.batches.extend(leader.batches);
    assert_eq!((run(follower.compact_all(i64::MAX)).purged(), follower.offsets()), (Offset(0), vec![1]));
    assert_eq!((run(follower.compact_all(i64::MAX)).purged(), follower.offsets()), (Offset(2), vec![]));
}

#[test]
fn a_transactions_batch_is_left_whole_and_keeps_the_tombstones_after_it() {
    let mut log = Log::default();
    log.append(Codec::None, &[record("a", Some("1")), record("b", Some("1"))]);
    log.append(Codec::None, &[record("a", Some("2")), record("b", Some("2")), record("b", Some("3"))]);
    log.flag_last(TRANSACTIONAL);
    log.append(Codec::None, &[record("b", None)]);
    for now_ms in [NOW, NOW + RETENTION_MS] {
        assert_eq!((run(log.compact_all(now_ms)).horizon_ms(), log.offsets()), (None, vec![0, 2, 3, 4, 5]));
    }
}

#[test]
fn a_malformed_batch_is_an_error() {
    let mut log = Log::default();
    log.append(Codec::None, &[record("a", Some("1")), record("a", Some("2"))]);
    let (header, batch) = (log.headers()[0], &log.batches[0]);
    let add = |header, batch| run(KeyMap::new(Offset(0)..Offset(2), 1000, 0).add(&header, batch));
    assert_eq!(add(header, batch), Ok(()));
    assert!(add(header, &batch[..batch.len() - 1]).is_err());
    assert!(add(Header { record_count: 1, ..header }, batch).is_err());
    assert!(add(Header { offset_count: 1, ..header }, batch).is_err());
    assert!(add(Header { codec: Codec::Gzip, ..header }, batch).is_err());
}
