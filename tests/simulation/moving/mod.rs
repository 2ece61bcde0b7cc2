//! Stories of replicas that move between the disks and shards of a broker.

mod balance;
mod faults;
mod site;
mod writer;

use kafka_protocol::{
    ResponseError::*,
    messages::{
        DeleteRecordsRequest, DeleteTopicsRequest,
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
    },
};
use penstock::{runtime, shard::MoveStep::*};
use site::{DIRS, Layout::*, seconds, tell, topic, wait_for};
use std::time::Duration;
use writer::{FILL, Writer, request};

#[test]
fn a_leader_or_follower_moves_there_and_back_under_load() {
    for (seed, (layout, id)) in (0..).zip([(Lone, 0), (Lone, 0), (Lone, 0), (Apart(3), 0), (Apart(3), 1)]) {
        tell(seed, layout, &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start(&site, 0).await;
            let mut left = 0;
            for _ in 0..3 {
                let (from, to) = site.move_until(id, Switched).await;
                assert_eq!(site.settled_dir(id, 0).await, to);
                writer.await_progress().await;
                left = from;
            }
            let end = writer.finish(&site).await;
            assert_eq!(site.count(Resumed), 0);
            site.await_emptied(id, left).await;
            site.power_cycle(id);
            site.check(0, 0, end).await;
        });
    }
}

#[test]
fn a_moving_leader_answers_what_it_took_so_a_plain_producer_repeats_nothing() {
    for (seed, layout) in (0..).zip([Lone, Apart(3)]) {
        tell(seed, layout, &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start_as(&site, 0, false).await;
            // So that a batch is always waiting for its sync.
            writer.pause.take();
            (0..2).for_each(|dir| site.disk(0, dir).slow_down(Duration::from_millis(10)));
            for _ in 0..3 {
                site.move_until(0, Draining).await;
                site.settled_dir(0, 0).await;
                writer.await_progress().await;
            }
            writer.finish(&site).await;
        });
    }
}

#[test]
fn the_new_copy_knows_the_producers_even_after_a_power_cut() {
    tell(1, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        let end = Writer::start(&site, 0).await.stop().await;
        site.move_until(0, Switched).await;
        for _ in 0..2 {
            assert_eq!(site.produce(0, &request(0, Some(end - 5), None, Some(b""))).await, Ok(end - 5));
            assert_eq!(
                site.produce(0, &request(0, Some(end + 1), None, Some(b""))).await,
                Err(OutOfOrderSequenceNumber)
            );
            site.power_cycle(0);
        }
    });
}

#[test]
fn a_producers_second_batch_waits_for_the_first_that_the_pause_refused() {
    tell(1, Apart(1), &[], async |site| {
        site.create_topic(1, &[]).await;
        site.move_until(0, Synced).await;
        site.sim.partition(site.controller(), &site.hosts[0]);
        let write = async |sequence| site.produce(0, &request(0, Some(sequence), None, Some(b""))).await;
        assert_eq!(write(0).await, Err(NotLeaderOrFollower));
        site.sim.heal(site.controller(), &site.hosts[0]);
        site.settled_dir(0, 0).await;
        assert_eq!([write(1).await, write(0).await, write(1).await], [Err(NotLeaderOrFollower), Ok(0), Ok(1)]);
    });
}

#[test]
fn a_move_keeps_to_the_throttle_and_shows_its_lag() {
    tell(1, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        let end = Writer::start(&site, 0).await.stop().await;
        let bytes = site.replicas(0).await[0].1.partition_size;
        site.throttle(bytes as u64 / 20).await;
        let (began, (_, to)) = (runtime::now(), site.move_until(0, Begun).await);
        seconds(10).await;
        let future = site.future(0).await.unwrap();
        assert!((bytes * 45 / 100..bytes * 55 / 100).contains(&future.partition_size), "{future:?} of {bytes}");
        assert!((FILL * 4 / 10..FILL * 7 / 10).contains(&(end - future.offset_lag)), "{future:?} of {end}");
        assert_eq!(site.settled_dir(0, 0).await, to);
        assert!((19..23).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    });
}

#[test]
fn only_four_moves_run_at_once_and_the_rest_show_as_waiting() {
    tell(1, Lone, &[], async |site| {
        site.create_topic(12, &[]).await;
        site.throttle(1).await;
        let mut wished = Vec::new();
        for index in 0..12 {
            site.produce(0, &request(index, None, None, Some(&[0; 1000]))).await.unwrap();
            wished.push(1 - site.settled_dir(0, index).await);
            assert_eq!(site.wish(0, index, wished[index as usize]).await, None);
        }
        seconds(5).await;
        assert_eq!((site.count(Begun), site.replicas(0).await.len()), (4, 24));
        site.throttle(1 << 30).await;
        for (index, dir) in (0..).zip(wished) {
            assert_eq!(site.settled_dir(0, index).await, dir);
        }
    });
}

#[test]
fn naming_the_present_directory_cancels_a_move_at_any_step() {
    for (seed, step) in (0..).zip(faults::STEPS) {
        tell(seed, Lone, &[], async move |site| {
            site.create_topic(1, &[]).await;
            let writer = Writer::start(&site, 0).await;
            let (from, to) = site.move_until(0, step).await;
            assert_eq!(site.wish(0, 0, from).await, None);
            seconds(1).await;
            assert_eq!(site.settled_dir(0, 0).await, from);
            writer.finish(&site).await;
            site.await_emptied(0, to).await;
        });
    }
}

#[test]
fn records_deleted_during_a_move_stay_deleted() {
    // Behind the new copy's end, ahead of it, and all of them.
    for (seed, start) in (0..).zip([Some(5), Some(FILL - 5), None]) {
        tell(seed, Lone, &[], async move |site| {
            site.create_topic(1, &[]).await;
            let end = Writer::start(&site, 0).await.stop().await;
            let start = start.unwrap_or(end);
            site.throttle(100_000).await;
            let (_, to) = site.move_until(0, Begun).await;
            seconds(4).await;
            let delete = async |before| {
                let listed = DeleteRecordsTopic::default().with_name(topic());
                let listed = listed.with_partitions(vec![DeleteRecordsPartition::default().with_offset(before)]);
                let request = DeleteRecordsRequest::default().with_topics(vec![listed]).with_timeout_ms(2000);
                site.call(0, &request, 2).await.topics[0].partitions[0].low_watermark
            };
            assert_eq!(delete(start).await, start);
            assert_eq!(site.settled_dir(0, 0).await, to);
            site.power_cycle(0);
            assert_eq!(delete(0).await, start);
            site.check(0, start, end).await;
            assert_eq!(site.produce(0, &request(0, Some(end - 1), None, Some(b""))).await, Ok(end - 1));
        });
    }
}

#[test]
fn a_topic_deleted_during_a_move_leaves_neither_copy() {
    for (seed, step) in (0..).zip(faults::STEPS) {
        tell(seed, Lone, &[], async move |site| {
            site.create_topic(1, &[]).await;
            Writer::start(&site, 0).await.stop().await;
            site.move_until(0, step).await;
            let request = DeleteTopicsRequest::default().with_topic_names(vec![topic()]);
            assert_eq!(site.call(0, &request, 5).await.responses[0].error_code, 0);
            site.await_emptied(0, 0).await;
            site.await_emptied(0, 1).await;
            assert!(site.replicas(0).await.is_empty());
        });
    }
}

#[test]
fn the_new_copy_follows_a_truncation_of_the_source() {
    for seed in 0..2 {
        tell(seed, Apart(3), &[], async move |site| {
            site.create_topic(1, &[]).await;
            let end = Writer::start(&site, 0).await.stop().await;
            let (_, to) = site.move_until(0, Begun).await;
            let both_ways = |change: fn(&_, &_, &_)| {
                site.hosts[1..].iter().for_each(|other| change(&site.sim, &site.hosts[0], other));
                site.hosts[1..].iter().for_each(|other| change(&site.sim, other, &site.hosts[0]));
            };
            both_ways(runtime::sim::Sim::partition);
            assert!(site.produce(0, &request(0, None, None, Some(b"never committed"))).await.is_err());
            seconds(25).await;
            assert_eq!(site.future(0).await.unwrap().offset_lag, 0);
            for number in end..end + 3 {
                let request = request(0, None, None, Some(&writer::value(number)));
                assert_eq!(site.produce(1, &request).await.or(site.produce(2, &request).await), Ok(number));
            }

            // The hang holds the switch back.
            site.disk(0, to).hang();
            both_ways(runtime::sim::Sim::heal);
            wait_for("a truncation", async || (site.seen.truncations.get() > 0).then_some(())).await;
            assert_eq!(site.count(Switched), 0);
            site.disk(0, to).release();
            assert_eq!(site.settled_dir(0, 0).await, to);
            site.check(0, 0, end + 3).await;
            assert_eq!(site.seen.truncations.get(), 1, "the new copy needs no truncation of its own");
        });
    }
}

#[test]
fn a_copy_that_has_taken_a_value_gets_its_tombstone_and_compaction_then_goes_on() {
    for (seed, is_cancelled) in (0..).zip([false, false, true]) {
        tell(seed, Lone, &[("log.cleaner.backoff.ms", "50")], async move |site| {
            let eager =
                [("cleanup.policy", "compact"), ("delete.retention.ms", "100"), ("max.compaction.lag.ms", "100")];
            site.create_topic(1, &eager).await;
            let write = async |key: u8, value| site.produce(0, &request(0, None, Some(&[key]), value)).await.unwrap();
            let await_keys = async |end, expected: Vec<u8>| {
                let keys = async || {
                    Vec::from_iter(site.records(0, 0, 0, end).await.iter().map(|it| it.1.as_ref().unwrap()[0]))
                };
                wait_for("compaction", async || (keys().await == expected).then_some(())).await;
            };
            for key in (0..30).flat_map(|key| [key, key]) {
                write(key, Some(&[0; 10_000])).await;
            }
            await_keys(60, (0..30).collect()).await;

            site.throttle(5000).await;
            let (from, to) = site.move_until(0, Copied).await;
            write(0, None).await;
            write(30, Some(b"")).await;
            seconds(30).await;
            assert_eq!(site.records(0, 0, 0, 62).await.len(), 32, "a moving replica is not compacted");
            let dir = if is_cancelled { from } else { to };
            assert_eq!(site.wish(0, 0, dir).await, None);
            assert_eq!(site.settled_dir(0, 0).await, dir);
            if seed == 1 {
                site.power_cycle(0);
            }
            await_keys(62, (1..=30).collect()).await;
        });
    }
}

#[test]
fn a_wish_for_a_replica_that_is_not_here_yet_is_remembered() {
    tell(1, Lone, &[], async |site| {
        for index in 0..4 {
            assert_eq!(site.wish(0, index, 1).await, Some(UnknownTopicOrPartition));
        }
        site.create_topic(4, &[]).await;
        for index in 0..4 {
            assert_eq!(site.settled_dir(0, index).await, 1);
        }
    });
}

#[test]
fn nothing_moves_to_a_cordoned_directory() {
    tell(1, Lone, &[], async |site| {
        site.create_topic(1, &[]).await;
        let writer = Writer::start(&site, 0).await;
        site.throttle(100_000).await;
        let (from, to) = site.move_until(0, Copied).await;
        site.configure("cordoned.log.dirs", DIRS[to]).await;
        assert_eq!(site.settled_dir(0, 0).await, from);
        assert_eq!(site.wish(0, 0, to).await, Some(InvalidReplicaAssignment));
        site.configure("cordoned.log.dirs", DIRS[from]).await;
        site.throttle(1 << 30).await;
        assert_eq!(site.move_until(0, Switched).await, (from, to));
        writer.finish(&site).await;
    });
}
