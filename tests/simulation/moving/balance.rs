//! Replicas that move by themselves, and those that must not.

use super::{
    site::{DIRS, Layout::Lone, Site, seconds, tell, wait_for},
    writer::Writer,
};
use penstock::{runtime, shard::MoveStep::*};
use std::{rc::Rc, time::Duration};

const EAGER: [(&str, &str); 3] =
    [("store.balance.interval.ms", "200"), ("store.balance.hot.bytes.per.second", "20000"), ("shards", "1")];

async fn start_writers(site: &Rc<Site>, partitions: i32) -> Vec<Writer> {
    site.create_topic(partitions, &[]).await;
    let mut writers = Vec::new();
    for index in 0..partitions {
        writers.push(Writer::start(site, index).await);
        writers[index as usize].pause.set(Duration::from_millis(100));
    }
    writers
}

async fn finish(site: &Site, writers: Vec<Writer>) {
    for writer in writers {
        writer.finish(site).await;
    }
}

async fn await_switches(site: &Site, count: usize) {
    wait_for("the balancer", async || (site.count(Switched) >= count).then_some(())).await;
}

#[test]
fn hot_replicas_spread_over_new_shards_and_then_stay_unless_that_is_turned_off() {
    tell(0, Lone, &[&EAGER[..], &[("log.dirs", DIRS[0])]].concat(), async |site| {
        let writers = start_writers(&site, 4).await;
        writers.iter().for_each(|writer| writer.pause.set(Duration::from_millis(40)));
        for is_enabled in [false, true] {
            site.settings
                .borrow_mut()
                .extend([("shards", "2".into()), ("store.balance.enable", is_enabled.to_string())]);
            site.power_cycle(0);
            seconds(if is_enabled { 2 } else { 4 }).await;
            assert_eq!(site.count(Begun), 0);
        }
        await_switches(&site, 2).await;
        seconds(6).await;
        assert_eq!((site.count(Begun), site.count(Switched)), (2, 2));
        finish(&site, writers).await;
    });
}

#[test]
fn an_even_load_and_a_burst_move_nothing() {
    tell(0, Lone, &EAGER, async |site| {
        let writers = start_writers(&site, 4).await;
        seconds(5).await;
        let dir = site.settled_dir(0, 0).await;
        for (index, writer) in (0..).zip(&writers) {
            if site.settled_dir(0, index).await == dir {
                writer.pause.set(Duration::from_millis(10));
            }
        }
        runtime::sleep(Duration::from_millis(1600)).await;
        writers.iter().for_each(|writer| writer.pause.set(Duration::from_millis(100)));
        seconds(5).await;
        assert_eq!(site.count(Begun), 0);
    });
}

#[test]
fn a_full_disk_is_relieved_of_all_but_what_an_operator_put_there_and_never_onto_a_cordoned_one() {
    tell(0, Lone, &EAGER, async |site| {
        site.configure("cordoned.log.dirs", DIRS[1]).await;
        let mut ends = Vec::new();
        for writer in start_writers(&site, 4).await {
            ends.push(writer.stop().await);
        }
        for index in 0..3 {
            assert_eq!(site.wish(0, index, 0).await, None);
        }
        let capacity = site.disk(0, 0).used_bytes() * 4 / 3;
        (0..2).for_each(|dir| site.disk(0, dir).set_capacity(capacity));
        seconds(10).await;
        assert_eq!(site.count(Begun), 0);

        site.power_cycle(0);
        site.configure("cordoned.log.dirs", "").await;
        await_switches(&site, 1).await;
        seconds(10).await;
        for (index, end) in (0..).zip(ends) {
            assert_eq!(site.settled_dir(0, index).await, usize::from(index == 3));
            site.check(index, 0, end).await;
        }
    });
}
