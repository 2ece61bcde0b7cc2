mod filter;
mod key_map;
mod survey;

use super::*;
use crate::{
    batch::{self, Builder, Codec, Producer},
    runtime,
    types::{LeaderEpoch, Offset, ProducerEpoch, ProducerId},
};
use bytes::BytesMut;

const NOW: i64 = 1_700_000_000_000;
const RETENTION_MS: i64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Record {
    offset: Offset,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn record(key: impl AsRef<[u8]>, value: Option<&str>) -> Record {
    let (key, value) = (Some(key.as_ref().into()), value.map(Into::into));
    Record { offset: Offset(0), timestamp: NOW, key, value, headers: Vec::new() }
}

/// Stored batches, compacted as the shard does it.
#[derive(Default)]
struct Log {
    batches: Vec<Vec<u8>>,
    landmarks: Vec<Offset>,
    cleaned: Offset,
}

impl Log {
    fn headers(&self) -> Vec<Header> {
        self.batches.iter().map(|batch| batch::verify(batch).unwrap()).collect()
    }

    fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |batch| Header::parse(batch).unwrap().end())
    }

    fn append(&mut self, codec: Codec, records: &[Record]) {
        let (mut builder, mut stored, base) = (Builder::new(codec), BytesMut::new(), self.end());
        builder.set_producer(Some(Producer {
            id: ProducerId(7),
            epoch: ProducerEpoch(3),
            base_sequence: base.0 as i32,
        }));
        for Record { timestamp, key, value, headers, .. } in records {
            let headers: Vec<_> = headers.iter().map(|(key, value)| (&key[..], value.as_deref())).collect();
            builder.push_with_headers(*timestamp, key.as_deref(), value.as_deref(), &headers);
        }
        let batch = builder.finish();
        batch.header_at(base, LeaderEpoch(5)).write_batch(batch.bytes(), &mut stored);
        self.batches.push(stored.into());
    }

    /// Sets bits in the low byte of the last batch's attributes.
    fn flag_last(&mut self, bits: u8) {
        let batch = self.batches.last_mut().unwrap();
        batch[22] |= bits;
        let crc = batch::crc32c(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
    }

    fn records(&self) -> Vec<Record> {
        let owned = |record: batch::Record<'_>| Record {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(Into::into),
            value: record.value.map(Into::into),
            headers: record.headers.map(|(key, value)| (key.into(), value.map(Into::into))).collect(),
        };
        self.batches.iter().flat_map(|it| Vec::from_iter(batch::records(it).unwrap().iter().map(owned))).collect()
    }

    fn offsets(&self) -> Vec<i64> {
        self.records().iter().map(|record| record.offset.0).collect()
    }

    async fn compact(&mut self, end: Offset, map_bytes: usize, now_ms: i64) -> Filter {
        let mut map = KeyMap::new(self.cleaned..end, map_bytes, runtime::random_u128());
        for (header, batch) in self.headers().iter().zip(&self.batches) {
            if map.wanted().is_some_and(|wanted| header.end() > wanted.start) {
                map.add(header, batch).await.unwrap();
            }
        }
        let terms = Terms { now_ms, delete_retention_ms: RETENTION_MS, purgeable_end: self.cleaned };
        let mut filter = Filter::new(map, terms);
        for (header, batch) in self.headers().iter().zip(std::mem::take(&mut self.batches)) {
            let fate = match header.base_offset < filter.end() {
                true => filter.judge(header, &batch, || self.landmarks.contains(&header.base_offset)).await.unwrap(),
                false => Fate::Keep,
            };
            self.batches.extend(match fate {
                Fate::Keep => Some(batch),
                Fate::Remove => None,
                Fate::Replace(batch) => Some(batch),
            });
        }
        self.cleaned = filter.cleaned();
        filter
    }

    async fn compact_all(&mut self, now_ms: i64) -> Filter {
        self.compact(self.end(), 1 << 20, now_ms).await
    }
}

fn run<T>(future: impl Future<Output = T>) -> T {
    runtime::block_on(future).unwrap()
}
