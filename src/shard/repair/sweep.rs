//! Mends offsets whose tombstones the other replicas have dropped. This log may still hold the values that those
//! deleted, anywhere before them. So it takes the others' version of all of that first, in order, a run in each round.
//! - Only a log that is compacted up to the damage is taken from. What has been swept then has no such value.
//! - Every step leaves a log that is sound, so the replica stays in sync, and a restart merely begins again.

use super::{Patient, copies::Copy, peers::Peers};
use crate::{
    batch,
    runtime::{self, Instant},
    store::{Flaw, FlawKind},
    types::Offset,
};
use bytes::Bytes;
use std::{ops::Range, time::Duration};

/// After this long with no progress, the operator is told.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(super) struct Sweep {
    /// Where the damage ends.
    goal: Offset,
    reached: Offset,
    /// Of the replica's compaction. Any other may have brought values back.
    revision: u32,
    /// `None` once the operator has been told.
    stuck_at: Option<Instant>,
}

/// Another replica's version of some offsets, up to the end of a run at most.
pub(super) struct Swath {
    pub offsets: Range<Offset>,
    /// Those that have yet to be handed out.
    batches: Bytes,
}

impl Patient<'_> {
    /// The next run to sweep, for damage that ends at `goal`. It goes on from `earlier` if that still holds.
    pub(super) fn plan_sweep(&self, goal: Offset, earlier: Option<Sweep>) -> Option<(Range<Offset>, Sweep)> {
        let (log_start, revision) = self.with(|partition| partition.replica.log_start()).zip(self.revision())?;
        let holds = |sweep: &Sweep| sweep.revision == revision && sweep.reached < goal && goal <= sweep.goal;
        let fresh = Sweep { goal, reached: Offset(0), revision, stuck_at: Some(runtime::now() + PATIENCE) };
        let sweep = earlier.filter(holds).unwrap_or(fresh);
        Some((self.store.run_after(self.id(), sweep.reached.max(log_start))?, sweep))
    }

    /// With the end of the tombstones that it may lack. The rewrite of `run` must begin before anything else happens.
    pub(super) async fn fetch_swath(
        &self,
        run: &Range<Offset>,
        sweep: &mut Sweep,
        peers: &mut Peers<'_>,
    ) -> Option<(Swath, Offset)> {
        let offsets = sweep.reached..run.end.min(sweep.goal);
        let whole = Flaw { offsets: offsets.clone(), kind: FlawKind::LostList, path: Default::default(), at: 0 };
        let Ok(Copy::Equivalent(batches, compaction)) = self.fetch(&whole, Some(sweep.goal), peers).await else {
            sweep.stuck_at.take_if(|at| *at <= runtime::now()).inspect(|_| self.announce_stuck(sweep.goal));
            return None;
        };
        self.revision().filter(|revision| *revision == sweep.revision)?;
        let purged = self.admit(&offsets, compaction, Some(sweep.goal))?;
        sweep.revision = self.revision()?;
        Some((Swath { offsets, batches }, purged))
    }

    fn revision(&self) -> Option<u32> {
        self.with(|partition| partition.replica.history.compaction.revision())
    }
}

impl Sweep {
    /// For a swath that has been installed.
    pub fn pass(&mut self, swath: &Swath) {
        (self.reached, self.stuck_at) = (swath.offsets.end, Some(runtime::now() + PATIENCE));
    }
}

impl Swath {
    /// What stands in for `ours`, which must come in order. Batches that this replica has compacted away stay away.
    pub fn take(&mut self, ours: &Range<Offset>) -> Bytes {
        self.take_before(ours.start);
        self.take_before(ours.end)
    }

    fn take_before(&mut self, end: Offset) -> Bytes {
        let before = batch::split(&self.batches).take_while(|(header, _)| header.end() <= end);
        self.batches.split_to(before.map(|(_, bytes)| bytes.len()).sum())
    }
}
