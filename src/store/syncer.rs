//! Syncs behind the frames that were written without a sync, so that buffered batches wait for none.
//! - One round runs at a time. It covers the frames whose writes had completed when it began, in every file they touch.
//! - A round begins as soon as someone waits for it, and otherwise by the age and size of what is unsynced.

use super::{
    Store, StoreError,
    error::IoContext,
    format::{EntryNumber, FileNumber},
    log::Frame,
};
use crate::runtime::{self, Instant, fs::File};
use futures_util::future::try_join_all;
use std::{convert::Infallible, mem, time::Duration};

const SYNC_AFTER: Duration = Duration::from_secs(1);
pub(super) const SYNC_AFTER_BYTES: usize = 32 << 20;
/// Writes pause here. It bounds what a power cut can take, and what recovery holds in memory until it is vouched for.
pub(super) const UNSYNCED_BYTES_MAX: usize = 256 << 20;

/// What is written but not durable.
#[derive(Default)]
pub(super) struct Unsynced {
    next: Round,
    /// Of the round that is under way.
    syncing_bytes: usize,
    /// Someone waits for the entries below this, which are written.
    wanted: EntryNumber,
}

#[derive(Default)]
struct Round {
    files: Vec<(FileNumber, File)>,
    bytes: usize,
    /// `None` while it has no frames.
    due_at: Option<Instant>,
}

impl Unsynced {
    pub fn has_room(&self) -> bool {
        self.next.bytes + self.syncing_bytes < UNSYNCED_BYTES_MAX
    }

    /// `file` is `None` for a frame that had its own sync. Returns whether the next round is due sooner than before.
    pub fn add(&mut self, frame: &Frame, file: Option<File>) -> bool {
        let (round, number) = (&mut self.next, frame.extent.file);
        let is_first = round.due_at.is_none();
        round.due_at.get_or_insert_with(|| runtime::now() + SYNC_AFTER);
        round.bytes += frame.bytes.len();
        let is_urgent = frame.wants_sync || file.is_none() || round.bytes >= SYNC_AFTER_BYTES;
        if round.files.last().is_none_or(|(last, _)| *last != number) {
            round.files.extend(file.map(|file| (number, file)));
        }
        if is_urgent {
            self.wanted = frame.end;
        }
        is_first || is_urgent
    }

    pub fn want(&mut self, end: EntryNumber) {
        self.wanted = self.wanted.max(end);
    }
}

impl Store {
    pub(super) async fn keep_synced(&self) -> Result<Infallible, StoreError> {
        loop {
            self.until_sync_is_due().await;
            let (round, end) = (mem::take(&mut self.unsynced.borrow_mut().next), self.written());
            self.unsynced.borrow_mut().syncing_bytes = round.bytes;
            let sync = async |(number, file): (FileNumber, File)| {
                file.sync_data().await.during("sync", &self.files.path(number))
            };
            try_join_all(round.files.into_iter().map(sync)).await?;
            self.unsynced.borrow_mut().syncing_bytes = 0;
            self.state.borrow_mut().synced(end);
            self.progress.notify_all();
            // The committer may have paused.
            self.appended.raise();
        }
    }

    async fn until_sync_is_due(&self) {
        while self.unsynced.borrow().wanted <= self.durable() {
            let due_at = self.unsynced.borrow().next.due_at;
            match due_at {
                None => self.sync_wanted.raised().await,
                Some(due_at) if runtime::now() >= due_at => return,
                Some(due_at) => drop(runtime::timeout_at(due_at, self.sync_wanted.raised()).await),
            }
        }
    }
}
