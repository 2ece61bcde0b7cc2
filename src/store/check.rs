//! Reads batches and lists from the disk and checks them, for the scrub, the repairer and the offline tools.
//! It holds a lease on whatever it reads, so a recycled extent is never taken for damage.

use super::{
    Store, StoreError,
    extents::Lease,
    format::{Described, Extent, Located, Payload, ReplicaId},
    gate::Priority,
    gather::{Piece, fitting, is_open_failure},
    index::{ReplicaIndex, Run},
};
use crate::{
    batch::Header,
    types::{Offset, PartitionKey},
};
use std::{
    io::ErrorKind,
    ops::{ControlFlow, Range},
    path::PathBuf,
};

const CHUNK_BYTES_MAX: usize = 4 << 20;

pub enum Finding<'a> {
    Sound(&'a Header, &'a [u8]),
    Flawed(Flaw),
}

#[derive(Clone, Debug)]
pub struct Flaw {
    pub offsets: Range<Offset>,
    pub kind: FlawKind,
    pub path: PathBuf,
    pub at: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlawKind {
    /// With what its list records of it.
    Batch(Described),
    /// The batches can still be found.
    RebuiltList,
    LostList,
}

impl Flaw {
    /// Whether the two are neighbouring batches of one file, and so can be told as one.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        let are_batches = matches!((self.kind, next.kind), (FlawKind::Batch(_), FlawKind::Batch(_)));
        are_batches && self.offsets.end == next.offsets.start && self.path == next.path
    }
}

/// What one replica has in one run, or in none yet.
pub(super) struct Share {
    replica: ReplicaId,
    /// The part of it that is wanted.
    offsets: Range<Offset>,
    batches: Batches,
}

enum Batches {
    Listed(Run),
    Unlisted(Lease, Vec<Located>),
}

impl Share {
    fn listed(replica: ReplicaId, index: &ReplicaIndex, run: &Run) -> Self {
        let offsets = run.summary.base_offset.max(index.log_start)..run.summary.end;
        Self { replica, offsets, batches: Batches::Listed(run.clone()) }
    }

    fn unlisted(replica: ReplicaId, index: &ReplicaIndex, current: &Lease) -> Option<Self> {
        let batches = index.unlisted_from(index.log_start);
        let offsets = batches.first()?.batch.base_offset.max(index.log_start)..batches.last()?.batch.end();
        Some(Self { replica, offsets, batches: Batches::Unlisted(current.clone(), batches.to_vec()) })
    }

    pub fn extent(&self) -> Extent {
        let (Batches::Listed(Run { lease, .. }) | Batches::Unlisted(lease, _)) = &self.batches;
        **lease
    }

    /// About what it takes to examine it.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.batches {
                Batches::Listed(run) => 3 * run.summary.list.bytes as usize,
                Batches::Unlisted(_, batches) => 3 * size_of_val(&batches[..]),
            }
    }
}

type Place = (ReplicaId, Extent, Located);

impl Store {
    /// `None` once the replica is deleted.
    pub fn key_of(&self, replica: ReplicaId) -> Option<PartitionKey> {
        self.state.borrow().replicas.get(&replica).map(|index| index.key)
    }

    /// The live offsets of the first run that ends after `from`. Batches that no run lists yet count as one.
    pub fn run_after(&self, replica: ReplicaId, from: Offset) -> Option<Range<Offset>> {
        self.share_after(replica, from).map(|share| share.offsets)
    }

    /// Shows `visit` all that the replica has of `offsets`, in order, until it breaks. A damaged list comes before its
    /// batches. Returns false if a truncation, a restart or a deletion overtook it, which voids what was shown.
    pub async fn check_range(
        &self,
        replica: ReplicaId,
        mut offsets: Range<Offset>,
        mut visit: impl FnMut(Finding<'_>) -> ControlFlow<()>,
    ) -> Result<bool, StoreError> {
        let cuts = || self.state.borrow().replicas.get(&replica).map(|index| index.cuts);
        let cuts_before = cuts();
        while let Some(mut share) = self.share_after(replica, offsets.start) {
            let end = share.offsets.end;
            share.offsets = share.offsets.start.max(offsets.start)..end.min(offsets.end);
            if share.offsets.is_empty()
                || self.examine(&[share], Priority::Needed, |_, finding| visit(finding)).await?.is_break()
            {
                break;
            }
            offsets.start = end;
        }
        Ok(cuts_before.is_some() && cuts() == cuts_before)
    }

    pub(super) fn share_after(&self, replica: ReplicaId, from: Offset) -> Option<Share> {
        let state = self.state.borrow();
        let index = state.replicas.get(&replica)?;
        match index.runs_from(from.max(index.log_start)).next() {
            Some(run) => Some(Share::listed(replica, index, run)),
            None => Share::unlisted(replica, index, &state.current).filter(|share| share.offsets.end > from),
        }
    }

    /// Checks the lists of `shares`, and then their batches in the order in which they lie.
    pub(super) async fn examine(
        &self,
        shares: &[Share],
        priority: Priority,
        mut visit: impl FnMut(ReplicaId, Finding<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, StoreError> {
        self.until_written(self.end()).await;
        let (mut places, flaws) = self.locate(shares, priority).await?;
        if flaws.into_iter().try_for_each(|(replica, flaw)| visit(replica, Finding::Flawed(flaw))).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        places.sort_unstable_by_key(|(_, extent, located)| (extent.id, located.offset));
        let (mut rest, chunk_bytes) = (&places[..], (self.options.cold_bytes / 16).min(CHUNK_BYTES_MAX));
        while !rest.is_empty() {
            let chunk;
            (chunk, rest) = rest.split_at(fitting(rest, chunk_bytes, |(.., at)| at.batch.payload.bytes as usize));
            if self.check_batches(chunk, priority, &mut visit).await?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn locate(
        &self,
        shares: &[Share],
        priority: Priority,
    ) -> Result<(Vec<Place>, Vec<(ReplicaId, Flaw)>), StoreError> {
        let piece = |share: &Share| match &share.batches {
            Batches::Listed(run) => Some(piece(*run.lease, run.summary.offset, run.summary.list)),
            Batches::Unlisted(..) => None,
        };
        let lists = self.read_pieces(&Vec::from_iter(shares.iter().filter_map(piece)), priority).await?;
        let (mut lists, mut places, mut flaws) = (&lists[..], Vec::new(), Vec::new());
        for Share { replica, offsets, batches } in shares {
            let is_wanted = |at: &Located| at.batch.end() > offsets.start && at.batch.base_offset < offsets.end;
            match batches {
                Batches::Unlisted(lease, batches) => {
                    places.extend(batches.iter().copied().filter(is_wanted).map(|at| (*replica, **lease, at)));
                }
                Batches::Listed(run @ Run { summary, lease }) => {
                    let (stored, rebuilt);
                    (stored, lists) = lists.split_at(summary.list.bytes as usize);
                    let mut list = Some(stored);
                    if Payload::of(stored) != summary.list {
                        rebuilt = self.rebuild_list(*replica, run).await;
                        list = rebuilt.as_deref();
                        let kind = if list.is_some() { FlawKind::RebuiltList } else { FlawKind::LostList };
                        let (path, at) = (self.files.path(lease.file), summary.offset);
                        flaws.push((*replica, Flaw { offsets: summary.base_offset..summary.end, kind, path, at }));
                    }
                    let batches = list.into_iter().flat_map(|list| summary.batches_from(list, offsets.start));
                    places.extend(batches.filter(is_wanted).map(|at| (*replica, **lease, at)));
                }
            }
            self.gate_pace(priority).await;
        }
        Ok((places, flaws))
    }

    async fn check_batches(
        &self,
        places: &[Place],
        priority: Priority,
        visit: &mut impl FnMut(ReplicaId, Finding<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, StoreError> {
        let pieces = Vec::from_iter(places.iter().map(|(_, extent, at)| piece(*extent, at.offset, at.batch.payload)));
        let read = self.read_pieces(&pieces, priority).await?;
        let mut rest = &read[..];
        for &(replica, extent, Located { batch, offset }) in places {
            let bytes;
            (bytes, rest) = rest.split_at(batch.payload.bytes as usize);
            let flow = match batch.verify(bytes) {
                Some(header) => visit(replica, Finding::Sound(&header, bytes)),
                None => {
                    let (offsets, path) = (batch.base_offset..batch.end(), self.files.path(extent.file));
                    visit(replica, Finding::Flawed(Flaw { offsets, kind: FlawKind::Batch(batch), path, at: offset }))
                }
            };
            if flow.is_break() {
                return Ok(flow);
            }
            self.gate_pace(priority).await;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// What the disk cannot read is zeros, and so counts as damaged. An error says nothing about the disk.
    async fn read_pieces(&self, pieces: &[Piece], priority: Priority) -> Result<Vec<u8>, StoreError> {
        let read = async |pieces: &[Piece]| {
            let gathered = self.gather(pieces, priority).await;
            match gathered.failure {
                Some(error) if is_inconclusive(&error) => Err(error),
                failure => Ok((gathered.bytes, failure.is_some())),
            }
        };
        let (mut bytes, has_failed) = read(pieces).await?;
        if has_failed {
            // One bad sector fails a read that many pieces share.
            bytes.clear();
            for piece in pieces.chunks(1) {
                bytes.append(&mut read(piece).await?.0);
            }
        }
        Ok(bytes)
    }
}

/// A file that is gone is damage. Other failures to open one say nothing about what it holds.
fn is_inconclusive(error: &StoreError) -> bool {
    is_open_failure(error) && !matches!(error, StoreError::Io { source, .. } if source.kind() == ErrorKind::NotFound)
}

fn piece(extent: Extent, offset: u32, payload: Payload) -> Piece {
    Piece { extent, range: offset..offset + payload.bytes }
}
