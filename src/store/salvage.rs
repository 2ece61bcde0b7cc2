//! Replays a log past frames that cannot be read, for the offline tools. A broker never does: such a frame may have
//! held a truncation or a deletion, so what is salvaged may be more or less than the store had.

use super::{
    StoreError,
    files::Files,
    format::{self, Cursor, Entry, Extent, Located, Payload, Position, ReplicaId},
    index::ReplicaIndex,
    replay::{Recovered, Replay},
    scan::Scanner,
};
use crate::types::Offset;
use bytes::Bytes;
use rkyv::rancor;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range};

#[derive(Default)]
pub(super) struct Salvage {
    /// Why a broker would not open the store.
    pub faults: Vec<StoreError>,
    /// Offsets that seem to have been in the frames that were passed over.
    pub missing: Vec<(ReplicaId, Range<Offset>)>,
    /// For the batches that no run had listed when a frame was passed over.
    pub lists: BTreeMap<(ReplicaId, Position), Bytes>,
    pub has_skipped: bool,
}

impl Salvage {
    /// Makes up for what a skipped frame did to the replica of `entry`. False if the entry cannot be applied.
    pub fn prepare(&mut self, replicas: &mut FxHashMap<ReplicaId, ReplicaIndex>, entry: Entry, bytes: &[u8]) -> bool {
        let (Entry::Batch { replica, .. } | Entry::Run { replica, .. }) = entry else { return true };
        let Some(index) = replicas.get_mut(&replica).filter(|_| self.has_skipped) else { return true };
        match entry {
            Entry::Batch { batch, .. } if batch.base_offset < index.end() => cut(index, batch.base_offset),
            Entry::Batch { batch, .. } if batch.base_offset > index.end() && index.unlisted.is_empty() => {
                self.missing.push((replica, index.end()..batch.base_offset));
            }
            // A list that has survived also locates the batches of the skipped frame.
            Entry::Run { payload, .. } => {
                let list = rkyv::from_bytes::<Vec<Located>, rancor::Failure>(bytes).ok();
                if let Some(list) = list.filter(|list| !list.is_empty() && Payload::of(bytes) == payload) {
                    let start = list[0].batch.base_offset;
                    cut(index, start);
                    index.unlisted = list;
                    let own = self.missing.iter_mut().filter(|(id, _)| *id == replica);
                    own.for_each(|(_, offsets)| offsets.end = offsets.end.min(start));
                    self.missing.retain(|(_, offsets)| !offsets.is_empty());
                }
                return !index.unlisted.is_empty();
            }
            _ => {}
        }
        true
    }
}

fn cut(index: &mut ReplicaIndex, end: Offset) {
    let log_start = index.log_start;
    index.truncate(end);
    index.trim(log_start);
}

impl<F: FnMut(Recovered<'_>)> Replay<F> {
    /// Goes on at the first frame after the unreadable one at `stop`. False if there is none.
    pub async fn skip_damage(&mut self, files: &Files, stop: Cursor) -> Result<bool, StoreError> {
        let Some(next) = self.next_frame(files, stop).await? else { return Ok(false) };
        let salvage = self.salvage.as_mut().expect("only the offline tools skip frames");
        salvage.has_skipped = true;
        for (replica, index) in self.replicas.iter_mut().filter(|(_, index)| !index.unlisted.is_empty()) {
            let mut list = Vec::new();
            format::encode_list(&index.unlisted, &mut list);
            index.listed(&self.current, stop.offset, Payload::of(&list), 0);
            salvage.lists.insert((*replica, stop.position()), list.into());
        }
        self.move_to(next);
        Ok(true)
    }

    async fn next_frame(&self, files: &Files, stop: Cursor) -> Result<Option<Cursor>, StoreError> {
        let mut next = None::<Cursor>;
        for file in
            files.list().await?.into_iter().filter(|it| *it == stop.extent.file || !self.files_in_use.contains(it))
        {
            let mut scanner = Scanner::open(files, file, self.salt).await?;
            let (header, extent) = match file == stop.extent.file {
                true => (scanner.header_after(stop).await?, Some(stop.extent)),
                false => (scanner.first_header().await?.filter(|first| first.first_entry > stop.entry), None),
            };
            let found = header.map(|header| {
                let extent = extent.unwrap_or(Extent { id: header.extent, file, bytes: scanner.size as u32 });
                Cursor { extent, offset: header.offset, entry: header.first_entry, previous: header.previous }
            });
            next = next.into_iter().chain(found).min_by_key(Cursor::position);
        }
        Ok(next)
    }
}
