//! How far compaction has got in one replica's log. Each replica compacts on its own, so these marks are its own too.

use crate::{batch::Header, types::Offset};

/// The end of a log whose last batch cannot be read.
const UNKNOWN: Offset = Offset(i64::MAX);

/// After a crash `cleaned` may be too low, and `holes_end` and `purged` too high, never the other way round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Compacted {
    cleaned: Offset,
    holes_end: Offset,
    purged: Offset,
    horizon_ms: Option<i64>,
    /// Of the last batch.
    end: Offset,
    pub(super) revision: u32,
}

impl Compacted {
    /// Whatever the records below this supersede is gone.
    pub fn cleaned(&self) -> Offset {
        self.cleaned
    }

    /// No record is missing from here on, nor is one below missing because of them. All below is committed.
    #[inline]
    pub fn holes_end(&self) -> Offset {
        self.holes_end
    }

    /// No tombstone from here on has been dropped for its age.
    pub fn purged(&self) -> Offset {
        self.purged
    }

    /// When all the tombstones below `cleaned` may go, if there are any.
    pub fn horizon_ms(&self) -> Option<i64> {
        self.horizon_ms
    }

    /// Changes when batches go or come back, which voids what a compaction under way has read.
    pub fn revision(&self) -> u32 {
        self.revision
    }

    /// Must come before the records go.
    pub fn will_remove(&mut self, holes_end: Offset, purged: Offset) {
        (self.holes_end, self.purged) = (self.holes_end.max(holes_end), self.purged.max(purged));
    }

    /// Must not come before they have gone.
    pub fn has_cleaned(&mut self, cleaned: Offset, horizon_ms: Option<i64>) {
        (self.cleaned, self.horizon_ms) = (cleaned, horizon_ms);
    }

    /// Superseded records may come back from `offset` on. False if the tombstone of one may be gone.
    pub fn reopen(&mut self, offset: Offset) -> bool {
        (self.cleaned, self.revision) = (self.cleaned.min(offset), self.revision.wrapping_add(1));
        self.purged <= offset
    }

    /// True if the batch shows that the log it was copied from is compacted. Any hole may have been a tombstone.
    #[inline]
    pub(super) fn record(&mut self, header: &Header) -> bool {
        let has_holes = header.base_offset > self.end || header.record_count < header.offset_count;
        self.end = header.end();
        if has_holes {
            self.will_remove(self.end, self.end);
        }
        has_holes
    }

    pub(super) fn record_end(&mut self, end: Option<Offset>) {
        self.end = end.unwrap_or(UNKNOWN);
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.reopen(end);
        (self.holes_end, self.purged, self.end) = (self.holes_end.min(end), self.purged.min(end), end);
    }
}
