//! What the operator is told of damage: one line when it is found, and one when it is mended or given up.

use super::Patient;
use crate::{
    store::{Flaw, FlawKind, Prognosis},
    types::Offset,
};
use std::ops::Range;

impl Patient<'_> {
    pub(super) fn name(&self) -> String {
        self.shard.name_of(self.key)
    }

    /// Takes flaws in order, each with its new prognosis.
    pub(super) fn announce<'f>(&self, news: impl Iterator<Item = (&'f Flaw, Prognosis)>) {
        let news = Vec::from_iter(news);
        for neighbours in news.chunk_by(|(a, one), (b, other)| one == other && a.is_followed_by(b)) {
            let ((first, prognosis), end) = (neighbours[0], neighbours[neighbours.len() - 1].0.offsets.end);
            let (name, start, last, path, at) =
                (self.name(), first.offsets.start, end.0 - 1, first.path.display(), first.at);
            let what = format!("Offsets {start} to {last} of {name} are damaged in {path}, near byte {at}");
            match prognosis {
                _ if first.kind == FlawKind::RebuiltList => tracing::warn!(
                    "The index of offsets {start} to {last} of {name} is damaged in {path}, near byte {at}; rebuilding it"
                ),
                Prognosis::Unchecked | Prognosis::Awaited => {
                    tracing::warn!("{what}; consumers wait there until another replica gives a good copy")
                }
                Prognosis::Blocking => tracing::error!(
                    "{what}, and are not committed, so no follower can catch up. This broker gives up the leadership \
                     if another replica has all that is committed. If it stays the leader, stop it and run an unclean \
                     election"
                ),
                Prognosis::Outpaced => tracing::warn!(
                    "{what}, and the other replicas have compacted them otherwise. This broker leaves the \
                     leadership to them until it has a version that brings no deleted key back"
                ),
                Prognosis::Lost => tracing::error!(
                    "{what}, and no replica has a good copy. Reading them gives CORRUPT_MESSAGE. Move consumers on to \
                     offset {end}, or delete the records before it (kafka-delete-records), and check the disk"
                ),
            }
        }
    }

    pub(super) fn announce_stuck(&self, end: Offset) {
        tracing::error!(
            "Cannot mend {}: no other replica gives a copy that is compacted up to offset {end}. If they are all \
             online, reassign the partition without this broker, and then add it again",
            self.name()
        );
    }

    pub(super) fn announce_mended(&self, offsets: &Range<Offset>) {
        tracing::info!("Mended offsets {} to {} of {}", offsets.start, offsets.end.0 - 1, self.name());
    }
}
