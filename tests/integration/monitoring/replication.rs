//! What the brokers of a cluster say as one of them goes and returns.

use super::{Scrape, series::await_coordinator};
use crate::{
    groups::commit,
    harness::{Batch, Cluster, wait_for},
};

#[test]
fn a_lost_broker_shows_in_the_counts_and_in_the_lag() {
    let mut cluster = Cluster::start_apart(&[]);
    cluster.create_topic("shared", &[&[1, 2, 3], &[1, 3, 2]], &[("min.insync.replicas", "3")]);
    cluster.create_topic("apart", &[&[1], &[2], &[3]], &[]);
    for id in 1..=3 {
        cluster.client(id).produce("apart", id - 1, Batch::of(vec!["a"; 1 << id]).encode()).unwrap();
    }
    await_coordinator(&mut cluster.client(1));
    // The test is about a coordinator that outlives broker 2.
    let group = wait_for("a group on broker 1", || {
        Some(format!("g{}", fastrand::u8(..)))
            .filter(|group| commit(&mut cluster.client(1), group, "apart", 0, 1).is_ok())
    });
    (1..3).for_each(|index| commit(&mut cluster.client(1), &group, "apart", index, 1).unwrap());
    let lag = format!(r#"penstock_consumer_lag_records{{group="{group}",topic="apart"}}"#);
    let (first, omitted) = (cluster.admin_address(1), "penstock_consumer_lag_omitted_offsets");
    let healthy = [
        ("penstock_under_replicated_partitions", 0.0),
        ("penstock_under_min_isr_partitions", 0.0),
        ("penstock_leaderless_partitions", 0.0),
        (lag.as_str(), 1.0 + 3.0 + 7.0),
        (omitted, 0.0),
    ];
    let before = Scrape::showing(first, &healthy);

    cluster.node(2).kill();
    cluster.await_state("shared", 0, |state| state.in_sync.len() == 2);
    let during = Scrape::showing(first, &[("penstock_leaderless_partitions", 1.0), (&lag, 1.0 + 7.0), (omitted, 1.0)]);
    // All that it leads had a replica on broker 2, but for its partition of `apart`.
    assert_eq!(during.sum("penstock_under_replicated_partitions"), during.sum("penstock_led_partitions") - 1.0);
    assert_eq!(during.sum("penstock_under_min_isr_partitions"), 2.0);
    assert!(during.sum("penstock_isr_shrinks_total") >= before.sum("penstock_isr_shrinks_total") + 2.0);

    cluster.launch(&[2]);
    let after = Scrape::showing(first, &healthy);
    assert!(after.sum("penstock_isr_expansions_total") >= during.sum("penstock_isr_expansions_total") + 2.0);
}
