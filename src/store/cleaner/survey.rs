//! Walks the index to find what each extent holds, and what a pass over some of them would gain.

use super::{
    Look,
    choice::{Goal, Tally},
    lifetime::{Merger, Outlook},
    pass::Source,
};
use crate::{
    runtime::{self, BLOCK},
    store::{
        Store, StoreError,
        format::{ExtentId, ReplicaId},
        index::Run,
    },
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Batches that expire sooner are not worth regrouping.
const LASTING_MS: i64 = 600_000;
/// Regrouping costs a second write, so it must make the pieces this many times fewer.
const REGROUP_GAIN_MIN: u64 = 8;

/// The work of one pass.
pub(super) struct Plan {
    pub extents: FxHashSet<ExtentId>,
    /// In the order of the output: each replica's class of lifetime, its id, and its bytes in those extents.
    pub replicas: Vec<(u32, ReplicaId, u64)>,
    /// What the output will have.
    runs: u64,
    pieces: u64,
}

impl Store {
    pub(super) async fn choose(&self, goal: Goal) -> Result<Result<Plan, Look>, StoreError> {
        let (tallies, limits) = (self.survey().await, self.limits());
        let (sets, has_young) = match goal {
            Goal::Space => (vec![limits.emptiest(tallies)], false),
            Goal::Index => (limits.mergeable(tallies, runtime::random()), false),
            Goal::Regroup => limits.scattered(tallies, runtime::wall_clock_ms(), runtime::random()),
        };
        for mut set in sets.into_iter().filter(|set| !set.is_empty()) {
            let bytes = |tally: &Tally| tally.usage.live_bytes + BLOCK as u64;
            let mut room = match goal {
                Goal::Space => self.make_room(bytes(&set[0])).await?,
                Goal::Index | Goal::Regroup => self.free_bytes()? / 2 / self.options.stores_on_disk as u64,
            };
            set.retain(|tally| room.checked_sub(bytes(tally)).map(|left| room = left).is_some());
            let plan = self.plan(set.iter().map(|tally| tally.extent).collect()).await;
            let is_worth_it = match goal {
                Goal::Space => true,
                Goal::Index => {
                    3 * (plan.runs + set.len() as u64) <= 2 * set.iter().map(|tally| tally.runs).sum::<u64>()
                }
                Goal::Regroup => REGROUP_GAIN_MIN * plan.pieces <= set.iter().map(Tally::pieces).sum(),
            };
            if is_worth_it && plan.runs > 0 {
                return Ok(Ok(plan));
            }
        }
        Ok(Err(if has_young { Look::Later } else { Look::Nothing }))
    }

    async fn survey(&self) -> Vec<Tally> {
        let (mut tallies, now_ms) =
            (FxHashMap::<ExtentId, (Tally, Option<ReplicaId>)>::default(), runtime::wall_clock_ms());
        // An extent that is sealed meanwhile would be counted in part.
        let current = self.state.borrow().current.id;
        for replica in self.replica_ids() {
            runtime::pace().await;
            let state = self.state.borrow();
            let Some(index) = state.replicas.get(&replica).filter(|index| !index.runs.is_empty()) else { continue };
            let lifetime = self.cleaner.lifetime(index.key);
            let (outlook, mut merger) = (Outlook::new(lifetime, index, now_ms), Merger::default());
            let runs = index.runs.iter().take_while(|run| run.summary.extent < current);
            let mut runs = runs.map(|run| (run, merger.joins(&lifetime, &run.summary))).peekable();
            while let Some((Run { summary, lease }, joins)) = runs.next() {
                let (tally, last) = tallies.entry(lease.id).or_insert_with(|| {
                    let [replicas, runs, batches, joinable, lasting_bytes] = [0; 5];
                    let (extent, usage, written_ms) = (lease.id, lease.usage(), i64::MIN);
                    (
                        Tally {
                            extent,
                            usage,
                            first_replica: replica,
                            replicas,
                            runs,
                            batches,
                            joinable,
                            lasting_bytes,
                            written_ms,
                            has_damage: false,
                        },
                        None,
                    )
                });
                tally.replicas += u64::from(last.replace(replica) != Some(replica));
                tally.runs += 1;
                tally.batches += summary.batch_count() as u64;
                tally.joinable += u64::from(joins || runs.peek().is_some_and(|(_, joins)| *joins));
                if outlook.remaining_ms(summary) > LASTING_MS {
                    tally.lasting_bytes += u64::from(summary.stored_bytes());
                }
                tally.written_ms = tally.written_ms.max(summary.written_ms);
                tally.has_damage |= self.has_damage(replica, summary.base_offset..summary.end);
            }
        }
        tallies.into_values().map(|(tally, _)| tally).collect()
    }

    async fn plan(&self, extents: FxHashSet<ExtentId>) -> Plan {
        let (mut plan, now_ms) = (Plan { extents, replicas: Vec::new(), runs: 0, pieces: 0 }, runtime::wall_clock_ms());
        for replica in self.replica_ids() {
            runtime::pace().await;
            let sources = self.sources(replica, |run| plan.extents.contains(&run.summary.extent));
            let Some(newest) = sources.last() else { continue };
            let index = &self.state.borrow().replicas[&replica];
            let class = Outlook::new(self.cleaner.lifetime(index.key), index, now_ms).class(&newest.run.summary);
            plan.replicas.push((class, replica, sources.iter().map(Source::bytes).sum()));
            plan.runs += sources.iter().filter(|source| !source.joins).count() as u64;
            plan.pieces += sources.iter().filter(|source| !source.follows).count() as u64;
        }
        plan.replicas.sort_unstable();
        plan
    }

    /// Those of a replica's sealed runs that are `wanted`.
    pub(super) fn sources(&self, replica: ReplicaId, mut wanted: impl FnMut(&Run) -> bool) -> Vec<Source> {
        let state = self.state.borrow();
        let Some(index) = state.replicas.get(&replica) else { return Vec::new() };
        let (mut sources, mut merger, mut lifetime) = (Vec::new(), None::<Merger>, None);
        for run in state.sealed_runs(index) {
            if !wanted(run) {
                merger = None;
                continue;
            }
            let (follows, lifetime) =
                (merger.is_some(), lifetime.get_or_insert_with(|| self.cleaner.lifetime(index.key)));
            let joins = merger.get_or_insert_default().joins(lifetime, &run.summary);
            let (cuts, log_start) = (index.cuts, index.log_start);
            sources.push(Source { replica, cuts, log_start, run: run.clone(), follows, joins });
        }
        sources
    }
}
