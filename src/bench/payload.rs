//! Batches that are built and compressed once, and told apart by their headers alone.
//!
//! Each send stamps a fresh header with the time, a [`Label`] and the CRC, and shares the records by reference.
//! A batch that comes back under the CRC it was sent with is unchanged. Any other is decoded and compared, since a
//! broker may set its own timestamps or compress anew.

use super::{Compression, Workload, ledger::StreamId};
use crate::{
    batch::{self, Builder, Codec, HEADER_BYTES, Producer},
    client::Outgoing,
    types::{ProducerEpoch, ProducerId},
};
use bytes::{Buf, BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};
use std::io::Write;

/// The pool stays in the processor's cache, unless two batches are larger than that.
const POOL_BYTES: usize = 512 << 10;
const POOL_BATCHES_MAX: usize = 1024;

// Where header fields start. The CRC covers everything after itself.
const CRC: usize = 17;
const BASE_TIMESTAMP: usize = 27;
const PRODUCER_ID: usize = 43;

pub struct Payloads {
    pool: Vec<Prepared>,
    compression_ratio: f64,
}

struct Prepared {
    batch: Bytes,
    records: Bytes,
}

/// The producer fields of a header. Without idempotence the id is -1, and brokers store the other two unread:
/// the epoch then holds the producer's number, and the sequence counts records as ever.
pub type Label = Producer;

impl Payloads {
    pub fn new(workload: &Workload) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let mut builder = Builder::new(match workload.compression {
            Compression::None => Codec::None,
            Compression::Gzip => Codec::Gzip,
            Compression::Snappy => Codec::Snappy,
            Compression::Lz4 => Codec::Lz4,
            Compression::Zstd => Codec::Zstd,
        });
        let (mut pool, mut plain_bytes, mut packed_bytes) = (Vec::new(), 0, 0);
        let (mut key, mut value) = (vec![0; workload.key_bytes], Vec::new());
        while pool.len() < 2 || (plain_bytes < POOL_BYTES && pool.len() < POOL_BATCHES_MAX) {
            for _ in 0..workload.batch_records {
                key.fill_with(|| random.alphanumeric() as u8);
                fill_with_events(&mut value, workload.value_bytes, &mut random);
                builder.push(0, (!key.is_empty()).then_some(&key), Some(&value));
            }
            plain_bytes += builder.len() - HEADER_BYTES;
            let batch = builder.finish().bytes().clone();
            packed_bytes += batch.len() - HEADER_BYTES;
            pool.push(Prepared { records: batch.slice(HEADER_BYTES..), batch });
        }
        Self { pool, compression_ratio: plain_bytes as f64 / packed_bytes as f64 }
    }

    pub fn compression_ratio(&self) -> f64 {
        self.compression_ratio
    }

    /// A stream's batch of this number, and its CRC.
    pub fn stamp(&self, id: StreamId, number: u64, label: Label, timestamp: i64) -> (Outgoing, u32) {
        let Prepared { batch, records } = self.prepared(id, number);
        let mut header = *batch.first_chunk().expect("a batch starts with its header");
        let mut fields = &mut header[BASE_TIMESTAMP..];
        fields.put_i64(timestamp);
        fields.put_i64(timestamp);
        fields.put_i64(label.id.0);
        fields.put_i16(label.epoch.0);
        fields.put_i32(label.base_sequence);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&header[CRC + 4..]);
        digest.update(records);
        let crc = digest.finalize() as u32;
        (&mut header[CRC..]).put_u32(crc);
        (Outgoing { partition: id.partition as i32, header, records: records.clone() }, crc)
    }

    /// Whether a fetched batch holds the records that were sent under `sent_crc`.
    pub fn matches(&self, id: StreamId, number: u64, sent_crc: u32, fetched: &[u8]) -> bool {
        if batch::verify(fetched).is_ok_and(|header| header.crc == sent_crc) {
            return true;
        }
        let Ok(fetched) = batch::records(fetched) else { return false };
        let sent = batch::records(&self.prepared(id, number).batch).expect("we built the batch");
        fetched.iter().map(|record| (record.key, record.value)).eq(sent.iter().map(|record| (record.key, record.value)))
    }

    fn prepared(&self, id: StreamId, number: u64) -> &Prepared {
        &self.pool[(number as usize + id.partition + id.producer) % self.pool.len()]
    }
}

/// The label of a whole batch.
pub fn label(batch: &[u8]) -> Label {
    let mut fields = &batch[PRODUCER_ID..HEADER_BYTES];
    Label { id: ProducerId(fields.get_i64()), epoch: ProducerEpoch(fields.get_i16()), base_sequence: fields.get_i32() }
}

/// JSON-like text whose fields repeat and whose values do not, as in a real event log.
fn fill_with_events(value: &mut Vec<u8>, size: usize, random: &mut fastrand::Rng) {
    const ACTIONS: [&str; 7] = ["view", "click", "scroll", "search", "purchase", "login", "logout"];
    value.clear();
    while value.len() < size {
        let (session, account, elapsed) = (random.u64(..), random.u32(..10_000_000), random.u16(..3000));
        let (action, host) = (ACTIONS[random.usize(..ACTIONS.len())], random.u8(..40));
        write!(value, r#"{{"action":"{action}","account":{account},"session":"{session:016x}","#)
            .and_then(|()| write!(value, r#""host":"web-{host:02}","outcome":"success","elapsed_ms":{elapsed}}}"#))
            .expect("a vector takes any write");
    }
    value.truncate(size);
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: StreamId = StreamId { producer: 1, partition: 2 };
    const LABEL: Label = Label { id: ProducerId(-1), epoch: ProducerEpoch(1), base_sequence: 160 };

    fn payloads(compression: Compression) -> Payloads {
        Payloads::new(&Workload { compression, key_bytes: 8, ..Workload::named("lz4").unwrap() })
    }

    fn stamped(payloads: &Payloads, number: u64) -> (Vec<u8>, u32) {
        let (outgoing, crc) = payloads.stamp(ID, number, LABEL, 1234);
        ([&outgoing.header[..], &outgoing.records].concat(), crc)
    }

    #[test]
    fn a_stamped_batch_is_valid_and_compresses_like_real_events() {
        for compression in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
            let payloads = payloads(compression);
            assert!((2.0..6.0).contains(&payloads.compression_ratio()), "{compression:?}");
            let (batch, _) = stamped(&payloads, 2);
            assert_eq!(label(&batch), LABEL);
            let records = batch::records(&batch).unwrap();
            let shapes = records.iter().map(|r| (r.timestamp, r.key.unwrap().len(), r.value.unwrap().len()));
            assert_eq!(shapes.collect::<Vec<_>>(), [(1234, 8, 200); 80]);
        }
    }

    #[test]
    fn other_records_do_not_match_but_other_compression_does() {
        let (plain, packed) = (payloads(Compression::None), payloads(Compression::Zstd));
        let (mut batch, crc) = stamped(&plain, 2);
        assert!(plain.matches(ID, 2, crc, &batch));
        assert!(plain.matches(ID, 2, crc, &stamped(&packed, 2).0));
        assert!(!plain.matches(ID, 2, crc, &stamped(&plain, 3).0));
        batch[500] ^= 1;
        assert!(!plain.matches(ID, 2, crc, &batch));
    }
}
