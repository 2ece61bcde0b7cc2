//! What a store's checkpoint leads to on the medium: the runs of sealed extents, the log's and the cleaner's.

use super::log::{Log, Records, Stored, records_of};
use penstock::{
    batch::crc32c,
    runtime::sim::Disk,
    store::format::{Extent, Summary},
    types::Offset,
};
use std::{
    cell::RefCell,
    collections::BTreeSet,
    ops::Range,
    path::{Path, PathBuf},
};

#[derive(Default)]
pub struct Flips {
    /// The bytes that a fault has changed.
    pub places: BTreeSet<(PathBuf, u64)>,
    /// What was read there. A repair may carry a batch that it cannot mend to another extent, exactly as it is.
    spoiled: RefCell<BTreeSet<Vec<u8>>>,
}

pub fn extent_path(dir: &Path, extent: Extent) -> PathBuf {
    dir.join(format!("{:010}.extent", extent.file.0))
}

pub struct SealedRun {
    pub summary: Summary,
    pub path: PathBuf,
    /// Each with where its bytes are. None if a flipped bit has spoiled the list.
    pub batches: Vec<(Stored, Range<u64>)>,
    /// Offsets that cannot be read, for a flipped bit.
    pub rotten: Vec<Range<Offset>>,
    records: Records,
}

impl SealedRun {
    pub fn read(disk: &Disk, path: PathBuf, summary: Summary, log: &Log, flips: &Flips) -> Self {
        let (batches, rotten, records) = Default::default();
        let mut run = Self { summary, path: path.clone(), batches, rotten, records };
        let read = |bytes: &Range<u64>| {
            disk.durable_range(&path, bytes.start, (bytes.end - bytes.start) as usize).unwrap_or_default()
        };
        let excuse = |bytes: Range<u64>, offsets: Range<Offset>| {
            if flips.places.range((path.clone(), bytes.start)..(path.clone(), bytes.end)).next().is_some() {
                flips.spoiled.borrow_mut().insert(read(&bytes).to_vec());
            }
            let is_flipped = flips.spoiled.borrow().contains(&read(&bytes)[..]);
            assert!(is_flipped, "durability: a checkpoint has {offsets:?} of {} in {path:?}, which has not", log.key);
            offsets
        };
        let list = read(&run.list());
        if list.len() != summary.list.bytes as usize || crc32c(&list) != summary.list.checksum {
            run.rotten.push(excuse(run.list(), summary.base_offset..summary.end));
            return run;
        }
        for located in summary.batches_from(&list, Offset(0)) {
            let (stored, start) = (Stored::of(&located.batch), u64::from(located.offset));
            let range = start..start + u64::from(located.batch.payload.bytes);
            let bytes = read(&range);
            if located.batch.verify(&bytes).is_none() {
                run.rotten.push(excuse(range.clone(), stored.base..stored.end));
            } else if log.records.is_some() {
                run.records.extend(records_of(&bytes));
            }
            run.batches.push((stored, range));
        }
        run
    }

    pub fn list(&self) -> Range<u64> {
        u64::from(self.summary.offset)..u64::from(self.summary.offset + self.summary.list.bytes)
    }
}

impl Log {
    /// Holds the runs against what was appended below `end`, which they must have. Of a compacted topic they say what
    /// is left of it. Returns whether that has changed.
    pub fn reconcile(&mut self, runs: &[SealedRun], end: Offset) -> bool {
        let (key, start) = (self.key, self.start);
        let is_rotten = |offset: Offset| runs.iter().flat_map(|run| &run.rotten).any(|it| it.contains(&offset));
        let Some(records) = &mut self.records else {
            let counts = |batch: &Stored| start < batch.end && batch.end <= end && !is_rotten(batch.base);
            let found: Vec<_> = runs.iter().flat_map(|run| &run.batches).map(|it| it.0).filter(counts).collect();
            let appended: Vec<_> = self.batches.iter().copied().filter(counts).collect();
            assert!(found == appended, "durability: a checkpoint has {found:?} of {key}, for {appended:?}");
            return false;
        };
        let before = records.clone();
        records.retain(|offset, _| *offset >= end || is_rotten(*offset));
        records.extend(runs.iter().flat_map(|run| run.records.range(..end)).map(|(at, it)| (*at, it.clone())));
        !before.range(start..).eq(records.range(start..))
    }
}
