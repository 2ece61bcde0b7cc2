//! Whole nodes of every role start and stop, in the simulator.

mod disks;
mod orders;
mod site;

use crate::runtime::{self, sim};
use futures_util::future::join_all;
use site::{COMBINED, Running, SEPARATE, Site, TIME_TO_FORM};
use std::time::Duration;

#[test]
fn a_whole_cluster_stops_quickly_and_cleanly() {
    for (seed, roles) in (0..12).zip([COMBINED, SEPARATE, &["broker,controller"]].into_iter().cycle()) {
        sim::run(seed, async move |sim| {
            let site = Site::new(&sim, roles);
            let stop_soon = async |node: Running| {
                runtime::sleep(Duration::from_millis(runtime::random() % [1, 20, 400][seed as usize / 4])).await;
                node.stop_within(Duration::from_millis(if roles.len() == 1 { 200 } else { 2000 })).await;
            };
            join_all(site.form().await.into_iter().map(stop_soon)).await;
            for (id, roles) in roles.iter().enumerate() {
                assert_eq!(site.inspect(id).await, if roles.contains("broker") { (true, 2) } else { (false, 0) });
            }
        });
    }
}

#[test]
fn a_node_that_waits_for_its_cluster_obeys_a_stop() {
    for (roles, id) in [(COMBINED, 0), (SEPARATE, 0), (SEPARATE, 3)] {
        sim::run(0, async move |sim| {
            let node = Site::new(&sim, roles).start(id);
            runtime::sleep(TIME_TO_FORM).await;
            assert!(node.process.is_running());
            node.stop_within(Duration::from_millis(200)).await;
        });
    }
}

#[test]
fn a_clean_stop_does_not_hide_a_crash_that_no_controller_has_heard_of() {
    for crashes in [false, true] {
        sim::run(0, async move |sim| {
            let site = Site::new(&sim, &["controller", "broker"]);
            let [controller, broker] = site.form().await.try_into().ok().unwrap();
            controller.process.kill();
            match crashes {
                true => site.hosts[1].cut_power(),
                false => broker.stop_within(TIME_TO_FORM).await,
            }
            let unregistered = site.start(1);
            runtime::sleep(TIME_TO_FORM).await;
            unregistered.stop_within(TIME_TO_FORM).await;
            assert_eq!(site.inspect(1).await.0, !crashes);
        });
    }
}
