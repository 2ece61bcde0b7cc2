//! Rewrites damaged runs with good copies in place of what is damaged. What fails is still noted, and so is tried again.

use super::{Patient, copies::Copy, peers::Peers};
use crate::{
    store::{Finding, Flaw, FlawKind, Prognosis, Revision, Spot, Store, Stored},
    types::Offset,
};
use bytes::Bytes;
use std::ops::{ControlFlow, Range};

/// One run to rewrite.
pub(super) struct Job<'a> {
    patient: Patient<'a>,
    run: Range<Offset>,
    mended: Vec<Range<Offset>>,
    /// The damage that the new run has too.
    carried: Vec<Spot>,
}

pub(super) async fn mend(store: &Store, jobs: Vec<Job<'_>>, peers: &mut Peers<'_>) {
    let (mut pass, mut rewritten) = (store.begin_pass().await, Vec::new());
    for mut job in jobs {
        let (replica, run) = (job.patient.id(), job.run.clone());
        match pass.rewrite(replica, run.clone(), async |found: Stored<'_>| job.revise(found, peers).await).await {
            Ok(reached) => rewritten.extend((reached >= run.end).then_some(job)),
            Err(error) => return tracing::debug!("Cannot mend {}: {error}", job.patient.name()),
        }
        if pass.is_full() {
            break;
        }
    }
    let Ok(skipped) = pass.install().await else { return };
    for Job { patient, mended, carried, .. } in rewritten.into_iter().filter(|job| !skipped.contains(&job.patient.id()))
    {
        carried.into_iter().for_each(|spot| store.confirm_damage(patient.id(), spot));
        for offsets in mended {
            patient.announce_mended(&offsets);
            store.hasten_repair(patient.id());
        }
    }
}

impl<'a> Job<'a> {
    pub fn new(patient: Patient<'a>, run: Range<Offset>, flaws: &[Flaw]) -> Self {
        // Any rewrite mends a list.
        let lists = flaws.iter().filter(|flaw| flaw.kind == FlawKind::RebuiltList);
        Self { patient, run, mended: lists.map(|flaw| flaw.offsets.clone()).collect(), carried: Vec::new() }
    }

    async fn revise(&mut self, found: Stored<'_>, peers: &mut Peers<'_>) -> Revision {
        let Stored::Damaged(offsets) = found else { return Revision::Keep };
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
        let batches = match patient.fetch(Some(&flaw).filter(|flaw| flaw.offsets == *offsets)?, peers).await.ok()? {
            Copy::Exact(batch) => batch,
            Copy::Equivalent(batches, compaction) => patient.admit(offsets, compaction).then_some(batches)?,
        };
        match self.mended.last_mut().filter(|last| last.end == offsets.start) {
            Some(last) => last.end = offsets.end,
            None => self.mended.push(offsets.clone()),
        }
        Some(batches)
    }
}

fn fits(batches: &[u8], offsets: &Range<Offset>) -> bool {
    let mut headers = crate::batch::split(batches).map(|(header, _)| header);
    !batches.is_empty() && headers.all(|header| offsets.start <= header.base_offset && header.end() <= offsets.end)
}
