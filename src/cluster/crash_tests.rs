//! The metadata log on a simulated disk, through power cuts, kills and I/O errors.

use super::*;
use crate::config::Overrides;
use crate::controller::{Layout, NewTopic, TopicRef};
use crate::runtime::sim::{self, Access};
use crate::types::TopicId;
use futures_util::FutureExt;
use futures_util::future::{join_all, select};
use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

/// What the cluster has told its callers and its shards, over all its runs.
#[derive(Default)]
struct Promises {
    has_started: bool,
    topics: BTreeSet<TopicId>,
    deleted: BTreeSet<TopicId>,
    producer_ids: BTreeSet<ProducerId>,
    broker_epoch: Option<i64>,
}

async fn open(promises: &Rc<RefCell<Promises>>) -> Result<Rc<Cluster>, ClusterError> {
    let dir = PathBuf::from("/metadata");
    runtime::fs::create_dir_all(&dir).await.map_err(|source| ClusterError::Disk { path: dir.clone(), source })?;
    let (checked, is_first) = (promises.clone(), std::cell::Cell::new(true));
    let publish: Publish = Box::new(move |image, _| {
        let promises = &mut *checked.borrow_mut();
        assert!(promises.topics.iter().all(|id| image.topic(id).is_some()), "a topic was lost");
        assert!(promises.deleted.iter().all(|id| image.was_deleted(id)), "a deletion was lost");
        if is_first.replace(false) {
            let epoch = image.brokers.values().next().map(|broker| broker.epoch);
            assert!(epoch > std::mem::replace(&mut promises.broker_epoch, epoch), "an epoch was used twice");
        }
        promises.has_started = true;
        std::future::ready(()).boxed_local()
    });
    let fresh = !promises.borrow().has_started;
    Cluster::open(Arc::new(Settings::from_pairs(&[]).unwrap()), ClusterId(1), dir, fresh, publish).await
}

async fn work(cluster: &Cluster, promises: &RefCell<Promises>) -> Result<(), Unavailable> {
    loop {
        let layout = Layout::Counted { partitions: 3, replication_factor: None };
        let topic = NewTopic { name: runtime::random().to_string(), layout, config: Overrides::new() };
        let created = cluster.decide(|controller| controller.create_topics(vec![topic], runtime::random_u128)).await?;
        let id = created[0].as_ref().unwrap().id;
        if runtime::random().is_multiple_of(2) {
            promises.borrow_mut().topics.insert(id);
        } else {
            cluster.decide(move |controller| controller.delete_topic(&TopicRef::Id(id))).await?.unwrap();
            promises.borrow_mut().deleted.insert(id);
        }
        let id = cluster.next_producer_id().await?;
        assert!(promises.borrow_mut().producer_ids.insert(id), "a producer id was given twice");
    }
}

/// Gives the run's digest, and whether it left a snapshot.
fn crash_repeatedly(seed: u64, syncs: bool) -> (u64, bool) {
    sim::run(seed, async move |sim| {
        let (host, promises) = (sim.add_host(), Rc::<RefCell<Promises>>::default());
        if !syncs {
            host.disk().ignore_syncs("");
        }
        for _ in 0..8 {
            let shared = promises.clone();
            let process = host.start(async move {
                match open(&shared).await {
                    Ok(cluster) => {
                        join_all([(); 3].map(|()| work(&cluster, &shared))).await;
                        cluster.failed().await;
                    }
                    Err(error) => {
                        assert!(matches!(error, ClusterError::Disk { .. } | ClusterError::Raft(_)), "{error}")
                    }
                }
            });
            let operations = 1 + runtime::random() % [20, 400][runtime::random() as usize % 2];
            select(pin!(host.disk().after_operations(operations, "")), pin!(process.exited())).await;
            match runtime::random() % 4 {
                0 => process.kill(),
                1 => {
                    host.disk().fail_next([Access::Write, Access::Sync][runtime::random() as usize % 2], "");
                    runtime::timeout(Duration::from_secs(600), process.exited()).await.expect("a failure is noticed");
                    host.disk().heal();
                }
                _ => host.cut_power(),
            }
            host.drained().await;
        }
        let last = host.start(async move { open(&promises).await.map(drop) });
        last.exited().await.unwrap().unwrap();
        (sim.digest(), host.disk().files().iter().any(|file| file.ends_with("snapshot")))
    })
}

#[test]
fn nothing_acknowledged_is_lost() {
    let with_snapshots = (0..25).filter(|&seed| crash_repeatedly(seed, true).1).count();
    assert!(with_snapshots > 7, "only {with_snapshots} runs reached a snapshot");
}

#[test]
fn a_seed_replays_exactly() {
    (0..3).for_each(|seed| assert_eq!(crash_repeatedly(seed, true), crash_repeatedly(seed, true)));
}

#[test]
#[should_panic]
fn without_syncs_the_checks_fail() {
    (0..25).for_each(|seed| _ = crash_repeatedly(seed, false));
}
