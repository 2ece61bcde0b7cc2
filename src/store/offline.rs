//! A stopped broker's store, opened to be read. Nothing here writes or syncs, so it works on a read-only copy.

use super::{
    Options, Store, StoreError,
    check::{Finding, Flaw, FlawKind},
    files::Files,
    format::ReplicaId,
    gate::Priority,
    replay::{Recovered, Replay},
    salvage::Salvage,
    spares::Spares,
};
use crate::types::{Offset, PartitionKey};
use std::{
    ops::{ControlFlow, Range},
    path::Path,
    rc::Rc,
};

const OPTIONS: Options = Options {
    extent_bytes: 64 << 20,
    spare_extents: 0,
    cache_bytes: 0,
    cold_bytes: 256 << 20,
    cleaner_bytes: 0,
    padding_bytes_per_second: 0,
    is_rotational: false,
    stores_on_disk: 1,
    scrub_period: None,
};

pub struct StoppedStore {
    store: Rc<Store>,
    /// Why a broker would not open it. What it holds is then what could be salvaged.
    pub faults: Vec<StoreError>,
    /// Offsets that seem to have been in unreadable frames. A replica's last ones cannot be known.
    pub missing: Vec<(ReplicaId, Range<Offset>)>,
}

/// One replica in a store.
pub struct Holding {
    pub id: ReplicaId,
    pub key: PartitionKey,
    pub copy: u32,
    pub offsets: Range<Offset>,
    pub bytes: u64,
}

impl StoppedStore {
    /// It fails only if the checkpoint cannot be read.
    pub async fn open(dir: &Path) -> Result<Self, StoreError> {
        let files = Files::read_only(dir);
        let mut replay = Replay::from_checkpoint(&files, |_: Recovered<'_>| {}).await?;
        let present = files.list().await?;
        let faults = replay.missing_files(&files, &present).collect();
        replay.salvage = Some(Salvage { faults, ..Salvage::default() });
        let ending = replay_all(&mut replay, &files).await;
        // Frames that were read before a file failed.
        let rest = replay.apply_unvouched(&files, Default::default());
        let Salvage { mut faults, missing, lists, .. } = replay.salvage.take().expect("set above");
        faults.extend(ending.and(rest).err());
        let spares = Spares::new(OPTIONS.extent_bytes, Vec::new(), replay.cursor.extent.file);
        let store = replay.into_store(OPTIONS, files, spares);
        store.relisted.salvaged.replace(lists);
        Ok(Self { store, faults, missing })
    }

    pub fn holdings(&self) -> Vec<Holding> {
        let state = self.store.state.borrow();
        let holding = |id| {
            let index = &state.replicas[&id];
            let runs = index.runs.iter().map(|run| run.summary.batch_bytes);
            let unlisted = index.unlisted_from(index.log_start).iter().map(|at| at.batch.payload.bytes);
            let bytes = runs.chain(unlisted).map(u64::from).sum();
            Holding { id, key: index.key, copy: index.copy, offsets: index.log_start..index.end(), bytes }
        };
        self.store.replica_ids().into_iter().map(holding).collect()
    }

    /// Shows `visit` every live batch and every flaw, extent by extent, as the scrub finds them.
    pub async fn verify(&self, mut visit: impl FnMut(ReplicaId, Finding<'_>)) -> Result<(), StoreError> {
        for stops in self.store.stops(|_| true).await.chunk_by(|a, b| a.extent == b.extent) {
            let visit = |replica, finding: Finding<'_>| {
                if !self.is_made_up(&finding) {
                    visit(replica, finding);
                }
            };
            self.store.check_stops(stops, Priority::Reader, visit).await?;
        }
        Ok(())
    }

    /// Shows `visit` the batches and flaws of one replica, in order.
    pub async fn read(
        &self,
        replica: ReplicaId,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Finding<'_>) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let visit =
            |finding: Finding<'_>| if self.is_made_up(&finding) { ControlFlow::Continue(()) } else { visit(finding) };
        self.store.check_range(replica, offsets, visit).await.map(drop)
    }

    /// The list of a salvaged run was never on the disk. It claims the place of the unreadable frame.
    fn is_made_up(&self, finding: &Finding<'_>) -> bool {
        let Finding::Flawed(Flaw { kind: FlawKind::RebuiltList, path, at, .. }) = finding else { return false };
        let is_here = |fault: &StoreError| matches!(fault, StoreError::Damaged { path: file, offset, .. } if (file, offset) == (path, at));
        self.faults.iter().any(is_here)
    }
}

async fn replay_all<F: FnMut(Recovered<'_>)>(replay: &mut Replay<F>, files: &Files) -> Result<(), StoreError> {
    loop {
        let ending = replay.find_end(files, &files.list().await?).await?;
        replay.apply_unvouched(files, ending.vouched)?;
        let Err(fault) = ending.check(files) else { return Ok(()) };
        replay.salvage.as_mut().expect("the caller salvages").faults.push(fault);
        if !replay.skip_damage(files, ending.stop).await? {
            return Ok(());
        }
    }
}
