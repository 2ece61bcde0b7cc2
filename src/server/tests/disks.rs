//! Nodes with two disks each, one of which dies, hangs, goes missing or is replaced. Node 0's first has its metadata.

use super::{
    orders::{Orders, PARTITIONS, until},
    site::{COMBINED, Running, Site, TIME_TO_FORM},
};
use crate::runtime::{self, sim, sim::Disk};
use futures_util::future::{join, join_all};
use kafka_protocol::{
    ResponseError::{KafkaStorageError, NotLeaderOrFollower},
    messages::{
        DescribeQuorumRequest, TopicName,
        describe_quorum_request::{PartitionData, TopicData},
    },
};
use std::{rc::Rc, time::Duration};
use uuid::Uuid;

const LONE: &[&str] = &["broker,controller"];
const A: &str = "/mnt/a/penstock";
const B: &str = "/mnt/b/penstock";
const SECOND: Duration = Duration::from_secs(1);

/// `test` gets the site, and node 0. The others keep running.
fn on_seeds(count: u64, roles: &'static [&'static str], test: impl AsyncFn(&Site, Running) + Copy + 'static) {
    for seed in 0..count {
        sim::run(seed, async move |sim| {
            let site = Site::new(&sim, roles);
            site.hosts.iter().for_each(|host| _ = ["/mnt/a", "/mnt/b"].map(|path| host.mount(path)));
            site.set("log.dirs", "/mnt/a/penstock,/mnt/b/penstock");
            site.set("shards", ["1", "2", "3"][seed as usize % 3]);
            site.set("memory.bytes", ["33554432", "67108864", "100663296"][seed as usize % 3]);
            site.set("store.extent.bytes", "1048576");
            let mut nodes = site.form().await;
            test(&site, nodes.remove(0)).await;
        });
    }
}

fn disk(site: &Site, path: &str) -> Rc<Disk> {
    site.hosts[0].disk_at(path.as_ref())
}

async fn started(site: &Site) -> Running {
    let node = site.start(0);
    runtime::sleep(TIME_TO_FORM).await;
    node
}

async fn own_voter(orders: &Orders<'_>) -> Option<Uuid> {
    let topic = TopicData::default().with_topic_name(TopicName("__cluster_metadata".into()));
    let request =
        DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![PartitionData::default()])]);
    let response = orders.call(1, &request).await?;
    let voters = &response.topics.first()?.partitions.first()?.current_voters;
    voters.iter().find(|voter| *voter.replica_id == 0).map(|voter| voter.replica_directory_id)
}

#[test]
fn an_idle_disk_that_dies_goes_offline_alone_stays_so_while_unmounted_and_its_replacement_refills() {
    on_seeds(3, COMBINED, async |site, node| {
        let (orders, dying) = (Orders::create(site).await, disk(site, B));
        let (held, kept) = (orders.held_in(0, B).await, orders.held_in(0, A).await);
        runtime::sleep(30 * SECOND).await;
        dying.fail();
        orders.await_offline(&held).await;
        assert_eq!(orders.produce(0, held[0], 8).await, Err(KafkaStorageError));
        assert_eq!(orders.fetch(0, held[0], 0).await, Err(KafkaStorageError));
        orders.write_all().await;
        node.stop_within(2 * SECOND).await;
        assert!(site.inspect(0).await.0, "the good disk stopped cleanly");

        site.hosts[0].unmount("/mnt/b");
        let node = started(site).await;
        orders.await_offline(&held).await;
        assert_eq!(orders.held_in(0, A).await, kept);
        node.stop_within(2 * SECOND).await;
        assert!(site.hosts[0].disk().files().is_empty());

        dying.heal();
        site.hosts[0].mount("/mnt/b").wipe();
        let _node = started(site).await;
        orders.await_offline(&[]).await;
        let all = async |id| {
            let mut sizes = [orders.sizes(id, A).await, orders.sizes(id, B).await].concat();
            sizes.sort_unstable();
            sizes
        };
        assert_eq!((all(0).await, orders.held_in(0, B).await.len()), (all(1).await, held.len()));
        orders.check().await;
    });
}

#[test]
fn a_hung_disk_holds_up_no_other_partition_evicts_no_follower_and_comes_back() {
    on_seeds(3, COMBINED, async |site, _node| {
        let orders = Orders::create(site).await;
        let (held, before) = (orders.held_in(0, B).await, orders.states().await);
        disk(site, B).hang();
        let (orders, held, end) = (&orders, &held, runtime::now() + 15 * SECOND);
        let load = async |index| {
            while runtime::now() < end {
                let (began, is_held) = (runtime::now(), held.contains(&index));
                // Enough to use up the credit for unsynced batches several times over.
                orders.write(index, if is_held { 60_000 } else { 100 }).await;
                assert!(is_held || began.elapsed() < SECOND / 2, "partition {index} took {:?}", began.elapsed());
                runtime::sleep(SECOND / 5).await;
            }
        };
        let watch = async {
            while runtime::now() < end {
                for (now, before) in orders.states().await.iter().zip(&before) {
                    assert!([1, 2].iter().all(|id| now.isr_nodes.iter().any(|it| **it == *id)), "{now:?}");
                    assert!(held.contains(&now.partition_index) || now == before, "{now:?}");
                }
                runtime::sleep(SECOND / 10).await;
            }
        };
        join(join_all((0..PARTITIONS).map(load)), watch).await;
        orders.await_offline(held).await;
        disk(site, B).release();
        orders.await_offline(&[]).await;
        orders.write_all().await;
        orders.check().await;
    });
}

#[test]
fn writes_that_wait_for_a_hung_disk_give_up_the_memory_that_other_producers_need() {
    on_seeds(3, LONE, async |site, _node| {
        let orders = &Orders::create(site).await;
        let (held, kept) = (orders.held_in(0, B).await, orders.held_in(0, A).await);
        disk(site, B).hang();
        let (held, end) = (&held, runtime::now() + 6 * SECOND);
        // Together they need each shard's memory for appends several times over.
        let flood = join_all((0..90).map(async |number| orders.write(held[number % held.len()], 100_000).await));
        let others = async {
            while runtime::now() < end {
                let written = runtime::timeout(2 * SECOND, orders.produce(0, kept[0], 8)).await;
                assert_eq!(written, Some(Ok(())));
                runtime::sleep(SECOND / 10).await;
            }
            assert_eq!(orders.produce(0, held[0], 8).await, Err(KafkaStorageError));
            disk(site, B).release();
        };
        join(flood, others).await;
        orders.check().await;
    });
}

#[test]
fn writers_and_readers_that_wait_for_a_hung_disk_are_answered_and_it_delays_no_stop() {
    on_seeds(3, LONE, async |site, node| {
        let orders = Orders::create(site).await;
        let (held, kept) = (orders.held_in(0, B).await, orders.held_in(0, A).await);
        // After a restart the first records are only on the disk.
        node.stop_within(SECOND).await;
        let node = started(site).await;
        disk(site, B).hang();
        let began = runtime::now();
        let (cold, parked) = (orders.fetch(0, held[0], 0), orders.fetch(0, held[1], 1));
        let (written, (cold, parked)) = join(orders.produce(0, held[2], 8), join(cold, parked)).await;
        assert_eq!((written, cold, parked), (Err(NotLeaderOrFollower), Err(KafkaStorageError), Err(KafkaStorageError)));
        assert!(began.elapsed() < 13 * SECOND);
        assert_eq!(orders.produce(0, kept[0], 8).await, Ok(()));
        node.stop_within(SECOND).await;

        disk(site, B).release();
        let _node = started(site).await;
        orders.write_all().await;
        orders.check().await;
    });
}

#[test]
fn a_node_starts_without_a_directory_that_hangs_or_does_not_open() {
    let faults: [fn(&Disk); 4] = [
        Disk::hang,
        Disk::fail,
        |disk| disk.flip_bit(format!("{B}/identity").as_ref(), 30, 1).unwrap(),
        |disk| disk.flip_bit(format!("{B}/store-0/checkpoint").as_ref(), 30, 1).unwrap(),
    ];
    on_seeds(3, LONE, async move |site, mut node| {
        let orders = Orders::create(site).await;
        let (held, kept) = (orders.held_in(0, B).await, orders.held_in(0, A).await);
        for (number, fault) in faults.into_iter().enumerate() {
            node.stop_within(SECOND).await;
            fault(&disk(site, B));
            node = site.start(0);
            orders.write(kept[0], 8).await;
            orders.await_offline(&held).await;
            assert_eq!(orders.produce(0, held[0], 8).await, Err(KafkaStorageError));
            if number < 2 { disk(site, B).heal() } else { fault(&disk(site, B)) }
        }
        node.stop_within(SECOND).await;
        let _node = started(site).await;
        orders.check().await;
    });
}

#[test]
fn a_node_exits_when_its_last_directory_fails() {
    on_seeds(1, COMBINED, async |site, node| {
        disk(site, B).fail();
        runtime::sleep(5 * SECOND).await;
        assert!(node.process.is_running());
        disk(site, A).fail();
        assert!(node.failure().await.contains(A));
    });
}

#[test]
fn losing_the_metadata_disk_costs_a_clusters_node_no_other_disks_data() {
    on_seeds(6, COMBINED, async |site, node| {
        let (orders, dying) = (Orders::create(site).await, disk(site, A));
        let (held, voter) = (orders.held_in(0, A).await, own_voter(&orders).await.unwrap());
        dying.fail();
        orders.await_offline(&held).await;
        orders.write_all().await;
        let kept = orders.sizes(0, B).await;
        node.stop_within(2 * SECOND).await;

        site.hosts[0].unmount("/mnt/a");
        let node = started(site).await;
        orders.await_offline(&held).await;
        node.stop_within(2 * SECOND).await;
        assert!(site.hosts[0].disk().files().is_empty());

        dying.heal();
        site.hosts[0].mount("/mnt/a").wipe();
        // Its peers cannot read what they hold, so whatever node 0 has in B it had before.
        let peers = || site.hosts[1..].iter().map(|host| host.disk_at(B.as_ref()));
        peers().for_each(|disk| disk.hang());
        let _node = started(site).await;
        assert_eq!(orders.sizes(0, B).await, kept);
        peers().for_each(|disk| disk.release());
        orders.await_offline(&[]).await;
        until("it votes again", async || own_voter(&orders).await.is_some_and(|now| now != voter)).await;
        orders.check().await;
    });
}

#[test]
fn a_hung_metadata_disk_goes_offline_alone_and_delays_no_stop() {
    on_seeds(6, COMBINED, async |site, node| {
        let orders = Orders::create(site).await;
        let held = orders.held_in(0, A).await;
        disk(site, A).hang();
        orders.await_offline(&held).await;
        orders.write_all().await;
        node.stop_within(5 * SECOND).await;
        let _node = site.start(0);
        orders.await_offline(&held).await;
        orders.check().await;
    });
}

#[test]
fn a_lone_node_serves_its_other_disk_while_the_metadata_disk_hangs_and_exits_when_that_dies() {
    on_seeds(3, LONE, async |site, node| {
        let orders = Orders::create(site).await;
        let (held, kept) = (orders.held_in(0, A).await, orders.held_in(0, B).await);
        disk(site, A).hang();
        for _ in 0..60 {
            assert_eq!(orders.produce(0, kept[0], 8).await, Ok(()));
            runtime::sleep(SECOND).await;
        }
        assert_eq!(orders.produce(0, held[0], 8).await, Err(KafkaStorageError));
        disk(site, A).release();
        orders.write_all().await;
        orders.check().await;
        disk(site, A).fail();
        assert!(node.failure().await.contains(A));
    });
}

#[test]
fn a_lone_node_without_its_metadata_disk_founds_nothing_and_writes_nothing() {
    on_seeds(2, LONE, async |site, node| {
        let (orders, host) = (Orders::create(site).await, &site.hosts[0]);
        node.stop_within(SECOND).await;
        host.unmount("/mnt/a");
        assert!(site.start(0).failure().await.contains("/mnt/a/penstock is empty, but this node has run before"));
        let replacement = host.mount("/mnt/c");
        site.set("log.dirs", "/mnt/c/penstock,/mnt/b/penstock");
        assert!(site.start(0).failure().await.contains("this node has run before"));
        assert_eq!((host.disk().files(), replacement.files()), (vec![], vec![]));

        host.mount("/mnt/a");
        site.set("log.dirs", "/mnt/b/penstock,/mnt/a/penstock");
        let _node = started(site).await;
        orders.check().await;
    });
}

#[test]
fn the_controller_remembers_the_mounts_of_a_node_that_has_none_left() {
    for roles in [COMBINED, &["broker", "broker,controller"]] {
        on_seeds(2, roles, async |site, node| {
            let (orders, host) = (Orders::create(site).await, &site.hosts[0]);
            node.stop_within(2 * SECOND).await;
            ["/mnt/a", "/mnt/b"].into_iter().for_each(|path| host.unmount(path));
            assert!(site.start(0).failure().await.contains("nothing is mounted there now"));
            assert!(host.disk().files().is_empty());
            _ = ["/mnt/a", "/mnt/b"].map(|path| host.mount(path));
            let _node = started(site).await;
            orders.await_offline(&[]).await;
        });
    }
}

#[test]
fn rotational_disks_hold_one_store_each_and_a_shard_without_one_serves_clients() {
    sim::run(0, async |sim| {
        let site = Site::new(&sim, COMBINED);
        site.hosts.iter().for_each(|host| host.disk().set_rotational(true));
        site.set("shards", "4");
        let mut nodes = site.form().await;
        Orders::create(&site).await.check().await;
        nodes.remove(0).stop_within(2 * SECOND).await;
        assert_eq!(site.inspect(0).await, (true, 1));
    });
}
