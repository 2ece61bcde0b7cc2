//! Carries out a round's orders in the store's passes. Small partitions share one, and a large one takes several.

use super::{
    Compactor,
    job::{self, Job, JobError, Order},
};
use crate::{
    runtime::{self, Instant, millis},
    shard::partition::Partition,
    store::{Pass, ReplicaId},
    types::{Offset, PartitionKey},
};
use std::{collections::VecDeque, time::Duration};

/// A pass holds the cleaner's turn. So it ends after this long, and before the keys of more than this are read.
const PASS_TIME_MAX: Duration = Duration::from_secs(5);
const SHARING_BYTES_MAX: u64 = 16 << 20;
/// After a failure a partition rests this long, or this many times as long as it took to get there.
const REST_MIN: Duration = Duration::from_secs(60);
const REST_PER_ATTEMPT: u32 = 20;

struct Shared<'a> {
    pass: Pass<'a>,
    began: Instant,
    parts: Vec<Part>,
}

/// What a pass holds of one job.
struct Part {
    job: Job,
    holes_end: Offset,
    purged: Offset,
    /// How far the log is clean, and its tombstones' horizon, if this is the job's last part.
    outcome: Option<(Offset, Option<i64>)>,
}

impl<'a> Compactor<'a> {
    pub(super) async fn carry_out(&mut self, orders: Vec<Order>) {
        let (mut orders, mut shared) = (VecDeque::from(orders), None::<Shared<'a>>);
        while !orders.is_empty() || shared.is_some() {
            let ends_pass = |shared: &mut Shared<'_>| {
                let is_joined = orders.front().is_some_and(|next| next.bytes <= SHARING_BYTES_MAX);
                !is_joined || shared.pass.is_full() || shared.began.elapsed() > PASS_TIME_MAX
            };
            if let Some(shared) = shared.take_if(ends_pass) {
                self.install(shared, &mut orders).await;
            } else if let Some(order) = orders.pop_front() {
                let began = runtime::now();
                if let Err(error) = self.compact(order, &mut shared, &mut orders).await {
                    self.give_up(order.key, &error, began);
                }
            }
        }
    }

    /// Leaves its last part in `shared`.
    async fn compact(
        &mut self,
        order: Order,
        shared: &mut Option<Shared<'a>>,
        orders: &mut VecDeque<Order>,
    ) -> Result<(), JobError> {
        let job = self.begin(order)?;
        let mut filter = self.read_keys(&job).await?;
        let (store, mut from) = (self.store, job.log_start);
        loop {
            let current = match shared {
                Some(current) => current,
                None => {
                    shared.insert(Shared { pass: store.begin_pass().await, began: runtime::now(), parts: Vec::new() })
                }
            };
            let (reached, failure) = self.rewrite(&mut current.pass, &job, from..filter.end(), &mut filter).await?;
            let outcome = (reached >= filter.end()).then(|| (filter.cleaned(), filter.horizon_ms()));
            let is_stuck = reached <= from && current.parts.is_empty();
            current.parts.push(Part { job, holes_end: filter.end(), purged: filter.purged(), outcome });
            match failure {
                Some(failure) => return Err(failure),
                None if outcome.is_some() => return Ok(()),
                None if is_stuck => return Err(JobError::Stuck(from)),
                None => {}
            }
            if !self.install(shared.take().expect("set above"), orders).await.contains(&job.id) {
                return Ok(());
            }
            from = reached;
        }
    }

    /// Returns the replicas whose parts are in place. Those that had more keys than fit get a new order.
    async fn install(
        &mut self,
        Shared { pass, began, parts }: Shared<'a>,
        orders: &mut VecDeque<Order>,
    ) -> Vec<ReplicaId> {
        if parts.is_empty() {
            return Vec::new();
        }
        for Part { job, holes_end, purged, .. } in &parts {
            self.with_partition(job, |partition| {
                partition.replica.history.compaction.will_remove(*holes_end, *purged);
                partition.leader().into_iter().for_each(|leader| leader.will_purge(*purged));
                self.shard.commit(job.order.key, partition, None);
            });
            runtime::pace().await;
        }
        let mut installed = Vec::new();
        let note = |skipped: &[ReplicaId]| {
            for Part { job, outcome, .. } in parts.iter().filter(|part| !skipped.contains(&part.job.id)) {
                installed.push(job.id);
                self.with_partition(job, |partition| {
                    // A copy that is being made may have records that this pass has removed.
                    if let Some((cleaned, horizon_ms)) = outcome.filter(|_| job::may_compact(partition)) {
                        partition.replica.history.compaction.has_cleaned(cleaned, horizon_ms);
                        orders.extend((cleaned < job.order.end).then_some(job.order));
                    }
                });
            }
        };
        let failure = pass.install_with(note).await.err().map(JobError::from);
        for Part { job, .. } in &parts {
            match &failure {
                Some(error) => self.give_up(job.order.key, error, began),
                None => self.agenda.add(job.order.key),
            }
        }
        installed
    }

    fn with_partition(&self, job: &Job, change: impl FnOnce(&mut Partition)) {
        if let Some(partition) = self.shard.partitions.borrow_mut().get_mut(&job.order.key)
            && job.fits(self.index, partition)
        {
            change(partition);
        }
    }

    fn give_up(&mut self, key: PartitionKey, error: &JobError, began: Instant) {
        if matches!(error, JobError::Overtaken) {
            return self.agenda.add(key);
        }
        if self.warnings.allows() {
            tracing::warn!("Cannot compact {}, and will try again later: {error}", self.shard.name_of(key));
        }
        let now_ms = runtime::wall_clock_ms();
        self.schedule.rest(key, now_ms + millis(REST_MIN.max(began.elapsed() * REST_PER_ATTEMPT)), now_ms);
    }
}
