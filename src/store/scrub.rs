//! The scrub: checks every live batch and list once a period, an extent at a time, with the bandwidth that is spare.
//! - An extent that has waited a tenth of the period for that is read as if by a consumer.
//! - Each extent file has a fixed moment in the period, by the wall clock, so the work is spread evenly.
//! - The file `scrub` says up to which moment all is checked. A restart goes on from there, and catches up.

use super::{
    Store, StoreError,
    check::{Finding, Share},
    envelope::{self, Format},
    error::IoContext,
    format::{Extent, FileNumber, ReplicaId},
    gate::Priority,
};
use crate::{
    runtime::{self, OncePerSecond, fs, millis},
    types::Offset,
};
use std::{convert::Infallible, future::pending, io, mem, ops::ControlFlow, path::PathBuf, time::Duration};

const FORMAT: Format = Format { kind: *b"PSSCRUBD", version: 1 };
/// The scrub wakes this often in a period, and each time looks through the index once.
const STEPS_PER_PERIOD: u32 = 1024;
const STEP_MIN: Duration = Duration::from_millis(100);
/// A broker that has just started has more pressing work.
const START_PAUSE: Duration = Duration::from_secs(5);
const GRACE_PER_PERIOD: i64 = 10;
/// A wait for spare bandwidth is begun afresh after this long, so that the extent can be recycled.
const LEASE_TIME_MAX: Duration = Duration::from_secs(600);
/// An extent is followed by a rest of this many times its duration, if the period leaves time for that.
const REST_PER_EXTENT: u32 = 8;

/// A run, or a replica's unlisted batches, to be looked up again when its turn comes. It holds no lease meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub extent: Extent,
    replica: ReplicaId,
    from: Offset,
}

impl Store {
    pub(super) async fn keep_scrubbing(&self) -> Result<Infallible, StoreError> {
        let Some(period) = self.options.scrub_period else { return pending().await };
        let (step, period_ms) = ((period / STEPS_PER_PERIOD).max(STEP_MIN).min(period), millis(period));
        runtime::sleep(START_PAUSE.min(step)).await;
        let (mut done_ms, saves) = (self.scrubbed_until(period_ms).await?, OncePerSecond::default());
        loop {
            let now_ms = runtime::wall_clock_ms();
            // Whole periods are dropped, so that a scrub that falls behind still takes every extent in turn.
            done_ms = done_ms.min(now_ms);
            done_ms += ((now_ms - done_ms) / period_ms - 1).max(0) * period_ms;
            let until_ms = done_ms + millis(step);
            if until_ms > now_ms {
                runtime::sleep(Duration::from_millis((until_ms - now_ms) as u64)).await;
                continue;
            }
            let (due_ms, mut next_ms) = (move |extent: &Extent| moment_after(extent.file, done_ms, period_ms), now_ms);
            let is_due = |extent: &Extent| {
                let is_due = due_ms(extent) <= until_ms;
                next_ms = if is_due { next_ms } else { next_ms.min(due_ms(extent) - 1) };
                is_due
            };
            let mut stops = self.stops(is_due).await;
            stops.sort_by_key(|stop| due_ms(&stop.extent));
            let extents = || stops.chunk_by(|a, b| a.extent == b.extent);
            let rest_max = step / (2 * extents().count().max(1) as u32);
            for stops in extents() {
                let began = runtime::now();
                self.scrub(stops, due_ms(&stops[0].extent) + period_ms / GRACE_PER_PERIOD).await;
                if saves.allows() {
                    self.save_scrubbed(due_ms(&stops[0].extent)).await?;
                }
                runtime::sleep(rest_max.min(began.elapsed() * REST_PER_EXTENT)).await;
            }
            done_ms = next_ms;
        }
    }

    async fn scrub(&self, stops: &[Stop], overdue_ms: i64) {
        let note = |replica, finding: Finding<'_>| {
            if let Finding::Flawed(flaw) = finding {
                self.note_damage(replica, flaw.offsets);
            }
        };
        let outcome = loop {
            let grace = Duration::from_millis((overdue_ms - runtime::wall_clock_ms()).max(0) as u64);
            if grace.is_zero() {
                break self.check_stops(stops, Priority::Reader, note).await;
            }
            if let Some(outcome) =
                runtime::timeout(grace.min(LEASE_TIME_MAX), self.check_stops(stops, Priority::Spare, note)).await
            {
                break outcome;
            }
        };
        if let Err(error) = outcome {
            tracing::warn!("The scrub leaves an extent for its next round: {error}");
        }
    }

    /// All that is live in the extents that are `wanted`, by extent.
    pub(super) async fn stops(&self, mut wanted: impl FnMut(&Extent) -> bool) -> Vec<Stop> {
        let (replicas, mut stops) = (self.replica_ids(), Vec::new());
        for some in replicas.chunks(64) {
            for &replica in some {
                let state = self.state.borrow();
                let Some(index) = state.replicas.get(&replica) else { continue };
                let runs = index.runs.iter().map(|run| (*run.lease, run.summary.base_offset));
                let places = runs.chain(index.unlisted.first().map(|at| (*state.current, at.batch.base_offset)));
                let places = places.filter(|(extent, _)| wanted(extent));
                stops.extend(places.map(|(extent, from)| Stop { extent, replica, from }));
            }
            runtime::pace().await;
        }
        stops.sort_unstable_by_key(|stop| (stop.extent.id, stop.replica, stop.from));
        stops
    }

    /// Examines what is still there of one extent's stops. That takes one sweep, unless its lists outgrow their memory.
    pub(super) async fn check_stops(
        &self,
        stops: &[Stop],
        priority: Priority,
        mut visit: impl FnMut(ReplicaId, Finding<'_>),
    ) -> Result<(), StoreError> {
        let (mut shares, mut bytes) = (Vec::new(), 0);
        for (number, stop) in stops.iter().enumerate() {
            let share = self.share_after(stop.replica, stop.from).filter(|share| share.extent() == stop.extent);
            bytes += share.as_ref().map_or(0, Share::memory_bytes);
            shares.extend(share);
            if bytes >= self.options.cold_bytes / 8 || number + 1 == stops.len() {
                let visit = |replica, finding: Finding<'_>| {
                    visit(replica, finding);
                    ControlFlow::Continue(())
                };
                bytes = 0;
                _ = self.examine(&mem::take(&mut shares), priority, visit).await?;
            }
            self.gate_pace(priority).await;
        }
        Ok(())
    }

    /// A new store begins now. One whose file is damaged has a whole round due.
    async fn scrubbed_until(&self, period_ms: i64) -> Result<i64, StoreError> {
        let now_ms = runtime::wall_clock_ms();
        match fs::read(&self.scrub_path()).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.save_scrubbed(now_ms).await.map(|()| now_ms),
            Err(_) => Ok(now_ms - period_ms),
            Ok(file) => {
                let saved = FORMAT.open(&file).and_then(|mut records| envelope::decode::<i64>(&mut records));
                Ok(saved.unwrap_or(now_ms - period_ms))
            }
        }
    }

    async fn save_scrubbed(&self, until_ms: i64) -> Result<(), StoreError> {
        let (mut file, path) = (FORMAT.header(), self.scrub_path());
        envelope::encode(&until_ms, &mut file);
        match fs::replace(&path, file.into()).await.during("write", &path) {
            // A restart then repeats some work.
            Err(error) if error.is_out_of_space() || error.is_out_of_descriptors() => Ok(()),
            saved => saved,
        }
    }

    fn scrub_path(&self) -> PathBuf {
        self.files.dir.join("scrub")
    }
}

/// A file's first moment after `after_ms`. Steps of the golden ratio spread any stretch of file numbers evenly.
fn moment_after(file: FileNumber, after_ms: i64, period_ms: i64) -> i64 {
    let phase_ms = ((i128::from(file.0.wrapping_mul(0x9e37_79b9)) * i128::from(period_ms)) >> 32) as i64;
    after_ms + 1 + (phase_ms - after_ms - 1).rem_euclid(period_ms)
}
