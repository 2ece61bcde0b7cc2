//! Producers whose first batch a connection has refused because the partition was not here yet. A partition takes any
//! sequence from a producer that it does not know, so the batches behind that one would get in ahead of its retry.

use crate::{
    batch::{Header, Producer},
    protocol::TopicRef,
};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;

const REMEMBERED_MAX: usize = 4096;
/// By then, all that was sent behind a refused batch has arrived.
const REMEMBERED_MS: u64 = 30_000;

#[derive(Default)]
pub struct FirstBatches {
    refused: FxHashSet<u64>,
    last_ms: i64,
}

impl FirstBatches {
    #[cold]
    pub(super) fn refuse(&mut self, topic: TopicRef<'_>, index: i32, records: &[u8], now_ms: i64) {
        let first = Header::parse(records).and_then(|header| header.producer).filter(|it| it.base_sequence == 0);
        if let Some(producer) = first.filter(|_| self.refused.len() < REMEMBERED_MAX) {
            self.refused.insert(name(topic, index, producer));
            self.last_ms = now_ms;
        }
    }

    /// The refused batch that `next` has to wait for, as far as a partition cares.
    #[inline]
    pub(super) fn before(&mut self, topic: TopicRef<'_>, index: i32, next: &Header, now_ms: i64) -> Option<Header> {
        if self.refused.is_empty() {
            return None;
        }
        let producer = next.producer.filter(|producer| self.refused.remove(&name(topic, index, *producer)));
        if now_ms.abs_diff(self.last_ms) > REMEMBERED_MS {
            self.refused = FxHashSet::default();
        }
        Some(Header { producer: Some(Producer { base_sequence: 0, ..producer? }), ..*next })
    }
}

fn name(topic: TopicRef<'_>, index: i32, producer: Producer) -> u64 {
    match topic {
        TopicRef::Name(name) => FxBuildHasher.hash_one((name, index, producer.id, producer.epoch)),
        TopicRef::Id(id) => FxBuildHasher.hash_one((id, index, producer.id, producer.epoch)),
    }
}
