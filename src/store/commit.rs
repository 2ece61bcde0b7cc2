//! Group commit: whatever is waiting goes out as one frame, with its sync. There is no commit timer.
//! - Several large frames may be in flight. Each has its own sync, and they count as durable in order.
//! - While there are buffered batches, frames go out with no sync, and `syncer` follows behind.
//! - The first failure ends it: a failed write or sync is never tried again.

use super::{
    Store, StoreError,
    error::IoContext,
    format::{Extent, FileNumber},
    log::Frame,
};
use crate::runtime::{self, Instant, fs::File};
use futures_util::{
    FutureExt, StreamExt,
    future::{pending, select},
    stream::FuturesOrdered,
};
use std::{convert::Infallible, future::poll_fn, mem, pin::pin, task::Poll, time::Duration};

const IN_FLIGHT_MAX: usize = 4;
const ROOM_PAUSE: Duration = Duration::from_secs(1);
/// A smaller frame waits for the disk to fall idle, and grows meanwhile.
const OVERLAPPING_BYTES_MIN: usize = 512 << 10;
/// A larger frame is never held back for its padding.
const SPACED_BYTES_MAX: usize = 64 << 10;
/// How far padding may run ahead of its budget.
const PADDING_BURST: Duration = Duration::from_millis(100);
/// Frames go without their sync for this long after a buffered batch. A linked sync hides when its write completed, so
/// the next such batch would have to wait for it.
const UNLINKED_TIME: Duration = Duration::from_secs(60);

impl Store {
    pub(super) async fn commit(&self) -> Result<Infallible, StoreError> {
        let mut in_flight = FuturesOrdered::new();
        let mut open: Option<(FileNumber, File)> = None;
        let mut padding =
            Padding { paid_until: runtime::now(), bytes_per_second: self.options.padding_bytes_per_second };
        let mut unlinked_until = None;
        loop {
            let mut pause = None;
            // A cleaner that is falling behind gets most of the disk.
            let in_flight_max = if self.cleaner.is_behind() { 1 } else { IN_FLIGHT_MAX };
            while in_flight.len() < in_flight_max && self.unsynced.borrow().has_room() {
                let Some(frame) = self.next_frame(in_flight.is_empty(), &padding, &mut pause) else { break };
                padding.spend(frame.padding);

                let end = u64::from(frame.offset) + frame.bytes.len() as u64;
                let file = match &open {
                    Some((number, file)) if *number == frame.extent.file && end <= frame.extent.bytes.into() => file,
                    _ => {
                        // The frames before must not wait for this, which takes long with no free descriptor or space.
                        let known = open.take().filter(|(number, _)| *number == frame.extent.file);
                        let opening = pin!(self.open_extent(frame.extent, end, known.map(|(_, file)| file)));
                        let finishing = pin!(async {
                            while let Some(written) = in_flight.next().await {
                                self.wrote(written?);
                            }
                            pending().await
                        });
                        &open.insert((frame.extent.file, select(opening, finishing).await.factor_first().0?)).1
                    }
                };
                self.issued.set(frame.end);
                if mem::take(&mut self.state.borrow_mut().has_buffered) {
                    unlinked_until = Some(runtime::now() + UNLINKED_TIME);
                }
                unlinked_until.take_if(|until| *until <= runtime::now());
                in_flight.push_back(self.write(file.clone(), frame, unlinked_until.is_none()));
            }
            let mut pause = pause.map(runtime::sleep_until);
            let written = poll_fn(|context| match in_flight.poll_next_unpin(context) {
                Poll::Ready(Some(written)) => Poll::Ready(Some(written)),
                _ if pause.as_mut().is_some_and(|pause| pause.poll_unpin(context).is_ready()) => Poll::Ready(None),
                _ => self.appended.poll(context).map(|()| None),
            });
            if let Some(written) = written.await {
                self.wrote(written?);
            }
        }
    }

    /// With room up to `end`. A batch larger than an extent needs more, and a write that found none would end the store.
    async fn open_extent(&self, extent: Extent, end: u64, known: Option<File>) -> Result<File, StoreError> {
        let just_filled = || self.just_filled.take().filter(|(filled, _)| *filled == extent.file).map(|(_, file)| file);
        let file = match known.or_else(just_filled) {
            Some(file) => file,
            None => self.files.open_exclusively(extent.file).await?,
        };
        if end > extent.bytes.into() {
            while let Err(error) = file.allocate(end).await.during("allocate", &self.files.path(extent.file)) {
                if !error.is_out_of_space() {
                    return Err(error);
                }
                if !self.give_up_spare().await? {
                    runtime::sleep(ROOM_PAUSE).await;
                }
            }
        }
        Ok(file)
    }

    fn next_frame(&self, disk_is_idle: bool, padding: &Padding, pause: &mut Option<Instant>) -> Option<Frame> {
        let state = &mut *self.state.borrow_mut();
        let open_bytes = state.log.open_bytes();
        if state.log.closed.is_empty() && open_bytes > 0 && (disk_is_idle || open_bytes >= OVERLAPPING_BYTES_MIN) {
            *pause = padding.overdrawn_until().filter(|_| open_bytes < SPACED_BYTES_MAX);
            if pause.is_none() {
                state.log.close();
                self.frame_closed.notify_all();
            }
        }
        state.log.closed.pop_front_if(|frame| frame.next.is_none_or(|next| state.spares.exists(next.file)))
    }

    /// Gives the frame back, with the file if that has yet to be synced.
    async fn write(&self, file: File, frame: Frame, with_sync: bool) -> Result<(Frame, Option<File>), StoreError> {
        let (position, bytes) = (frame.offset.into(), frame.bytes.clone());
        let _commit = (frame.wants_sync || !with_sync).then(|| self.gate.commit(frame.bytes.len()));
        let (action, written) = match with_sync {
            true => ("write and sync", file.write_synced_at(position, bytes).await),
            false => ("write", file.write_at(position, bytes).await),
        };
        match written {
            Ok(()) => Ok((frame, (!with_sync).then_some(file))),
            Err(error) => Err(error).during(action, &self.files.path(frame.extent.file)),
        }
    }

    fn wrote(&self, (frame, unsynced_file): (Frame, Option<File>)) {
        let state = &mut *self.state.borrow_mut();
        // A frame's own sync says nothing of earlier frames that went without.
        let is_durable = unsynced_file.is_none() && state.log.durable() == state.log.written();
        state.log.wrote(&frame);
        if is_durable {
            state.synced(frame.end);
        } else if self.unsynced.borrow_mut().add(&frame, unsynced_file) {
            self.sync_wanted.raise();
        }
        self.progress.notify_all();
    }
}

/// Spaces small frames out once their padding exceeds its budget, so that tiny writes cannot wear out a drive.
struct Padding {
    paid_until: Instant,
    bytes_per_second: u64,
}

impl Padding {
    fn spend(&mut self, bytes: usize) {
        let cost = Duration::from_nanos(bytes as u64 * 1_000_000_000 / self.bytes_per_second.max(1));
        self.paid_until = self.paid_until.max(runtime::now()) + cost;
    }

    fn overdrawn_until(&self) -> Option<Instant> {
        Some(self.paid_until - PADDING_BURST).filter(|until| *until > runtime::now())
    }
}
