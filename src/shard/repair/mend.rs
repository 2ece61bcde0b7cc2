//! Rewrites damaged runs with good copies in place of what is damaged. What fails is still noted, and so is tried again.

use super::{
    Patient, Sweeps,
    copies::Copy,
    peers::Peers,
    sweep::{Swath, Sweep},
};
use crate::{
    runtime,
    store::{Finding, Flaw, FlawKind, Prognosis, Revision, Spot, Store, Stored},
    types::Offset,
};
use bytes::Bytes;
use std::{
    ops::{ControlFlow, Range},
    time::Duration,
};

/// A pass holds the cleaner's turn, so it begins no run after this long.
const PASS_TIME_MAX: Duration = Duration::from_secs(5);

/// One run to rewrite.
pub(super) struct Job<'a> {
    patient: Patient<'a>,
    run: Range<Offset>,
    mended: Vec<Range<Offset>>,
    /// The damage that the new run has too.
    carried: Vec<Spot>,
    /// The end of the tombstones that the new run may lack.
    purged: Offset,
    sweep: Option<Sweep>,
    swath: Option<Swath>,
}

pub(super) async fn mend(store: &Store, jobs: Vec<Job<'_>>, sweeps: &mut Sweeps, peers: &mut Peers<'_>) {
    let (mut pass, mut rewritten) = (store.begin_pass().await, Vec::<Job<'_>>::new());
    let began = runtime::now();
    for mut job in jobs {
        let (replica, run) = (job.patient.id(), job.run.clone());
        if let Some(sweep) = job.sweep {
            let sweep = sweeps.entry(replica).insert_entry(sweep).into_mut();
            let Some((swath, purged)) = job.patient.fetch_swath(&run, sweep, peers).await else { continue };
            (job.swath, job.purged) = (Some(swath), purged);
        }
        match pass.rewrite(replica, run.clone(), async |found: Stored<'_>| job.revise(found, peers).await).await {
            Ok(reached) => rewritten.extend((reached >= run.end).then_some(job)),
            Err(error) => return tracing::debug!("Cannot mend {}: {error}", job.patient.name()),
        }
        if pass.is_full() || began.elapsed() > PASS_TIME_MAX {
            break;
        }
    }
    let tell_copiers = |_: &[_]| {
        rewritten.iter().filter(|job| job.purged > Offset(0)).for_each(|job| job.patient.has_purged(job.purged));
    };
    let Ok(skipped) = pass.install_with(tell_copiers).await else { return };
    rewritten.retain(|job| !skipped.contains(&job.patient.id()));
    for Job { patient, mended, carried, swath, .. } in rewritten {
        if let Some((swath, sweep)) = swath.zip(sweeps.get_mut(&patient.id())) {
            sweep.pass(&swath);
            store.hasten_repair(patient.id());
        }
        carried.into_iter().for_each(|spot| store.confirm_damage(patient.id(), spot));
        for offsets in mended {
            patient.announce_mended(&offsets);
            store.hasten_repair(patient.id());
        }
    }
}

impl<'a> Job<'a> {
    pub fn new(patient: Patient<'a>, run: Range<Offset>, flaws: &[Flaw], sweep: Option<Sweep>) -> Self {
        // Any rewrite mends a list.
        let lists = flaws.iter().filter(|flaw| flaw.kind == FlawKind::RebuiltList);
        let mended = lists.map(|flaw| flaw.offsets.clone()).collect();
        Self { patient, run, mended, carried: Vec::new(), purged: Offset(0), sweep, swath: None }
    }

    async fn revise(&mut self, found: Stored<'_>, peers: &mut Peers<'_>) -> Revision {
        let (offsets, is_damaged) = match found {
            Stored::Batch(header, _) => (header.base_offset..header.end(), false),
            Stored::Damaged(offsets) => (offsets, true),
        };
        if let Some(swath) =
            self.swath.as_mut().filter(|swath| swath.offsets.start < offsets.end && offsets.start < swath.offsets.end)
        {
            // The run's list has been lost since, so the copy covers only a part of what it would replace.
            if offsets.start < swath.offsets.start || swath.offsets.end < offsets.end {
                return Revision::Stop;
            }
            let batches = swath.take(&offsets);
            if is_damaged {
                self.note_mended(&offsets);
            }
            return Revision::Replace(batches);
        }
        if !is_damaged {
            return Revision::Keep;
        }
        if let Some(batches) = self.replacement(&offsets, peers).await {
            return Revision::Replace(batches);
        }
        let prognosis = self.patient.store.prognosis(self.patient.id(), offsets.clone());
        self.carried.push(Spot { offsets, prognosis: prognosis.unwrap_or(Prognosis::Unchecked) });
        Revision::Carry
    }

    /// The disk is read again first, since one bad sector fails the pass's read of the sound batches around it.
    async fn replacement(&mut self, offsets: &Range<Offset>, peers: &mut Peers<'_>) -> Option<Bytes> {
        let (patient, mut sound, mut flawed) = (self.patient, Vec::new(), None);
        let take = |finding: Finding<'_>| {
            match finding {
                Finding::Sound(_, bytes) => sound.extend_from_slice(bytes),
                Finding::Flawed(flaw) if flaw.kind == FlawKind::RebuiltList => {}
                Finding::Flawed(flaw) => flawed = Some(flaw),
            }
            ControlFlow::Continue(())
        };
        patient.store.check_range(patient.id(), offsets.clone(), take).await.ok().filter(|is_valid| *is_valid)?;
        // The log may have been truncated and written again since the pass chose its runs.
        let Some(flaw) = flawed else { return Some(sound.into()).filter(|sound: &Bytes| fits(sound, offsets)) };
        let batches =
            match patient.fetch(Some(&flaw).filter(|flaw| flaw.offsets == *offsets)?, None, peers).await.ok()? {
                Copy::Exact(batch) => batch,
                Copy::Equivalent(batches, compaction) => {
                    self.purged = self.purged.max(patient.admit(offsets, compaction, None)?);
                    batches
                }
            };
        self.note_mended(offsets);
        Some(batches)
    }

    fn note_mended(&mut self, offsets: &Range<Offset>) {
        match self.mended.last_mut().filter(|last| last.end == offsets.start) {
            Some(last) => last.end = offsets.end,
            None => self.mended.push(offsets.clone()),
        }
    }
}

fn fits(batches: &[u8], offsets: &Range<Offset>) -> bool {
    let mut headers = crate::batch::split(batches).map(|(header, _)| header);
    !batches.is_empty() && headers.all(|header| offsets.start <= header.base_offset && header.end() <= offsets.end)
}
