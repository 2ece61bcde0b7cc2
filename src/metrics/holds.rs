//! How long quotas hold each client's connections. Clients choose their ids, so every table here is bounded.

use super::{label, record};
use crate::runtime::{self, Instant};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

const CLIENTS_MAX: usize = 1000;
/// A client that has not been held for this long gives up its place.
const MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientName {
    pub user: Arc<str>,
    pub id: Arc<str>,
}

impl ClientName {
    pub fn new(user: &str, id: &[u8]) -> Self {
        Self { user: label(user.as_bytes()).into(), id: label(id).into() }
    }
}

/// Counts the time until it is dropped.
pub struct Hold(Option<(ClientName, Instant)>);

impl Hold {
    pub fn begin(client: &ClientName) -> Self {
        let mut hold = Self(None);
        record(|_| hold.0 = Some((client.clone(), runtime::now())));
        hold
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Some((client, since)) = self.0.take() else { return };
        let time = runtime::now_if_running().unwrap_or(since) - since;
        record(|tally| {
            tally.held += time;
            if tally.held_lately.len() < CLIENTS_MAX || tally.held_lately.contains_key(&client) {
                *tally.held_lately.entry(client).or_default() += time;
            }
        });
    }
}

/// Sums what all shards report.
#[derive(Default)]
pub struct HoldTotals(BTreeMap<ClientName, Total>);

struct Total {
    time: Duration,
    grew_at: Instant,
}

impl HoldTotals {
    pub fn add(&mut self, now: Instant, held_lately: BTreeMap<ClientName, Duration>) {
        self.0.retain(|_, total| now - total.grew_at < MEMORY);
        for (client, time) in held_lately {
            if self.0.len() < CLIENTS_MAX || self.0.contains_key(&client) {
                let total = self.0.entry(client).or_insert(Total { time: Duration::ZERO, grew_at: now });
                *total = Total { time: total.time + time, grew_at: now };
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClientName, Duration)> {
        self.0.iter().map(|(client, total)| (client, total.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_counts_on_for_its_clients_and_makes_room_as_they_fall_quiet() {
        let (start, second) = (Instant::default(), Duration::from_secs(1));
        let held =
            |ids: &[usize]| ids.iter().map(|id| (ClientName::new("", id.to_string().as_bytes()), second)).collect();
        let mut totals = HoldTotals::default();
        totals.add(start, held(&Vec::from_iter(0..CLIENTS_MAX)));
        totals.add(start + MEMORY / 2, held(&[7, 5000]));
        assert_eq!(totals.iter().count(), CLIENTS_MAX);
        totals.add(start + MEMORY, held(&[5000]));
        let left = Vec::from_iter(totals.iter().map(|(client, time)| (&*client.id, time)));
        assert_eq!(left, [("5000", second), ("7", 2 * second)]);
    }
}
