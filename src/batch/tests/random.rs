//! Seeded properties over random batches and random damage to them.

use super::*;
use crate::batch::walk::{Outline, Visitor, Walk};
use fastrand::Rng;
use kafka_protocol::records::RecordBatchDecoder;
use std::cell::RefCell;

type Field = Option<Vec<u8>>;

/// Timestamp, key, value and the value of the one header.
type Sample = (i64, Field, Field, Field);

fn samples(rng: &mut Rng) -> Vec<Sample> {
    let field = |rng: &mut Rng| (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(..256) >> rng.u8(..8)]);
    (0..rng.usize(1..8)).map(|_| (rng.i64(0..NOW) >> rng.u8(..40), field(rng), field(rng), field(rng))).collect()
}

fn build(builder: &mut Builder, samples: &[Sample]) -> Vec<u8> {
    for (timestamp, key, value, header) in samples {
        builder.push_with_headers(*timestamp, key.as_deref(), value.as_deref(), &[(b"name", header.as_deref())]);
    }
    builder.finish().bytes().to_vec()
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, from: usize) {
    let at = rng.usize(from..bytes.len());
    match rng.u8(..5) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes[at] = [0, 1, 2, 0x7f, 0x80, 0xff][rng.usize(..6)],
        2 => drop(bytes.splice(at..at, vec![0x80; rng.usize(1..11)])),
        3 => drop(bytes.remove(at)),
        _ => bytes.truncate(at.max(HEADER_BYTES)),
    }
}

#[test]
fn built_batches_are_valid_and_read_back() {
    let mut builders = Codec::ALL.map(Builder::new);
    run(async {
        for seed in 0..200 {
            let samples = samples(&mut Rng::with_seed(seed));
            let sent = build(&mut builders[seed as usize % 5], &samples);
            let bytes = stored(&check(&sent, rules()).await.unwrap(), 50);
            assert_eq!(bytes[16..], sent[16..], "seed {seed}");
            let records = records(&bytes).unwrap();
            let own = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
            let read =
                records.iter().map(|mut r| (r.timestamp, own(r.key), own(r.value), own(r.headers.next().unwrap().1)));
            assert_eq!(read.collect::<Vec<_>>(), samples, "seed {seed}");
            assert!(records.iter().map(|record| record.offset.0).eq(50..50 + samples.len() as i64));
        }
    });
}

#[test]
fn another_decoder_reads_what_is_built() {
    for seed in 0..100 {
        let samples = samples(&mut Rng::with_seed(seed));
        let set = RecordBatchDecoder::decode(&mut Bytes::from(build(&mut Builder::default(), &samples))).unwrap();
        let own = |field: &Option<Bytes>| field.as_deref().map(<[u8]>::to_vec);
        let read = set.records.iter().map(|r| (r.timestamp, own(&r.key), own(&r.value), own(&r.headers[0])));
        assert_eq!(read.collect::<Vec<_>>(), samples, "seed {seed}");
    }
}

#[test]
fn a_damaged_batch_is_refused_or_readable() {
    let mut builders = Codec::ALL.map(Builder::new);
    let accepted = run(async {
        let mut accepted = 0;
        for seed in 0..250 {
            let rng = &mut Rng::with_seed(seed);
            let good = build(&mut builders[seed as usize % 5], &samples(rng));
            for _ in 0..20 {
                let mut bytes = good.clone();
                damage(rng, &mut bytes, 0);
                let Ok(batch) = check(&resealed(bytes), rules()).await else { continue };
                let bytes = stored(&batch, 0);
                let times: Vec<_> = records(&bytes).unwrap().iter().map(|record| record.timestamp).collect();
                assert_eq!(times.len(), batch.header().offset_count as usize, "seed {seed}");
                assert_eq!(times.into_iter().fold(-1, i64::max), batch.header().max_timestamp, "seed {seed}");
                accepted += 1;
            }
        }
        accepted
    });
    assert!((200..4000).contains(&accepted), "{accepted} of 5000 were accepted");
}

impl Visitor for &RefCell<Vec<Outline>> {
    fn visit(&mut self, record: Outline) -> Result<(), BatchError> {
        self.borrow_mut().push(record);
        Ok(())
    }
}

#[test]
fn how_records_are_cut_into_pieces_changes_nothing() {
    let walk = |bytes: &[u8], piece_bytes| {
        let seen = RefCell::default();
        let mut walk = Walk::new(&seen);
        let outcome = bytes.chunks(piece_bytes).try_for_each(|piece| walk.feed(piece)).and_then(|()| walk.finish());
        (outcome.err(), seen.take())
    };
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = build(&mut Builder::default(), &samples(rng));
        if seed % 4 > 0 {
            damage(rng, &mut bytes, HEADER_BYTES);
        }
        let body = &bytes[HEADER_BYTES..];
        for piece_bytes in [1, rng.usize(2..100)] {
            assert_eq!(walk(body, piece_bytes), walk(body, usize::MAX), "seed {seed}");
        }
    }
}
