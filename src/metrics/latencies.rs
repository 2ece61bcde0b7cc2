//! A distribution of durations, in about 3 KiB.

use hdrhistogram::Histogram;
use std::time::Duration;

/// The bounds run from 8 µs to 34 s.
const BOUND_EXPONENTS: std::ops::Range<u32> = 3..25;
/// Longer times count as this long, but for the sum.
const MICROS_MAX: u64 = 2 << BOUND_EXPONENTS.end;

#[derive(Clone)]
pub struct Latencies {
    micros: Histogram<u64>,
    sum: Duration,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { micros: Histogram::new_with_max(MICROS_MAX, 1).expect("valid bounds"), sum: Duration::ZERO }
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, time: Duration) {
        self.micros.saturating_record(time.as_micros() as u64);
        self.sum += time;
    }

    pub fn add(&mut self, other: &Self) {
        self.micros.add(&other.micros).expect("all have the same bounds");
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.micros.len()
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// How many were shorter than each bound. The bounds are the powers of two of a microsecond and the points halfway
    /// between them. Those are edges of the histogram's own buckets, so the counts are exact.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bounds = BOUND_EXPONENTS.flat_map(|exponent| [2u64 << (exponent - 1), 3 << (exponent - 1)]);
        let bounds = bounds.chain([1 << BOUND_EXPONENTS.end]);
        bounds.map(|bound| (Duration::from_micros(bound), self.micros.count_between(0, bound - 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_on_both_sides_of_every_bound() {
        let bounds = Vec::from_iter(Latencies::default().cumulative().map(|(bound, _)| bound));
        let around = bounds.iter().flat_map(|bound| [*bound - Duration::from_nanos(1), *bound]);
        let times = Vec::from_iter(around.chain([Duration::ZERO, Duration::from_secs(86_400)]));
        let [mut all, mut other] = [(); 2].map(|()| Latencies::default());
        for pair in times.chunks(2) {
            all.record(pair[0]);
            other.record(pair[1]);
        }
        all.add(&other);
        for (bound, count) in all.cumulative() {
            assert_eq!(count, times.iter().filter(|time| **time < bound).count() as u64, "{bound:?}");
        }
        assert_eq!((all.count(), all.sum()), (times.len() as u64, times.iter().sum()));
    }
}
