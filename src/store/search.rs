//! Searches a replica's batches by time, in the summaries and lists of its runs.

use super::{
    ReadError, Store,
    cold::Missed,
    format::{Described, Located, ReplicaId},
    index::Run,
};
use crate::types::Offset;
use std::ops::{ControlFlow, Range};

impl Store {
    /// The first offset in `offsets` of the first batch that has a timestamp at or after `time_ms`.
    pub async fn find_time(
        &self,
        replica: ReplicaId,
        offsets: Range<Offset>,
        time_ms: i64,
    ) -> Result<Option<Offset>, ReadError> {
        let mut found = None;
        let visit = |batch: Described| {
            found = (batch.max_timestamp >= time_ms).then_some(batch.base_offset.max(offsets.start));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let walk = self.walk(replica, offsets.clone(), |run| run.summary.max_timestamp >= time_ms, visit);
        Ok(self.unless_cut(replica, walk).await?.and(found))
    }

    /// The greatest timestamp of the batches in `offsets`.
    pub async fn greatest_time(&self, replica: ReplicaId, offsets: Range<Offset>) -> Result<Option<i64>, ReadError> {
        let (mut of_runs, mut of_batches) = (None, None);
        let needs_list = |Run { summary, .. }: &Run| {
            let whole = !summary.is_cut && offsets.start <= summary.base_offset && summary.end <= offsets.end;
            of_runs = of_runs.max(whole.then_some(summary.max_timestamp));
            !whole
        };
        let visit = |batch: Described| {
            of_batches = of_batches.max(Some(batch.max_timestamp));
            ControlFlow::Continue(())
        };
        let walk = self.walk(replica, offsets.clone(), needs_list, visit);
        Ok(self.unless_cut(replica, walk).await?.and(of_runs.max(of_batches)))
    }

    /// Nothing if the replica is truncated, restarted or deleted while `read` runs.
    async fn unless_cut<T>(
        &self,
        replica: ReplicaId,
        read: impl Future<Output = Result<T, ReadError>>,
    ) -> Result<Option<T>, ReadError> {
        let (cuts, outcome) = (self.cuts(replica), read.await);
        Some(outcome).filter(|_| self.cuts(replica) == cuts).transpose()
    }

    /// Visits the batches of `offsets` in order, passing over the runs that `wanted` declines. It stops early if the
    /// log start overtakes it.
    async fn walk(
        &self,
        replica: ReplicaId,
        mut offsets: Range<Offset>,
        mut wanted: impl FnMut(&Run) -> bool,
        mut visit: impl FnMut(Described) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let end = offsets.end;
        let mut visit =
            |Located { batch, .. }| if batch.base_offset < end { visit(batch) } else { ControlFlow::Break(()) };
        while !offsets.is_empty() && self.holds(replica, offsets.start) {
            let run = {
                let state = self.state.borrow();
                let index = &state.replicas[&replica];
                let mut runs = index.runs_from(offsets.start).take_while(|run| run.summary.base_offset < end);
                let Some(run) = runs.find(|run| wanted(run)) else {
                    let _ = index.unlisted_from(offsets.start).iter().copied().try_for_each(&mut visit);
                    break;
                };
                run.clone()
            };
            let list = match self.list(replica, &run).await {
                Ok(list) => list,
                Err(Missed::Failed(error)) => return Err(error),
                Err(Missed::Retry(_)) => continue,
            };
            if run.summary.batches_from(&list, offsets.start).try_for_each(&mut visit).is_break() {
                break;
            }
            offsets.start = run.summary.end;
        }
        Ok(())
    }
}
