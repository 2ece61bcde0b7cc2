//! Where a store has found damage, and when each damaged replica is next due for repair. Kept in memory only.
//! - A note is a hint. It may cover sound batches, or outlive its damage, so the repairer checks the disk first.
//! - Past `SPOTS_MAX`, a replica's notes merge. That leaves at most one for each further replica.

use super::{Store, format::ReplicaId};
use crate::{
    runtime::{self, Instant, sync::Signal},
    types::Offset,
};
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

const SPOTS_MAX: usize = 4096;
const PAUSE_MIN: Duration = Duration::from_millis(250);
/// Consumers are waiting for a copy.
const PAUSE_MAX: Duration = Duration::from_secs(8);
const LOST_PAUSE_MAX: Duration = Duration::from_secs(300);

/// Offsets that may hold damage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    pub offsets: Range<Offset>,
    pub prognosis: Prognosis,
}

/// What the repairer has made of a spot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prognosis {
    Unchecked,
    /// A good copy may exist.
    Awaited,
    /// It is not committed, and it keeps followers from catching up.
    Blocking,
    /// Another replica has the offsets, but so compacted that taking them alone could bring a deleted key back.
    Outpaced,
    /// No replica has a good copy.
    Lost,
}

#[derive(Default)]
pub(super) struct Damage {
    notes: RefCell<Notes>,
    noted: Signal,
}

#[derive(Default)]
struct Notes {
    replicas: BTreeMap<ReplicaId, Harm>,
    /// Lacks the replicas that the repairer is working on, unless they have news.
    agenda: BTreeSet<(Instant, ReplicaId)>,
    spot_count: usize,
}

#[derive(Default)]
struct Harm {
    /// In order, and apart.
    spots: Vec<Spot>,
    due_at: Option<Instant>,
    pause: Duration,
}

impl Store {
    pub(super) fn damaged_spots(&self) -> usize {
        self.damage.notes.borrow().spot_count
    }

    /// For whoever finds a bad batch or list. The repairer logs it. A repeat changes nothing.
    pub fn note_damage(&self, replica: ReplicaId, offsets: Range<Offset>) {
        let notes = &mut *self.damage.notes.borrow_mut();
        let news = notes.unnoted(replica, offsets);
        if news.is_empty() {
            return;
        }
        news.into_iter().for_each(|offsets| notes.add(replica, Spot { offsets, prognosis: Prognosis::Unchecked }));
        notes.schedule(replica, runtime::now());
        self.damage.noted.raise();
    }

    pub fn has_damage(&self, replica: ReplicaId, offsets: Range<Offset>) -> bool {
        self.damage.notes.borrow().overlapping(replica, &offsets).next().is_some()
    }

    /// The worst that is known of these offsets.
    pub fn prognosis(&self, replica: ReplicaId, offsets: Range<Offset>) -> Option<Prognosis> {
        self.damage.notes.borrow().overlapping(replica, &offsets).map(|spot| spot.prognosis).max()
    }

    pub fn forget_damage(&self, replica: ReplicaId, offsets: Range<Offset>) {
        if self.has_damage(replica, offsets.clone()) {
            self.damage.notes.borrow_mut().remove(replica, &offsets);
        }
    }

    /// Records what the repairer has found at a noted place. Unlike a note, it does not make the replica due.
    pub fn confirm_damage(&self, replica: ReplicaId, spot: Spot) {
        let notes = &mut *self.damage.notes.borrow_mut();
        notes.remove(replica, &spot.offsets);
        notes.add(replica, spot);
    }

    pub fn damage_of(&self, replica: ReplicaId) -> Vec<Spot> {
        self.damage.notes.borrow().replicas.get(&replica).map(|harm| harm.spots.clone()).unwrap_or_default()
    }

    /// Waits for replicas that are due for repair. The caller hands each back with `postpone_repair`.
    pub async fn due_for_repair(&self, count_max: usize) -> Vec<ReplicaId> {
        loop {
            let first = self.damage.notes.borrow().agenda.first().map(|(due_at, _)| *due_at);
            match first {
                None => self.damage.noted.raised().await,
                Some(due_at) if due_at <= runtime::now() => return self.damage.notes.borrow_mut().take_due(count_max),
                Some(due_at) => drop(runtime::timeout_at(due_at, self.damage.noted.raised()).await),
            }
        }
    }

    /// For a replica whose repair has made progress.
    pub fn hasten_repair(&self, replica: ReplicaId) {
        let notes = &mut *self.damage.notes.borrow_mut();
        notes.replicas.get_mut(&replica).into_iter().for_each(|harm| harm.pause = Duration::ZERO);
    }

    /// Makes a replica due again after a growing pause, if it still has damage.
    pub fn postpone_repair(&self, replica: ReplicaId) {
        let notes = &mut *self.damage.notes.borrow_mut();
        let Some(harm) = notes.replicas.get_mut(&replica).filter(|harm| harm.due_at.is_none()) else { return };
        if harm.spots.is_empty() {
            notes.replicas.remove(&replica);
            return;
        }
        let is_lost = harm.spots.iter().all(|spot| spot.prognosis == Prognosis::Lost);
        let pause_max = if is_lost { LOST_PAUSE_MAX } else { PAUSE_MAX };
        harm.pause = (harm.pause * 2).clamp(PAUSE_MIN, pause_max);
        let due_at = runtime::now() + harm.pause;
        notes.schedule(replica, due_at);
    }
}

impl Notes {
    fn overlapping<'a>(&'a self, replica: ReplicaId, offsets: &'a Range<Offset>) -> impl Iterator<Item = &'a Spot> {
        self.replicas.get(&replica).into_iter().flat_map(|harm| &harm.spots[harm.overlapping(offsets)])
    }

    /// The parts of `offsets` that lie in no spot.
    fn unnoted(&self, replica: ReplicaId, offsets: Range<Offset>) -> Vec<Range<Offset>> {
        let (mut parts, mut from) = (Vec::new(), offsets.start);
        for spot in self.overlapping(replica, &offsets) {
            parts.push(from..spot.offsets.start);
            from = spot.offsets.end;
        }
        parts.push(from..offsets.end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Merged spots keep the worst prognosis, so that no loss is announced twice.
    fn add(&mut self, replica: ReplicaId, mut spot: Spot) {
        let harm = self.replicas.entry(replica).or_default();
        let mut merged = harm.overlapping(&spot.offsets);
        if merged.is_empty() && self.spot_count >= SPOTS_MAX && !harm.spots.is_empty() {
            let neighbour = merged.start.saturating_sub(1);
            merged = neighbour..neighbour + 1;
        }
        for Spot { offsets, prognosis } in harm.spots.drain(merged.clone()) {
            spot.offsets = spot.offsets.start.min(offsets.start)..spot.offsets.end.max(offsets.end);
            spot.prognosis = spot.prognosis.max(prognosis);
        }
        harm.spots.insert(merged.start, spot);
        self.spot_count = self.spot_count + 1 - merged.len();
    }

    fn remove(&mut self, replica: ReplicaId, gone: &Range<Offset>) {
        let Some(harm) = self.replicas.get_mut(&replica) else { return };
        let touched = harm.overlapping(gone);
        let rests = |Spot { offsets, prognosis }: &Spot| {
            [offsets.start..gone.start, gone.end..offsets.end].map(|offsets| Spot { offsets, prognosis: *prognosis })
        };
        let rests = harm.spots[touched.clone()].iter().flat_map(rests).filter(|rest| !rest.offsets.is_empty());
        let rests: Vec<_> = rests.collect();
        self.spot_count = self.spot_count + rests.len() - touched.len();
        harm.spots.splice(touched, rests);
    }

    fn schedule(&mut self, replica: ReplicaId, due_at: Instant) {
        if let Some(before) = self.replicas.entry(replica).or_default().due_at.replace(due_at) {
            self.agenda.remove(&(before, replica));
        }
        self.agenda.insert((due_at, replica));
    }

    fn take_due(&mut self, count_max: usize) -> Vec<ReplicaId> {
        let now = runtime::now();
        let due: Vec<_> = self.agenda.iter().copied().take_while(|(at, _)| *at <= now).take(count_max).collect();
        for (due_at, replica) in &due {
            self.agenda.remove(&(*due_at, *replica));
            self.replicas.get_mut(replica).into_iter().for_each(|harm| harm.due_at = None);
        }
        due.into_iter().map(|(_, replica)| replica).collect()
    }
}

impl Harm {
    /// The indexes of the spots that share an offset with `offsets`, or where such a spot would go.
    fn overlapping(&self, offsets: &Range<Offset>) -> Range<usize> {
        let first = self.spots.partition_point(|spot| spot.offsets.end <= offsets.start);
        first..first + self.spots[first..].partition_point(|spot| spot.offsets.start < offsets.end)
    }
}
