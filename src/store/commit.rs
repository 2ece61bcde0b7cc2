//! Group commit: whatever is waiting goes out as one frame, with its sync. There is no commit timer.
//! - Several large frames may be in flight. Each has its own sync, and they count as durable in order.
//! - The first failure ends it: a failed write or sync is never tried again.

use super::{
    Store, StoreError,
    error::IoContext,
    format::{EntryNumber, FileNumber},
    log::Frame,
};
use crate::runtime::{self, Instant, fs::File};
use futures_util::{FutureExt, StreamExt, stream::FuturesOrdered};
use std::{convert::Infallible, future::poll_fn, task::Poll, time::Duration};

const IN_FLIGHT_MAX: usize = 4;
/// A smaller frame waits for the disk to fall idle, and grows meanwhile.
const OVERLAPPING_BYTES_MIN: usize = 512 << 10;
/// A larger frame is never held back for its padding.
const SPACED_BYTES_MAX: usize = 64 << 10;
/// How far padding may run ahead of its budget.
const PADDING_BURST: Duration = Duration::from_millis(100);

impl Store {
    pub(super) async fn commit(&self) -> Result<Infallible, StoreError> {
        let mut in_flight = FuturesOrdered::new();
        let mut open: Option<(FileNumber, File)> = None;
        let mut padding =
            Padding { paid_until: runtime::now(), bytes_per_second: self.options.padding_bytes_per_second };
        loop {
            let mut pause = None;
            while in_flight.len() < IN_FLIGHT_MAX {
                let Some(frame) = self.next_frame(in_flight.is_empty(), &padding, &mut pause) else { break };
                padding.spend(frame.padding);
                let file = match &open {
                    Some((number, file)) if *number == frame.extent.file => file,
                    _ => &open.insert((frame.extent.file, self.files.open_exclusively(frame.extent.file).await?)).1,
                };
                in_flight.push_back(self.write(file.clone(), frame));
            }
            let mut pause = pause.map(runtime::sleep_until);
            let written = poll_fn(|context| match in_flight.poll_next_unpin(context) {
                Poll::Ready(Some(written)) => Poll::Ready(Some(written)),
                _ if pause.as_mut().is_some_and(|pause| pause.poll_unpin(context).is_ready()) => Poll::Ready(None),
                _ => self.appended.poll(context).map(|()| None),
            });
            if let Some(end) = written.await {
                self.state.borrow_mut().synced(end?);
                self.progress.notify_all();
            }
        }
    }

    fn next_frame(&self, disk_is_idle: bool, padding: &Padding, pause: &mut Option<Instant>) -> Option<Frame> {
        let state = &mut *self.state.borrow_mut();
        let open_bytes = state.log.open_bytes();
        if state.log.closed.is_empty() && open_bytes > 0 && (disk_is_idle || open_bytes >= OVERLAPPING_BYTES_MIN) {
            *pause = padding.overdrawn_until().filter(|_| open_bytes < SPACED_BYTES_MAX);
            if pause.is_none() {
                state.log.close();
            }
        }
        state.log.closed.pop_front_if(|frame| frame.next.is_none_or(|next| state.spares.exists(next.file)))
    }

    async fn write(&self, file: File, frame: Frame) -> Result<EntryNumber, StoreError> {
        match file.write_synced_at(frame.offset.into(), frame.bytes).await {
            Ok(()) => Ok(frame.end),
            Err(error) => Err(error).during("write and sync", &self.files.path(frame.extent.file)),
        }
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
