//! Seeded choices.

use std::{cell::Cell, ops::RangeInclusive, time::Duration};

pub(super) struct Chance(Cell<u64>);

impl Chance {
    pub fn new(seed: u64) -> Self {
        Self(Cell::new(seed))
    }

    /// An independent series.
    pub fn fork(&self) -> Self {
        Self::new(self.draw(|random| random.u64(..)))
    }

    pub fn draw<T>(&self, draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        let mut random = fastrand::Rng::with_seed(self.0.get());
        let drawn = draw(&mut random);
        self.0.set(random.get_seed());
        drawn
    }

    pub fn below(&self, bound: usize) -> usize {
        self.draw(|random| random.u64(..bound as u64)) as usize
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn within(&self, range: &RangeInclusive<Duration>) -> Duration {
        let nanos = range.start().as_nanos() as u64..=range.end().as_nanos() as u64;
        Duration::from_nanos(self.draw(|random| random.u64(nanos)))
    }

    /// Mostly up to `usual`, and now and then twenty times that, which is what reorders things.
    pub fn latency(&self, usual: Duration) -> Duration {
        self.within(&(usual / 8..=if self.one_in(16) { usual * 20 } else { usual }))
    }
}
