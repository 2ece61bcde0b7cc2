//! What becomes of each batch of a log, given the newest offset of each key.

use super::{KeyMap, is_left_whole, key_map::KeyHasher};
use crate::{
    batch::{self, BatchError, Header, KeyReader, Keyed, Selection},
    types::Offset,
};
use std::ops::ControlFlow;

/// A century. Records' times are stored as distances from the horizon, which some clients hold in nanoseconds.
const DELETE_RETENTION_MAX_MS: i64 = 100 * 365 * 24 * 3_600_000;

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub now_ms: i64,
    pub delete_retention_ms: i64,
    /// Tombstones below this may go once they are old. It is not above where the map begins.
    pub purgeable_end: Offset,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    Keep,
    Remove,
    Replace(Vec<u8>),
}

/// It is given every batch from the log's start up to [`Self::end`], in order. Some may be given again.
pub struct Filter {
    map: KeyMap,
    terms: Terms,
    /// The first batch that was left whole. A tombstone after it may still have a record there to delete.
    whole_from: Option<Offset>,
    purged: Offset,
    horizon_ms: Option<i64>,
}

impl Filter {
    pub fn new(map: KeyMap, terms: Terms) -> Self {
        Self { map, terms, whole_from: None, purged: Offset(0), horizon_ms: None }
    }

    pub fn end(&self) -> Offset {
        self.map.batches_end()
    }

    /// Once all batches have met their fate, whatever the records below this supersede is gone.
    pub fn cleaned(&self) -> Offset {
        self.map.end()
    }

    /// The tombstones that it has dropped for their age lie below this.
    pub fn purged(&self) -> Offset {
        self.purged
    }

    /// When those that it has kept may all go.
    pub fn horizon_ms(&self) -> Option<i64> {
        self.horizon_ms
    }

    /// A batch that loses all its records stays as a header if it is the last, or if `is_landmark`. Without the last, a
    /// consumer would never reach the end.
    pub async fn judge(
        &mut self,
        header: &Header,
        batch: &[u8],
        is_landmark: impl FnOnce() -> bool,
    ) -> Result<Fate, BatchError> {
        if is_left_whole(header) {
            self.whole_from.get_or_insert(header.base_offset);
            return Ok(Fate::Keep);
        }
        let Terms { now_ms, delete_retention_ms, purgeable_end } = self.terms;
        let may_age = header.end() <= self.map.end() && self.whole_from.is_none_or(|whole| header.end() <= whole);
        let is_old = header.delete_horizon().is_some_and(|horizon_ms| horizon_ms <= now_ms);
        let mut sieve = Sieve {
            map: &self.map,
            hasher: self.map.hasher(),
            drops_tombstones: may_age && is_old && header.end() <= purgeable_end,
            selection: Selection::default(),
            has_tombstones: false,
            has_purged: false,
        };
        batch::read_keys(header, batch, &mut sieve).await?;
        let Sieve { selection, has_tombstones, has_purged, .. } = sieve;
        if has_purged {
            self.purged = self.purged.max(header.end());
        }
        if selection.kept() == 0 {
            return Ok(match header.end() >= self.end() || is_landmark() {
                true if header.record_count == 0 => Fate::Keep,
                true => Fate::Replace(batch::emptied(header)),
                false => Fate::Remove,
            });
        }
        let first_horizon_ms = now_ms.saturating_add(delete_retention_ms.min(DELETE_RETENTION_MAX_MS));
        let horizon_ms = (has_tombstones && may_age).then(|| header.delete_horizon().unwrap_or(first_horizon_ms));
        self.horizon_ms = self.horizon_ms.max(horizon_ms);
        let new_horizon_ms = horizon_ms.filter(|_| header.delete_horizon().is_none());
        if selection.kept() == header.record_count && new_horizon_ms.is_none() {
            return Ok(Fate::Keep);
        }
        batch::retain(header, batch, &selection, new_horizon_ms).await.map(Fate::Replace)
    }
}

/// Decides on the records of one batch.
struct Sieve<'a> {
    map: &'a KeyMap,
    hasher: KeyHasher,
    drops_tombstones: bool,
    selection: Selection,
    has_tombstones: bool,
    has_purged: bool,
}

impl KeyReader for Sieve<'_> {
    fn key_part(&mut self, part: &[u8]) {
        self.hasher.write(part);
    }

    fn record(&mut self, Keyed { offset, timestamp, has_key, has_value }: Keyed) -> ControlFlow<()> {
        let digest = self.hasher.finish();
        // Records without a key date from before the topic was compacted. Kafka drops them too.
        let is_newest = offset >= self.map.end() || (has_key && self.map.newest(digest) <= Some(offset));
        let is_purged = is_newest && !has_value && self.drops_tombstones;
        self.has_purged |= is_purged;
        self.has_tombstones |= is_newest && !has_value && !is_purged;
        self.selection.push(is_newest && !is_purged, timestamp);
        ControlFlow::Continue(())
    }
}
