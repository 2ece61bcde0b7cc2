//! Choices, all from the simulator's seed.

use penstock::runtime;
use std::{ops::RangeInclusive, time::Duration};

pub fn within(range: RangeInclusive<i64>) -> i64 {
    range.start() + (runtime::random() % (range.end() - range.start() + 1) as u64) as i64
}

pub fn one_in(count: i64) -> bool {
    within(1..=count) == 1
}

pub fn pick<T: Clone>(items: &[T]) -> T {
    items[within(1..=items.len() as i64) as usize - 1].clone()
}

/// From 1 to `most`, with each power of two about as likely as the next.
pub fn magnitude(most: i64) -> i64 {
    let ceiling = most >> within(0..=most.ilog2().into());
    within(ceiling / 2 + 1..=ceiling)
}

pub async fn pause(most: Duration) {
    runtime::sleep(Duration::from_micros(magnitude(most.as_micros() as i64) as u64)).await;
}

pub fn shuffled<T>(mut items: Vec<T>) -> Vec<T> {
    fastrand::Rng::with_seed(runtime::random()).shuffle(&mut items);
    items
}
