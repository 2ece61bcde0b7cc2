//! Counts and times records at one point of their way: their acknowledgement, or their delivery. Does no I/O.
//!
//! Times run from the start of the run. Throughput counts what arrives within the measured window. Latency counts
//! whatever arrives after the warm-up, however late, so a stall at the end of a run still shows.

use super::report::{Latency, Stage};
use hdrhistogram::Histogram;
use std::{ops::Range, time::Duration};

const MICROS_MAX: u64 = 24 * 3600 * 1_000_000;

pub struct Meter {
    window: Range<Duration>,
    in_window: u64,
    measured: Histogram<u64>,
    /// Since the last progress line.
    recent: Histogram<u64>,
}

impl Meter {
    pub fn new(window: Range<Duration>) -> Self {
        let histogram = Histogram::new_with_max(MICROS_MAX, 3).expect("the bounds are constants");
        Self { window, in_window: 0, measured: histogram.clone(), recent: histogram }
    }

    pub fn record(&mut self, records: u64, due: Duration, now: Duration) {
        let micros = now.saturating_sub(due).as_micros() as u64;
        self.recent.saturating_record_n(micros, records);
        if now >= self.window.start {
            self.measured.saturating_record_n(micros, records);
        }
        if self.window.contains(&now) {
            self.in_window += records;
        }
    }

    /// Ends the window early.
    pub fn close(&mut self, now: Duration) {
        self.window.end = now.clamp(self.window.start, self.window.end);
    }

    pub fn measured_for(&self) -> Duration {
        self.window.end - self.window.start
    }

    pub fn measured(&self, record_bytes: usize) -> Stage {
        stage(self.in_window, record_bytes, self.measured_for(), &self.measured)
    }

    /// What arrived since the last call, which was `elapsed` ago.
    pub fn take_recent(&mut self, record_bytes: usize, elapsed: Duration) -> Stage {
        let stage = stage(self.recent.len(), record_bytes, elapsed, &self.recent);
        self.recent.reset();
        stage
    }
}

fn stage(records: u64, record_bytes: usize, elapsed: Duration, micros: &Histogram<u64>) -> Stage {
    let records_per_second = if elapsed.is_zero() { 0.0 } else { records as f64 / elapsed.as_secs_f64() };
    let latency_us = (!micros.is_empty()).then(|| Latency {
        mean: micros.mean().round() as u64,
        p50: micros.value_at_quantile(0.5),
        p90: micros.value_at_quantile(0.9),
        p99: micros.value_at_quantile(0.99),
        p99_9: micros.value_at_quantile(0.999),
        p99_99: micros.value_at_quantile(0.9999),
        max: micros.max(),
    });
    Stage { records, records_per_second, bytes_per_second: records_per_second * record_bytes as f64, latency_us }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_and_a_late_arrival_still_counts_as_slow() {
        let at = Duration::from_millis;
        let mut meter = Meter::new(at(1000)..at(3000));
        meter.record(500, at(0), at(900));
        meter.record(98, at(1500), at(1501));
        meter.record(2, at(2900), at(7900));
        let stage = meter.measured(10);
        assert_eq!((stage.records, stage.bytes_per_second), (98, 490.0));
        let latency = stage.latency_us.unwrap();
        assert_eq!((latency.p90, latency.p99 / 10_000), (1000, 500));
    }
}
