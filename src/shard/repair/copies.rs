//! Which of the other replicas' bytes may stand in for damaged ones.
//! - A batch with the CRC, epoch and offsets that the list records is the very batch, whoever has it.
//! - Anything else must be committed on both sides, and end in the same epoch: the two logs are then the same up to
//!   there, but for compaction. That must not bring back a key that either side has deleted.

use super::{Patient, peers::Peers};
use crate::{
    batch,
    peer::repair::{Compaction, Extract},
    replica::{Compacted, Replica},
    shard::partition::{Partition, Role},
    store::{Flaw, FlawKind, Prognosis},
    types::{BrokerId, Offset},
};
use bytes::Bytes;
use std::ops::Range;

/// The copy of a run whose list is lost is held whole. It outgrows an extent only if this replica has compacted more.
const COPY_EXTENTS_MAX: usize = 2;

pub(super) enum Copy {
    Exact(Bytes),
    /// The same offsets of the same log, perhaps compacted otherwise.
    Equivalent(Bytes, Compaction),
}

/// What one replica's answer is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Worth {
    Exact,
    Equivalent,
    /// It may be of use later.
    NotYet,
    /// Its log has yet to get there.
    Behind,
    /// It is sound, but could bring a deleted key back.
    Unsafe,
    Nothing,
}

impl Patient<'_> {
    /// A good copy, or what is to be expected without one. `goal` is that of the sweep which it is for.
    pub(super) async fn fetch(
        &self,
        flaw: &Flaw,
        goal: Option<Offset>,
        peers: &mut Peers<'_>,
    ) -> Result<Copy, Prognosis> {
        let marks =
            |partition: &mut Partition| (partition.replica.log_start(), partition.replica.history.compaction.purged());
        let (log_start, purged) = self.with(marks).ok_or(Prognosis::Awaited)?;
        let cleaned = goal.map_or(Offset(0), |goal| goal.max(purged));
        let (mut rest, mut copy) = (flaw.offsets.start.max(log_start)..flaw.offsets.end, Vec::new());
        let mut compaction = None::<Compaction>;
        // Each part may come from another replica, since each may have damage of its own.
        while !rest.is_empty() {
            if copy.len() > COPY_EXTENTS_MAX * self.shard.settings.extent_bytes as usize {
                return Err(Prognosis::Lost);
            }
            let first = if copy.is_empty() { flaw.offsets.start } else { rest.start };
            let (mut worths, mut part) = (Vec::new(), None);
            for peer in self.others() {
                let answer = peers.ask(peer, self.key, rest.clone(), cleaned).await;
                let weigh = |(extract, batches): &(Extract, Bytes)| {
                    self.with(|partition| weigh(&partition.replica, flaw, goal, first, rest.start, extract, batches))
                };
                let worth = answer.as_ref().and_then(weigh).unwrap_or(Worth::NotYet);
                match (worth, answer) {
                    (Worth::Exact, Some((_, batch))) => return Ok(Copy::Exact(batch)),
                    (Worth::Equivalent, answer) => part = answer,
                    _ => worths.push(worth),
                }
                if part.is_some() && flaw.kind == FlawKind::LostList {
                    break;
                }
            }
            let prognosis = || self.with(|partition| prognosis(partition, flaw, &worths)).unwrap_or(Prognosis::Awaited);
            let (extract, batches) = part.ok_or_else(prognosis)?;
            copy.extend_from_slice(&batches);
            rest.start = extract.end;
            let all = extract.compaction.or(compaction.unwrap_or(extract.compaction));
            // An earlier part may have a value whose tombstone this one lacks.
            if compaction.replace(all).is_some() && !has_no_orphan(all.cleaned, &flaw.offsets, all) {
                return Err(Prognosis::Outpaced);
            }
        }
        Ok(Copy::Equivalent(copy.into(), compaction.ok_or(Prognosis::Awaited)?))
    }

    /// Tells compaction of an equivalent copy that is about to be installed, and gives the end of the tombstones that it
    /// may lack. `None` if it may no longer be installed.
    pub(super) fn admit(&self, offsets: &Range<Offset>, theirs: Compaction, goal: Option<Offset>) -> Option<Offset> {
        let admit = |partition: &mut Partition| {
            let own = &mut partition.replica.history.compaction;
            let is_safe =
                keeps_keys_deleted(own, offsets, theirs, goal) && own.reopen(theirs.cleaned.max(offsets.start));
            is_safe.then(|| {
                let purged = if theirs.purged > offsets.start { theirs.purged.min(offsets.end) } else { Offset(0) };
                own.will_remove(theirs.holes_end, purged);
                purged
            })
        };
        self.with(admit)?
    }

    /// Tombstones below `purged` have just gone, perhaps in one step with their values. So whoever is copying this
    /// replica, and may have such a value already, begins again.
    pub(super) fn has_purged(&self, purged: Offset) {
        self.with(|partition| {
            self.shard.note_cut(self.key, Offset(0));
            partition.leader().into_iter().for_each(|leader| leader.will_purge(purged));
            self.shard.commit(self.key, partition, None);
        });
    }

    /// The partition's other replicas, those in sync first.
    fn others(&self) -> Vec<BrokerId> {
        let image = self.shard.image();
        let Some(state) = image.partition(self.key) else { return Vec::new() };
        let mut others = Vec::from_iter(state.replicas.iter().copied().filter(|id| *id != self.shard.settings.node_id));
        others.sort_by_key(|id| !state.in_sync.contains(id));
        others
    }
}

/// The answer is to a request that began at `from`. Its first batch may begin as early as `first`.
fn weigh(
    own: &Replica,
    flaw: &Flaw,
    goal: Option<Offset>,
    first: Offset,
    from: Offset,
    extract: &Extract,
    batches: &[u8],
) -> Worth {
    let epochs = &own.history.epochs;
    // The log may have been truncated and written again since the flaw was found.
    if let FlawKind::Batch(recorded) = flaw.kind
        && recorded.verify(batches).is_some()
    {
        return if epochs.epoch_before(recorded.end()) == Some(recorded.leader_epoch) {
            Worth::Exact
        } else {
            Worth::NotYet
        };
    }
    if extract.end <= from {
        return if extract.log_end <= from { Worth::Behind } else { Worth::Nothing };
    }
    let Some(last_end) = end_of_batches(own, first..extract.end, batches).filter(|_| extract.end <= flaw.offsets.end)
    else {
        return Worth::Nothing;
    };
    if extract.epoch != epochs.epoch_before(extract.end) {
        return Worth::Nothing;
    }
    if !keeps_keys_deleted(&own.history.compaction, &flaw.offsets, extract.compaction, goal) {
        return Worth::Unsafe;
    }
    // What the other side has compacted away, it did for later records, which this log must have too.
    let is_committed =
        extract.end <= extract.high_watermark && extract.end.max(extract.compaction.holes_end) <= own.high_watermark();
    // A log keeps its last batch, which says where it ends.
    let keeps_end = extract.end < own.log_end() || last_end == extract.end;
    if is_committed && keeps_end { Worth::Equivalent } else { Worth::NotYet }
}

/// Whether `offsets` can be taken from a log that is compacted as `theirs` says.
fn keeps_keys_deleted(own: &Compacted, offsets: &Range<Offset>, theirs: Compaction, goal: Option<Offset>) -> bool {
    // They have no value there whose tombstone we have dropped.
    let brings_no_value = own.purged() <= theirs.cleaned.max(offsets.start);
    brings_no_value && goal.map_or(has_no_orphan(own.cleaned(), offsets, theirs), |goal| goal <= theirs.cleaned)
}

/// Whether a log that is `cleaned` so far is free of the values whose tombstones they have dropped in `offsets`.
fn has_no_orphan(cleaned: Offset, offsets: &Range<Offset>, theirs: Compaction) -> bool {
    theirs.purged <= offsets.start || theirs.purged.min(offsets.end) <= cleaned
}

/// Where `batches` end, if they are sound, in order, within `offsets`, and of the epochs that this log has there.
fn end_of_batches(own: &Replica, mut offsets: Range<Offset>, mut batches: &[u8]) -> Option<Offset> {
    while !batches.is_empty() {
        let (header, bytes) = batch::split(batches).next()?;
        let fits = offsets.start <= header.base_offset && header.end() <= offsets.end;
        let is_ours = own.history.epochs.epoch_before(header.end()) == Some(header.leader_epoch);
        batch::verify(bytes).ok().filter(|_| fits && is_ours)?;
        (offsets.start, batches) = (header.end(), &batches[bytes.len()..]);
    }
    Some(offsets.start)
}

/// For a flaw of which no replica has given a copy.
fn prognosis(partition: &Partition, flaw: &Flaw, worths: &[Worth]) -> Prognosis {
    let is_committed = flaw.offsets.end <= partition.replica.high_watermark();
    // A replica that serves nobody may be about to drop these offsets.
    let serves = partition.marks_for(None, true).is_ok();
    if !is_committed && matches!(partition.role, Role::Leader(_)) && worths.contains(&Worth::Behind) {
        Prognosis::Blocking
    } else if is_committed && serves && worths.contains(&Worth::Unsafe) {
        Prognosis::Outpaced
    } else if is_committed && serves && !worths.contains(&Worth::NotYet) {
        Prognosis::Lost
    } else {
        Prognosis::Awaited
    }
}

#[cfg(test)]
mod tests;
