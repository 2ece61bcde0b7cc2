//! Deals a topic's replicas over brokers.
//!
//! Preferred leaders go round the brokers. Each follower then goes, by the first rule that tells the brokers apart, to:
//! 1. the rack that has the fewest replicas of the partition;
//! 2. the broker that has the fewest replicas of the topic;
//! 3. the broker that has followed this leader least, so that a failure's load spreads;
//! 4. the broker that has the fewest replicas in all.

use crate::metadata::{Broker, Image};
use crate::types::BrokerId;
use std::hash::{BuildHasher, Hash};

/// A topic repeats its placement from here on, or sooner if that is perfectly even, which keeps its record small.
const PATTERN_MAX: usize = 1024;

/// The replicas of the first partitions of `count`; the others cycle through these. Needs `1..=brokers.len()` replicas.
pub(super) fn spread(image: &Image, brokers: &[&Broker], count: usize, replicas: usize) -> Vec<Vec<BrokerId>> {
    // Without this, topics of one partition would fall into fixed groups of brokers.
    let placed: usize = brokers.iter().map(|broker| image.load(broker.id).replicas).sum();
    let mut brokers = brokers.to_vec();
    brokers.sort_by_cached_key(|broker| (image.load(broker.id).preferred, image.load(broker.id).replicas, broker.id));
    let size = brokers.len();
    let racks: Vec<_> = brokers.iter().map(|own| brokers.iter().take_while(|b| b.rack != own.rack).count()).collect();
    let held_before: Vec<_> = brokers.iter().map(|broker| image.load(broker.id).replicas).collect();

    let mut held = vec![0; size];
    let mut followed = vec![vec![0; size]; size.min(count)];
    let mut pattern = Vec::new();
    for leader in (0..size).cycle().take(count.min(PATTERN_MAX.next_multiple_of(size))) {
        if leader == 0 {
            if pattern.len() >= size * (size - 1).max(1) && is_even(&held) && followed.iter().all(|row| is_even(row)) {
                break;
            }
            // The round's leaders are settled, so they count before its followers are chosen.
            held.iter_mut().take(count - pattern.len()).for_each(|held| *held += 1);
        }
        let (mut taken, mut in_rack) = (vec![false; size], vec![0; size]);
        let mut list = Vec::with_capacity(replicas);
        let mut next = leader;
        loop {
            list.push(brokers[next].id);
            taken[next] = true;
            in_rack[racks[next]] += 1;
            if list.len() == replicas {
                break;
            }
            let burden = |&at: &usize| {
                let chance = scramble((placed, pattern.len(), at));
                (in_rack[racks[at]], held[at], followed[leader][at], held_before[at], chance)
            };
            next = (0..size).filter(|&at| !taken[at]).min_by_key(burden).expect("no more replicas than brokers");
            held[next] += 1;
            followed[leader][next] += 1;
        }
        pattern.push(list);
    }
    pattern
}

/// Disregards zeros: a leader is not followed by itself, nor from its own rack.
fn is_even(counts: &[usize]) -> bool {
    let most = counts.iter().max();
    counts.iter().all(|count| *count == 0 || Some(count) == most)
}

fn scramble(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}
