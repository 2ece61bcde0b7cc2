//! The room that a store keeps on its disk, because deleting needs writes too.
//! - The last spare extents take no records. They are files, so that nothing else can take their space.
//! - No spare is made from the last free space, which is for checkpoints and the cleaner's output.
//! - A pass with a filter may empty no extent, so it leaves the cleaner the room to empty one.

use super::{Options, Store, StoreError, error::IoContext};
use crate::runtime::{BLOCK, fs};
use std::{io, path::Path};

/// All the stores of a disk keep back at most this, or a twentieth of the disk.
const RESERVE_BYTES_MIN: u64 = 512_000_000;
const RESERVE_DIVISOR: u64 = 20;
/// What a store may take beside its spares: the log's extent, the cleaner's slack and output, and the least surplus.
const WORKING_EXTENTS: usize = 8;
const SURPLUS_MIN: usize = 2;
const FITTED_EXTENT_BYTES_MIN: u64 = 1 << 20;
/// One for the log, and one that can be given up to make room for the cleaner.
const RESERVED_SPARES: usize = 2;
const FREE_EXTENTS_MIN: u64 = 2;
/// An extent that is worth emptying is less full than this.
const CLEANING_ROOM_EIGHTHS: u64 = 7;

impl Options {
    /// With extents so small that the stores of this disk stay within its reserve.
    pub(super) fn fitted_to(self, dir: &Path) -> Result<Self, StoreError> {
        Ok(self.fitted(fs::space(dir).during("measure", dir)?.total_bytes))
    }

    fn fitted(self, disk_bytes: u64) -> Self {
        let share = self.reserve_bytes(disk_bytes) / (self.spare_extents + WORKING_EXTENTS) as u64;
        // A power of two, so that a disk whose size changes a little keeps its spares.
        let fitting = 1 << share.max(FITTED_EXTENT_BYTES_MIN).ilog2();
        Self { extent_bytes: u64::from(self.extent_bytes).min(fitting) as u32, ..self }
    }

    /// One store's share.
    fn reserve_bytes(&self, disk_bytes: u64) -> u64 {
        RESERVE_BYTES_MIN.max(disk_bytes / RESERVE_DIVISOR).min(disk_bytes / 2) / self.stores_on_disk as u64
    }

    /// How many spares beyond the set number the reserve has room for.
    fn surplus_in_reserve(&self, disk_bytes: u64) -> usize {
        let extents = (self.reserve_bytes(disk_bytes) / u64::from(self.extent_bytes)) as usize;
        extents.saturating_sub(self.spare_extents + WORKING_EXTENTS) + SURPLUS_MIN
    }
}

impl Store {
    #[inline]
    pub(super) fn is_down_to_reserve(&self) -> bool {
        self.out_of_space.get() && self.state.borrow().spares.count() <= RESERVED_SPARES
    }

    pub(super) fn surplus_in_reserve(&self) -> Result<usize, StoreError> {
        Ok(self.options.surplus_in_reserve(fs::space(&self.files.dir).during("measure", &self.files.dir)?.total_bytes))
    }

    pub(super) fn require_room_for_spare(&self) -> Result<(), StoreError> {
        if self.free_bytes()? < (1 + FREE_EXTENTS_MIN) * u64::from(self.options.extent_bytes) {
            return Err(io::Error::from(io::ErrorKind::StorageFull)).during("make another extent in", &self.files.dir);
        }
        Ok(())
    }

    /// How much the cleaner may write. It gives up spares until that is `wanted`, as long as the log can do without.
    pub(super) async fn make_room(&self, wanted: u64) -> Result<u64, StoreError> {
        let is_dispensable = || {
            let state = self.state.borrow();
            state.spares.count() > usize::from(!state.log.is_early_in_extent())
        };
        let mut free = self.free_bytes()?;
        // A filesystem may take a moment to count a deleted file's space as free.
        while free < wanted && is_dispensable() && self.give_up_spare().await? {
            free += u64::from(self.options.extent_bytes);
        }
        Ok(free)
    }

    /// The most that a pass with a filter may write, if it gives up spares. One stays for the log.
    pub(super) fn room_for_filter(&self) -> Result<u64, StoreError> {
        let extent_bytes = u64::from(self.options.extent_bytes);
        let spare_bytes = self.state.borrow().spares.count().saturating_sub(1) as u64 * extent_bytes;
        Ok((self.free_bytes()? + spare_bytes).saturating_sub(extent_bytes / 8 * CLEANING_ROOM_EIGHTHS))
    }

    /// Beyond what the next checkpoint needs.
    pub(super) fn free_bytes(&self) -> Result<u64, StoreError> {
        let free = fs::space(&self.files.dir).during("measure", &self.files.dir)?.free_bytes;
        Ok(free.saturating_sub(2 * (self.checkpoints.last_bytes() + BLOCK as u64)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::OPTIONS;

    #[test]
    fn the_stores_of_a_disk_keep_back_no_more_than_its_reserve() {
        let extent_mib = |disk_gb: u64, stores_on_disk| {
            let options = Options { extent_bytes: 64 << 20, spare_extents: 4, stores_on_disk, ..OPTIONS };
            options.fitted(disk_gb * 1_000_000_000).extent_bytes >> 20
        };
        assert_eq!(
            [(2, 1), (2, 2), (2, 32), (40, 2), (100, 32), (4000, 64)].map(|(a, b)| extent_mib(a, b)),
            [32, 16, 1, 64, 8, 64]
        );
    }

    #[test]
    fn surplus_spares_take_what_is_left_of_the_reserve() {
        let surplus = |disk_gb: u64, stores_on_disk| {
            let options = Options { extent_bytes: 64 << 20, spare_extents: 4, stores_on_disk, ..OPTIONS };
            options.fitted(disk_gb * 1_000_000_000).surplus_in_reserve(disk_gb * 1_000_000_000)
        };
        assert_eq!([(2, 1), (40, 2), (1000, 1), (4000, 64)].map(|(a, b)| surplus(a, b)), [5, 4, 735, 36]);
    }
}
