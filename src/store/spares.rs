//! Spare extents: recycled or newly made, so that the log never waits for a file.

use super::{
    Store, StoreError,
    fill::{LOAD_WINDOW, Load},
    format::FileNumber,
};
use crate::runtime::{self, Instant};
use std::{collections::VecDeque, convert::Infallible, time::Duration};

const TICK: Duration = Duration::from_secs(1);
/// Filling keeps ahead of a light load with this many.
const FILLED_SPARES: usize = 2;
/// Spares beyond the set number may take this part of the live bytes, or what the reserve has room for. They are
/// worth keeping, since each commit to a new file also has to write its metadata.
const SURPLUS_DIVISOR: u64 = 20;
/// They are deleted when they have not been needed for this long.
const SURPLUS_LIFE: Duration = Duration::from_secs(30);

pub(super) struct Spares {
    extent_bytes: u32,
    /// Files that have been written all over, with when they fell free. The newest is used first.
    written: VecDeque<(FileNumber, Instant)>,
    /// Files that are only allocated, with how much of each has been filled.
    allocated: VecDeque<(FileNumber, u32)>,
    /// Files that the log has moved on to before they exist.
    promised: VecDeque<FileNumber>,
    /// Files that the cleaner began and did not install.
    pub discarded: Vec<FileNumber>,
    next_file: FileNumber,
    /// A store takes no space for spares until it gets data.
    in_use: bool,
    /// The log is in a file that was not filled.
    log_is_unfilled: bool,
    news: bool,
}

impl Spares {
    /// `free` says of each file whether it has been an extent.
    pub fn new(extent_bytes: u32, free: Vec<(FileNumber, bool)>, next_file: FileNumber) -> Self {
        let written = free.iter().filter(|(_, used)| *used).map(|(file, _)| (*file, runtime::now())).collect();
        let allocated = free.iter().filter(|(_, used)| !used).map(|(file, _)| (*file, 0)).collect();
        let promised = VecDeque::new();
        Self {
            extent_bytes,
            written,
            allocated,
            promised,
            discarded: Vec::new(),
            next_file,
            in_use: false,
            log_is_unfilled: false,
            news: false,
        }
    }

    pub fn count(&self) -> usize {
        self.written.len() + self.allocated.len()
    }

    fn has_unfilled(&self) -> bool {
        self.in_use && !self.allocated.is_empty() && self.written.len() < FILLED_SPARES
    }

    pub fn exists(&self, file: FileNumber) -> bool {
        !self.promised.contains(&file)
    }

    #[inline]
    pub fn note_use(&mut self) {
        self.news |= !std::mem::replace(&mut self.in_use, true);
    }

    /// Whether a spare was taken or first needed since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.news)
    }

    /// The file for the next extent, and its size.
    pub fn take(&mut self) -> (FileNumber, u32) {
        (self.news, self.log_is_unfilled) = (true, self.written.is_empty());
        let file = self.take_existing().unwrap_or_else(|| {
            let file = self.new_number();
            self.promised.push_back(file);
            file
        });
        (file, self.extent_bytes)
    }

    pub fn recycle(&mut self, file: FileNumber) {
        self.written.push_back((file, runtime::now()));
    }

    /// Takes a spare off offer while it is filled, so that no zeros can land on a frame. Also says how far it has been.
    pub fn begin_filling(&mut self) -> Option<(FileNumber, u32)> {
        self.allocated.pop_front()
    }

    /// Returns whether the log should move to that file now.
    pub fn end_filling(&mut self, file: FileNumber, filled_bytes: u32) -> bool {
        if filled_bytes < self.extent_bytes {
            self.allocated.push_front((file, filled_bytes));
            return false;
        }
        self.recycle(file);
        // The load is light, so the rest of an unfilled extent would take long to use up.
        self.log_is_unfilled
    }

    /// The oldest written file or else any, if there are more spares than `count`.
    pub fn take_beyond(&mut self, count: usize) -> Option<FileNumber> {
        if self.count() <= count {
            return None;
        }
        // A start takes the cleaner's former extents for unwritten, since they have no frames.
        self.written.pop_front().map(|(file, _)| file).or_else(|| self.allocated.pop_back().map(|(file, _)| file))
    }

    fn take_existing(&mut self) -> Option<FileNumber> {
        self.written.pop_back().map(|(file, _)| file).or_else(|| self.allocated.pop_front().map(|(file, _)| file))
    }

    pub fn new_number(&mut self) -> FileNumber {
        let next = FileNumber(self.next_file.0 + 1);
        std::mem::replace(&mut self.next_file, next)
    }
}

impl Store {
    pub(super) async fn keep_spares(&self) -> Result<Infallible, StoreError> {
        let mut load = Load::default();
        let mut next_tick = runtime::now() + TICK;
        loop {
            let is_tick = runtime::now() >= next_tick;
            if is_tick {
                next_tick = runtime::now() + TICK;
                self.mark();
                self.cleaner.wanted.raise();
                if self.state.borrow().leases.has_dead() {
                    self.checkpoints.wanted.raise();
                }
            }
            while let Some(file) = { self.state.borrow_mut().spares.discarded.pop() } {
                self.files.remove(file).await?;
            }
            // An attempt on a full disk takes all that is left for a moment, which other writes may need.
            let is_awaited = !self.state.borrow().spares.promised.is_empty();
            if (is_tick || is_awaited || !self.out_of_space.get()) && self.create_one().await? {
                continue;
            }
            if self.remove_surplus().await? {
                continue;
            }
            let unfilled = self.state.borrow().spares.has_unfilled();
            if unfilled && self.fill_one(&mut load).await? {
                continue;
            }
            let wake_at = if unfilled { runtime::now() + LOAD_WINDOW } else { next_tick };
            runtime::timeout_at(wake_at, self.spares_changed.raised()).await;
        }
    }

    /// False if no file is needed, or none can be made now.
    async fn create_one(&self) -> Result<bool, StoreError> {
        let (file, promised) = {
            let spares = &mut self.state.borrow_mut().spares;
            match spares.promised.front() {
                Some(&file) => (file, true),
                None if spares.in_use && spares.count() < self.options.spare_extents => (spares.new_number(), false),
                None => {
                    self.out_of_space.set(false);
                    return Ok(false);
                }
            }
        };
        let created = async {
            if !promised {
                self.require_room_for_spare()?;
            }
            self.files.create(file, self.options.extent_bytes).await
        };
        match created.await {
            Err(error) if error.is_out_of_descriptors() => return Ok(false),
            Err(error) if error.is_out_of_space() => {
                if !self.out_of_space.replace(true) {
                    tracing::error!("{error}; writes will be refused until space is freed or records are deleted");
                }
                // The log cannot go on without this file, not even to delete.
                return Ok(promised && self.give_up_spare().await?);
            }
            created => created?,
        }
        self.out_of_space.set(false);
        let spares = &mut self.state.borrow_mut().spares;
        if promised {
            spares.promised.pop_front();
            self.appended.raise();
        } else {
            spares.allocated.push_back((file, 0));
        }
        Ok(true)
    }

    /// Deletes a spare to make room for a file without which no extent could be freed.
    pub(super) async fn give_up_spare(&self) -> Result<bool, StoreError> {
        self.out_of_space.set(true);
        let Some(file) = self.state.borrow_mut().spares.take_existing() else { return Ok(false) };
        self.files.remove(file).await.map(|()| true)
    }

    /// Deletes one spare, if there are too many. On a disk that is nearly full they go at once, for the other stores.
    async fn remove_surplus(&self) -> Result<bool, StoreError> {
        let wanted = self.options.spare_extents;
        if self.state.borrow().spares.count() <= wanted {
            return Ok(false);
        }
        let in_reserve = self.require_room_for_spare().and_then(|()| self.surplus_in_reserve()).ok();
        let file = {
            let state = &mut *self.state.borrow_mut();
            let is_fresh = state.spares.written.front().is_some_and(|(_, since)| since.elapsed() <= SURPLUS_LIFE);
            let for_live = state.leases.usage().live_bytes / SURPLUS_DIVISOR / u64::from(self.options.extent_bytes);
            let surplus_max = in_reserve.filter(|_| is_fresh).map_or(0, |count| count.max(for_live as usize));
            state.spares.take_beyond(wanted + surplus_max)
        };
        let Some(file) = file else { return Ok(false) };
        self.files.remove(file).await.map(|()| true)
    }
}
