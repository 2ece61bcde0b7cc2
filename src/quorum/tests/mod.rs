//! Controllers alone, without brokers, in the simulator. `QUORUM_SEEDS=500` runs each test on more seeds.

mod bad_input;
mod elections;
mod faults;
mod founding;
mod lone;
mod membership;
mod recovery;
mod rig;
mod seat;

use super::*;
use crate::runtime::{now, random, sim, sleep};
use rig::Rig;
use seat::Seat;
use std::time::Duration;

const LOG: &str = "/data/metadata/log";

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn below(bound: usize) -> usize {
    random() as usize % bound
}

fn on_seeds<F: Future<Output = ()> + 'static>(usual: u64, test: impl Fn(Rc<Rig>) -> F + Copy + 'static) {
    let count = std::env::var("QUORUM_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).for_each(|seed| sim::run(seed, move |sim| test(Rig::new(sim))));
}

async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = now() + Duration::from_secs(60);
    while !condition() {
        assert!(now() < deadline, "timed out waiting until {what}");
        sleep(ms(2)).await;
    }
}
