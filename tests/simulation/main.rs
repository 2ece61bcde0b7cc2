//! A lone broker and whole clusters on the simulated platform, under real protocol traffic and seeded faults.
//!
//! Each test runs seeds from 0 for some seconds. `PENSTOCK_SEEDS=0..10000` or `PENSTOCK_SEEDS=17` selects others,
//! `PENSTOCK_LOG=1` shows the broker's log and the faults, and `--nocapture` shows what an average seed exercised.

mod admin;
mod audit;
mod broker;
mod caller;
mod cluster;
mod commits;
mod compaction;
mod consumer;
mod crashes;
mod dice;
mod full_disk;
mod history;
mod moving;
mod partition;
mod producer;
mod repairs;
mod rot;
mod run;
mod seeds;
mod trio;
mod truth;

use penstock::runtime::sim::Sim;
use std::time::Duration;

#[test]
fn crashes_lose_repeat_and_reorder_nothing_acknowledged() {
    seeds::check(Duration::from_secs(15), |sim| crashes::scenario(sim, None));
}

#[test]
fn flipped_bits_are_reported_and_never_served_or_cut() {
    seeds::check(Duration::from_secs(5), rot::scenario);
}

#[test]
fn without_the_sync_of_extents_the_checker_finds_a_loss() {
    let failure = |seed| seeds::attempt(seed, |sim| crashes::scenario(sim, Some(broker::EXTENT))).err();
    // Most seeds fail sooner, because the broker notices the damage and refuses to start.
    assert!((0..200).filter_map(failure).any(|message| message.starts_with(history::LOSS)));
}

#[test]
fn clusters_keep_their_promises() {
    seeds::check(Duration::from_secs(20), cluster::scenario);
}

fn assert_replays<F: Future + 'static>(scenario: fn(Sim) -> F) {
    let digest = move |seed| {
        seeds::attempt(seed, async move |sim| {
            scenario(sim.clone()).await;
            sim.digest()
        })
        .unwrap()
    };
    let first = [0, 1, 2].map(digest);
    // Another thread has other addresses, and other keys for its hash maps.
    assert_eq!(first, std::thread::spawn(move || [0, 1, 2].map(digest)).join().unwrap());
    assert_ne!(first[0], first[1]);
}

#[test]
fn a_seed_replays_exactly() {
    assert_replays(|sim| crashes::scenario(sim, None));
}

#[test]
fn a_seed_of_several_nodes_replays_exactly() {
    assert_replays(cluster::scenario);
}
