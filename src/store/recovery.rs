//! Opening a store: read the checkpoint, replay the log after it, and find its end.
//!
//! | What is wrong | Did a later frame vouch for it? | Outcome |
//! |---|---|---|
//! | A batch or a run | yes | the entry stays, and reading it reports the damage |
//! | A header, a table or a restart's state | yes | the store does not open |
//! | Anything | no | a torn write: the log is cut before that frame |

use super::{
    Options, Recovered, Store, StoreError, checkpoint,
    error::IoContext,
    files::Files,
    format::{Cursor, EntryNumber, Extent, ExtentId, FileNumber},
    log::Log,
    replay::Replay,
    scan::Scanner,
    spares::Spares,
    state::State,
};
use crate::runtime::{BLOCK, aligned_buffer, fs};
use std::{path::Path, rc::Rc};

/// A new store's first extent is small, so that one that gets no data takes little space.
const FIRST_EXTENT_BYTES: u32 = 4 << 20;

impl Store {
    /// Makes an empty store in `dir`, over whatever an unfinished attempt left there.
    pub async fn create(dir: &Path, options: Options) -> Result<(), StoreError> {
        fs::create_dir_all(dir).await.during("create", dir)?;
        let options = options.fitted_to(dir)?;
        let extent =
            Extent { id: ExtentId(0), file: FileNumber(0), bytes: options.extent_bytes.min(FIRST_EXTENT_BYTES) };
        Files::new(dir).create(extent.file, extent.bytes).await?;
        checkpoint::write_first(dir, Cursor { extent, offset: 0, entry: EntryNumber(0), previous: 0 }).await
    }

    pub async fn open(dir: &Path, options: Options, owner: impl FnMut(Recovered<'_>)) -> Result<Rc<Self>, StoreError> {
        let (files, options) = (Files::new(dir), options.fitted_to(dir)?);
        // After a kill, the checkpoint that is read here may not be the one that a power cut would leave.
        fs::sync_dir(dir).await.during("sync", dir)?;
        let mut replay = Replay::from_checkpoint(&files, owner).await?;
        let present = files.list().await?;
        replay.missing_files(&files, &present).next().map_or(Ok(()), Err)?;
        let ending = replay.find_end(&files, &present).await?;
        ending.check(&files)?;
        replay.apply_unvouched(&files, ending.vouched)?;
        if replay.cursor != ending.stop {
            erase_frame(&files, replay.cursor).await?;
        }

        let mut free = Vec::new();
        for (file, size, used) in ending.unused.into_iter().filter(|(file, ..)| !replay.files_in_use.contains(file)) {
            if size == options.extent_bytes as usize {
                free.push((file, used));
            } else {
                files.remove(file).await?;
            }
        }
        let next_file = FileNumber(present.last().map_or(0, |last| last.0 + 1));
        Ok(replay.into_store(options, files, Spares::new(options.extent_bytes, free, next_file)))
    }
}

/// Where the log's frames stop following each other.
pub(super) struct Ending {
    pub stop: Cursor,
    pub vouched: EntryNumber,
    /// The files that the log did not lead to, each with its size and whether it has been an extent.
    unused: Vec<(FileNumber, usize, bool)>,
}

impl Ending {
    pub fn check(&self, files: &Files) -> Result<(), StoreError> {
        if self.vouched > self.stop.entry {
            let path = files.path(self.stop.extent.file);
            return Err(StoreError::Damaged { path, offset: self.stop.offset, reason: "a frame is unreadable" });
        }
        Ok(())
    }
}

impl<F: FnMut(Recovered<'_>)> Replay<F> {
    pub fn missing_files(&self, files: &Files, present: &[FileNumber]) -> impl Iterator<Item = StoreError> {
        let missing = self.files_in_use.iter().filter(|file| present.binary_search(file).is_err());
        missing.map(|file| StoreError::Missing { path: files.path(*file) })
    }

    pub async fn find_end(&mut self, files: &Files, present: &[FileNumber]) -> Result<Ending, StoreError> {
        let (stop, mut vouched) = self.follow_log(files).await?;
        // If a seal is what was lost, the evidence lies in a file that the log does not lead to.
        let mut unused = Vec::new();
        for &file in present.iter().filter(|file| !self.files_in_use.contains(file)) {
            let mut scanner = Scanner::open(files, file, self.salt).await?;
            let first = scanner.first_header().await?;
            if first.is_some_and(|first| first.first_entry > stop.entry) {
                vouched = vouched.max(scanner.vouched_from(0).await?);
            }
            // Its size may never have been synced.
            scanner.sync().await?;
            unused.push((file, scanner.size, first.is_some()));
        }
        Ok(Ending { stop, vouched, unused })
    }

    pub fn into_store(self, options: Options, files: Files, spares: Spares) -> Rc<Store> {
        let Self { salt, extent_start, cursor, replicas, next_replica, current, leases, damage, .. } = self;
        let log = Log::resume(salt, extent_start, cursor, options.cache_bytes);
        let store = Store::new(options, files, State::new(log, replicas, next_replica, (current, leases), spares));
        damage.into_iter().for_each(|(replica, offsets)| store.note_damage(replica, offsets));
        store
    }
}

/// Otherwise the next start would follow a torn frame again, perhaps to a file that has been deleted since.
async fn erase_frame(files: &Files, at: Cursor) -> Result<(), StoreError> {
    let (file, mut zeros) = (files.open_exclusively(at.extent.file).await?, aligned_buffer(BLOCK));
    zeros.resize(BLOCK, 0);
    file.write_synced_at(at.offset.into(), zeros.freeze()).await.during("write", &files.path(at.extent.file))
}
