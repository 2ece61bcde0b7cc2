//! A crash, a silent controller or a bad disk at each step of a move.

use super::{
    site::{Layout::*, seconds, tell, wait_for},
    writer::Writer,
};
use kafka_protocol::ResponseError::KafkaStorageError;
use penstock::{
    runtime,
    shard::MoveStep::{self, *},
};
use std::time::Duration;

pub const STEPS: [MoveStep; 6] = [Begun, Copied, Draining, Paused, Synced, Switched];

/// Each step with a seed, at the step itself and up to a few syncs after it.
fn moments(first_seed: u64) -> impl Iterator<Item = (u64, (MoveStep, bool))> {
    (first_seed..).zip(STEPS.into_iter().flat_map(|step| [(step, false), (step, true)]))
}

async fn linger(is_later: bool) {
    if is_later {
        runtime::sleep(Duration::from_micros(2000 + runtime::random() % 6000)).await;
    }
}

#[test]
fn a_kill_or_power_cut_at_any_step_loses_nothing_and_leaves_one_copy() {
    let cases = [(Lone, 0, false), (Lone, 0, true), (Apart(1), 0, true), (Apart(2), 1, true)];
    for (first_seed, (layout, id, cuts_power)) in (0..).step_by(100).zip(cases) {
        for (seed, (step, is_later)) in moments(first_seed) {
            tell(seed, layout, &[], async move |site| {
                site.create_topic(1, &[]).await;
                let writer = Writer::start(&site, 0).await;
                site.move_until(id, step).await;
                linger(is_later).await;
                site.kill(id);
                if cuts_power {
                    site.power_cycle(id)
                } else {
                    site.launch(id)
                }
                let dir = site.settled_dir(id, 0).await;
                writer.finish(&site).await;
                site.await_emptied(id, 1 - dir).await;
            });
        }
    }
}

#[test]
fn a_move_that_a_restart_has_interrupted_begins_again() {
    tell(1, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        let writer = Writer::start(&site, 0).await;
        let (_, to) = site.move_until(0, Draining).await;
        site.power_cycle(0);
        assert_eq!(site.settled_dir(0, 0).await, to);
        writer.finish(&site).await;
    });
}

#[test]
fn an_interrupted_move_of_a_replica_that_has_no_batch_yet_begins_again() {
    tell(1, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        site.disk(0, site.settled_dir(0, 0).await).slow_down(Duration::from_secs(2));
        let (from, to) = site.move_until(0, Synced).await;
        site.power_cycle(0);
        site.disk(0, from).heal();
        assert_eq!(site.settled_dir(0, 0).await, to);
    });
}

#[test]
fn no_pause_begins_while_the_controller_is_unreachable() {
    tell(1, Apart(1), &[], async |site| {
        site.create_topic(1, &[]).await;
        let writer = Writer::start(&site, 0).await;
        writer.pause.set(Duration::from_millis(200));
        let (_, to) = site.move_until(0, Begun).await;
        site.sim.isolate(site.controller());
        seconds(45).await;
        writer.await_progress().await;
        assert_eq!(site.count(Draining), 0);
        site.sim.rejoin(site.controller());
        assert_eq!(site.settled_dir(0, 0).await, to);
        writer.finish(&site).await;
    });
}

#[test]
fn a_source_stays_paused_until_a_lost_or_late_switch_is_settled() {
    let cases = [true, false].into_iter().flat_map(|asks| [(asks, 1), (asks, 15)]);
    let cases = cases.flat_map(|case| [(case, false), (case, true)]);
    for (seed, ((holds_request, outage), is_cancelled)) in (0..).zip(cases) {
        tell(seed, Apart(1), &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start(&site, 0).await;
            let (from, to) = site.move_until(0, Synced).await;
            let mut link = [&site.hosts[0], site.controller()];
            link.rotate_left(usize::from(!holds_request));
            site.sim.partition(link[0], link[1]);
            runtime::sleep(Duration::from_millis(100)).await;
            let acknowledged = writer.acknowledged.get();
            if is_cancelled {
                assert_eq!(site.wish(0, 0, from).await, None);
            }
            seconds(outage).await;
            assert_eq!((writer.acknowledged.get(), site.count(Resumed) + site.count(Switched)), (acknowledged, 0));
            site.sim.heal(link[0], link[1]);
            writer.await_progress().await;
            assert_eq!(site.settled_dir(0, 0).await, if is_cancelled { from } else { to });
            let end = writer.finish(&site).await;
            site.power_cycle(0);
            site.check(0, 0, end).await;
        });
    }
}

#[test]
fn the_controller_may_lose_power_as_it_takes_the_switch() {
    for seed in 0..6 {
        tell(seed, Apart(1), &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start(&site, 0).await;
            let (_, to) = site.move_until(0, Synced).await;
            linger(seed > 0).await;
            site.power_cycle(1);
            assert_eq!(site.settled_dir(0, 0).await, to);
            writer.finish(&site).await;
        });
    }
}

#[test]
fn a_target_that_fails_or_hangs_before_the_switch_leaves_the_replica_where_it_is() {
    let cases = [Begun, Copied, Draining, Paused].into_iter().flat_map(|step| [(step, false), (step, true)]);
    for (seed, (step, hangs)) in (0..).zip(cases) {
        let (layout, id) = if seed % 3 == 0 { (Apart(2), 1) } else { (Lone, 0) };
        tell(seed, layout, &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start(&site, 0).await;
            let (from, to) = site.move_until(id, step).await;
            writer.pause.set(Duration::from_millis(100));
            if hangs {
                site.disk(id, to).hang()
            } else {
                site.disk(id, to).fail()
            }
            let began = runtime::now();
            seconds(1).await;
            writer.await_progress().await;
            assert!(began.elapsed() < Duration::from_secs(5), "the pause was not called off");
            assert_eq!(site.settled_dir(id, 0).await, from);
            assert_eq!(site.wish(id, 0, to).await, Some(KafkaStorageError));
            writer.await_progress().await;

            site.disk(id, to).heal();
            site.power_cycle(id);
            site.settled_dir(id, 0).await;
            writer.finish(&site).await;
        });
    }
}

#[test]
fn either_disk_may_fail_at_any_step_and_come_back_at_the_next_start() {
    for (seed, (step, is_source)) in moments(0) {
        tell(seed, Lone, &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start(&site, 0).await;
            let (from, to) = site.move_until(0, step).await;
            writer.pause.set(Duration::from_millis(100));
            let disk = site.disk(0, if is_source { from } else { to });
            disk.fail();
            seconds(3).await;
            // Once without the disk, when the other copy must be neither served nor deleted.
            site.power_cycle(0);
            seconds(3).await;
            disk.heal();
            site.power_cycle(0);
            let dir = site.settled_dir(0, 0).await;
            writer.finish(&site).await;
            site.await_emptied(0, 1 - dir).await;
        });
    }
}

#[test]
fn a_move_to_a_disk_that_fills_is_given_up_and_frees_its_space() {
    tell(0, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        let writer = Writer::start(&site, 0).await;
        let (from, to) = site.move_until(0, Copied).await;
        let disk = site.disk(0, to);
        disk.set_capacity(disk.used_bytes() + 700_000);
        assert_eq!(site.settled_dir(0, 0).await, from);
        writer.finish(&site).await;
        site.await_emptied(0, to).await;

        assert_eq!(site.wish(0, 0, to).await, None);
        assert_eq!((site.settled_dir(0, 0).await, site.count(Begun)), (from, 1), "what cannot fit is not begun");
    });
}

#[test]
fn a_replica_moves_off_a_full_disk() {
    tell(0, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        let writer = Writer::start(&site, 0).await;
        let disk = site.disk(0, site.settled_dir(0, 0).await);
        disk.set_capacity(disk.used_bytes());
        wait_for("the disk to fill", async || {
            let acknowledged = writer.acknowledged.get();
            seconds(2).await;
            (writer.acknowledged.get() == acknowledged).then_some(())
        })
        .await;
        let (from, _) = site.move_until(0, Switched).await;
        writer.finish(&site).await;
        site.await_emptied(0, from).await;
    });
}
