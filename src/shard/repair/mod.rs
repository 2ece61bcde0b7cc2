//! Mends the damage that a store has noted, with good copies from the other replicas. `docs/damage.md` has the rules.
//! - A round first judges each flaw, and only then takes the cleaner's turn, for those that can be mended.
//! - A replica has one run rewritten in a round. All the runs of a round share a pass.

mod copies;
mod mend;
mod notices;
mod peers;
mod serve;
mod sweep;

use super::{PartitionError, Shard, partition::Partition};
use crate::{
    store::{Finding, Flaw, FlawKind, Prognosis, ReplicaId, Spot, Store},
    types::{Offset, PartitionKey},
};
use mend::Job;
use peers::Peers;
use std::{
    collections::BTreeMap,
    ops::{ControlFlow, Range},
    rc::Rc,
};
use sweep::Sweep;

const ROUND_REPLICAS_MAX: usize = 256;

type Sweeps = BTreeMap<ReplicaId, Sweep>;

/// A damaged replica.
#[derive(Clone, Copy)]
struct Patient<'a> {
    shard: &'a Shard,
    store: &'a Store,
    stored: (usize, ReplicaId),
    key: PartitionKey,
}

impl Shard {
    pub(super) async fn keep_repairing(self: Rc<Self>, store: usize) {
        let (owned, mut sweeps) = (&self.stores[store], Sweeps::new());
        loop {
            let due = owned.store.due_for_repair(ROUND_REPLICAS_MAX).await;
            owned.while_online(Box::pin(self.repair(store, &due, &mut sweeps))).await;
            sweeps.retain(|replica, _| !owned.store.damage_of(*replica).is_empty());
            due.into_iter().for_each(|replica| owned.store.postpone_repair(replica));
        }
    }

    /// What a reader of a damaged offset is told. Clients retry in silence unless it is `Damaged`.
    pub(super) fn damage_error(&self, key: PartitionKey, offset: Offset) -> PartitionError {
        let stored = self.partitions.borrow().get(&key).and_then(|partition| partition.stored);
        match stored.and_then(|(store, replica)| self.stores[store].store.prognosis(replica, offset..offset + 1)) {
            Some(Prognosis::Lost) => PartitionError::Damaged,
            Some(Prognosis::Unchecked | Prognosis::Awaited | Prognosis::Blocking | Prognosis::Outpaced) | None => {
                PartitionError::Unreadable
            }
        }
    }

    async fn repair(&self, number: usize, due: &[ReplicaId], sweeps: &mut Sweeps) {
        let (store, mut peers) = (&*self.stores[number].store, Peers::new(self));
        let mut jobs = Vec::new();
        for &replica in due {
            let Some(key) = store.key_of(replica) else {
                store.forget_damage(replica, Offset(i64::MIN)..Offset(i64::MAX));
                continue;
            };
            let patient = Patient { shard: self, store, stored: (number, replica), key };
            jobs.extend(patient.diagnose(sweeps.get(&replica).copied(), &mut peers).await);
        }
        if !jobs.is_empty() {
            mend::mend(store, jobs, sweeps, &mut peers).await;
        }
    }
}

impl<'a> Patient<'a> {
    fn id(&self) -> ReplicaId {
        self.stored.1
    }

    /// `None` for a copy that is not the partition's, or not yet.
    fn with<T>(&self, ask: impl FnOnce(&mut Partition) -> T) -> Option<T> {
        let mut partitions = self.shard.partitions.borrow_mut();
        partitions.get_mut(&self.key).filter(|partition| partition.stored == Some(self.stored)).map(ask)
    }

    /// Replaces the replica's notes by what the disk shows, up to the first run that can be mended. With none, it sweeps
    /// up to the last damage that calls for that.
    async fn diagnose(self, sweep: Option<Sweep>, peers: &mut Peers<'_>) -> Option<Job<'a>> {
        let (store, id) = (self.store, self.id());
        let is_sealed = |run: &Range<Offset>| store.sealed_end(id) >= run.end || store.seal();
        for Spot { mut offsets, .. } in store.damage_of(id) {
            while !offsets.is_empty() {
                self.with(|_| ())?;
                let run = store.run_after(id, offsets.start).unwrap_or(offsets.end..offsets.end);
                let part = offsets.start..run.end.min(offsets.end);
                offsets.start = part.end;
                let mendable = self.judge(part, peers).await?;
                self.with(|_| ())?;
                if !mendable.is_empty() && is_sealed(&run) {
                    return Some(Job::new(self, run, &mendable, None));
                }
            }
        }
        let outpaced = store.damage_of(id).into_iter().rfind(|spot| spot.prognosis == Prognosis::Outpaced)?;
        let (run, sweep) = self.plan_sweep(outpaced.offsets.end, sweep)?;
        is_sealed(&run).then(|| Job::new(self, run, &[], Some(sweep)))
    }

    /// Gives each flaw in `part` of one run its prognosis, and returns those that can be mended now.
    async fn judge(&self, part: Range<Offset>, peers: &mut Peers<'_>) -> Option<Vec<Flaw>> {
        let (store, id, mut flaws) = (self.store, self.id(), Vec::new());
        let keep_flaws = |finding: Finding<'_>| {
            if let Finding::Flawed(flaw) = finding {
                flaws.push(flaw);
            }
            ControlFlow::Continue(())
        };
        store.check_range(id, part.clone(), keep_flaws).await.ok().filter(|is_valid| *is_valid)?;
        let (mut verdicts, mut mendable) = (Vec::new(), Vec::new());
        for flaw in flaws {
            let known = store.prognosis(id, flaw.offsets.clone());
            let (prognosis, is_mendable) = match flaw.kind {
                FlawKind::RebuiltList => (Prognosis::Awaited, true),
                FlawKind::Batch(_) | FlawKind::LostList => match self.fetch(&flaw, None, peers).await {
                    Ok(_) => (Prognosis::Awaited, true),
                    // A replica that goes down gives no new hope.
                    Err(Prognosis::Awaited) => {
                        (known.filter(|it| *it >= Prognosis::Outpaced).unwrap_or(Prognosis::Awaited), false)
                    }
                    Err(prognosis) => (prognosis, false),
                },
            };
            mendable.extend(is_mendable.then(|| flaw.clone()));
            verdicts.push((flaw, prognosis, known < Some(prognosis)));
        }
        self.announce(verdicts.iter().filter(|(.., is_news)| *is_news).map(|(flaw, prognosis, _)| (flaw, *prognosis)));
        if verdicts.iter().any(|(_, prognosis, _)| matches!(prognosis, Prognosis::Blocking | Prognosis::Outpaced)) {
            self.shard.resign(self.key);
        }
        store.forget_damage(id, part.clone());
        for (Flaw { offsets, kind, .. }, prognosis, _) in verdicts {
            // The run's other notes are about its batches, and keep their prognosis.
            let offsets = if kind == FlawKind::RebuiltList { part.clone() } else { offsets };
            store.confirm_damage(id, Spot { offsets, prognosis });
        }
        Some(mendable)
    }
}
