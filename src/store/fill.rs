//! Fills spare extents with zeros while the load is light. A sync after writing to space that was only allocated must
//! also update the filesystem's metadata, which slows a small commit.

use super::{Store, StoreError, error::IoContext};
use crate::runtime::{self, Instant, aligned_buffer};
use futures_util::FutureExt;
use std::time::Duration;

/// After this long, the keeper of the spares sees to its other work.
const SPELL: Duration = Duration::from_secs(1);
/// Small enough to fit between two commits.
const FILL_BYTES: usize = 64 << 10;
const QUIET_FILL_BYTES: usize = 1 << 20;
/// With no commit for this long, filling goes on without waiting for one.
const QUIET: Duration = Duration::from_millis(100);
/// Above this rate commits are large, and filling would only take their bandwidth.
const LIGHT_BYTES_PER_SECOND: f64 = 24e6;
pub(super) const LOAD_WINDOW: Duration = Duration::from_millis(50);

impl Store {
    /// Fills a spare for a spell, or until the load turns heavy or another is taken. False if the load is heavy now.
    pub(super) async fn fill_one(&self, load: &mut Load) -> Result<bool, StoreError> {
        let mut is_light = || load.is_light(self.state.borrow().log.closed_bytes);
        if !is_light() {
            return Ok(false);
        }
        let Some((number, mut done)) = self.state.borrow_mut().spares.begin_filling() else { return Ok(false) };
        let (file, path) = (self.files.open_exclusively(number).await?, self.files.path(number));
        let mut zeros = aligned_buffer(QUIET_FILL_BYTES);
        zeros.resize(QUIET_FILL_BYTES, 0);
        let (zeros, mut quiet_at, mut due_at) = (zeros.freeze(), None, 0);
        let until = runtime::now() + SPELL;
        while done < self.options.extent_bytes
            && is_light()
            && runtime::now() < until
            && self.spares_changed.raised().now_or_never().is_none()
        {
            // Under traffic it goes twice as fast as the log, each piece just after a commit, when the disk is least
            // likely to be wanted.
            if quiet_at != Some(self.end()) {
                quiet_at = runtime::timeout(QUIET, self.progress.notified()).await.is_none().then(|| self.end());
                let logged = self.state.borrow().log.closed_bytes;
                if logged < due_at {
                    continue;
                }
                due_at = logged + FILL_BYTES as u64 / 2;
                // That commit's replies go first.
                runtime::yield_now().await;
            }
            let piece_bytes = if quiet_at == Some(self.end()) { QUIET_FILL_BYTES } else { FILL_BYTES };
            let length = piece_bytes.min((self.options.extent_bytes - done) as usize);
            // Synced at once, or the next commit may have to write the metadata that it changed.
            done = match file.write_synced_at(done.into(), zeros.slice(..length)).await.during("fill", &path) {
                // A filesystem that copies on write gains nothing from the rest.
                Err(error) if error.is_out_of_space() => self.options.extent_bytes,
                written => written.map(|()| done + length as u32)?,
            };
        }
        self.change(|state| {
            if state.spares.end_filling(number, done) {
                self.just_filled.set(Some((number, file)));
                state.seal();
            }
        });
        Ok(true)
    }
}

/// How fast the log has been growing.
#[derive(Default)]
pub(super) struct Load {
    since: Instant,
    closed_bytes: u64,
    light: bool,
}

impl Load {
    pub fn is_light(&mut self, closed_bytes: u64) -> bool {
        let window = self.since.elapsed();
        if window >= LOAD_WINDOW {
            let light = ((closed_bytes - self.closed_bytes) as f64) < LIGHT_BYTES_PER_SECOND * window.as_secs_f64();
            *self = Self { since: runtime::now(), closed_bytes, light };
        }
        self.light
    }
}
