use super::rig::*;
use crate::controller::{ChangeInSync, InSyncChange, LogEnd};
use crate::metadata::Partition;
use crate::runtime;
use crate::types::{BrokerId, LeaderEpoch, Offset, PartitionKey};

/// Cuts the power of all nodes, and restarts the controller and the given brokers with these last epochs and ends.
async fn after_a_power_cut(rig: &mut Rig, logs: &[(usize, i32, i64)]) {
    // With this minimum, every replica stays a candidate in whatever order they are fenced.
    let config = [("min.insync.replicas".into(), "3".into())].into();
    rig.nodes[1].run(async |roles| roles.create_with("t", config).await).await.unwrap().unwrap();
    rig.nodes.iter().for_each(|node| node.host.cut_power());
    rig.restart(0);
    runtime::sleep(ms(5000)).await;
    for &(id, epoch, end) in logs {
        rig.restart(id);
        rig.nodes[id].state.log_end.set(LogEnd { last_epoch: Some(LeaderEpoch(epoch)), end: Offset(end) });
    }
}

fn leaders(node: &Node) -> Option<Vec<BrokerId>> {
    node.has_topic("t").then(|| node.partitions("t").iter().map(|partition| partition.leader).collect())?
}

#[test]
fn after_a_power_cut_the_best_log_leads() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        after_a_power_cut(rig, &[(1, 1, 90), (2, 2, 40), (3, 2, 50)]).await;
        assert!(until("there are leaders", || leaders(&rig.nodes[1]).is_some()).await < ms(1500));
        assert_eq!(leaders(&rig.nodes[1]).unwrap(), [BrokerId(3); 3]);
    });
}

#[test]
fn a_missing_candidate_is_waited_for_but_not_for_ever() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        after_a_power_cut(rig, &[(1, 2, 40), (3, 2, 50)]).await;
        let took = until("there are leaders", || leaders(&rig.nodes[1]).is_some()).await;
        assert!((ms(5000)..ms(8000)).contains(&took), "{took:?}");
        assert_eq!(leaders(&rig.nodes[1]).unwrap(), [BrokerId(3); 3]);
    });
}

#[test]
fn a_candidate_answers_only_once_its_shards_know_that_there_is_no_leader() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        after_a_power_cut(rig, &[(1, 1, 90), (2, 2, 40), (3, 2, 50)]).await;
        rig.nodes[3].state.is_stuck.set(true);
        runtime::sleep(ms(1000)).await;
        rig.nodes[3].state.is_stuck.set(false);
        until("there are leaders", || leaders(&rig.nodes[1]).is_some()).await;
        assert_eq!(leaders(&rig.nodes[1]).unwrap(), [BrokerId(3); 3]);
        assert!(rig.brokers().all(|node| !node.state.was_asked_too_soon.get()));
    });
}

#[test]
fn a_candidate_gives_no_log_end_from_a_directory_that_goes_offline_while_it_is_asked() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        after_a_power_cut(rig, &[(1, 1, 90), (2, 2, 40), (3, 2, 50)]).await;
        rig.nodes[3].state.fails_when_asked.set(true);
        until("there are leaders", || leaders(&rig.nodes[1]).is_some()).await;
        for partition in rig.nodes[1].partitions("t") {
            let is_online = rig.nodes[3].directory_position(&partition) == 1;
            assert_eq!(partition.leader, Some(BrokerId(if is_online { 3 } else { 2 })));
        }
    });
}

#[test]
fn a_preferred_leader_that_is_in_sync_again_gets_its_partition_back() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let key = PartitionKey { topic: rig.nodes[1].create("t").await.id, index: 0 };
        let preferred = rig.nodes[1].partitions("t")[0].replicas[0];
        rig.restart(preferred.0 as usize);
        rig.until_all_live().await;
        let (image, partition) = (rig.nodes[1].image(), rig.nodes[1].partitions("t").remove(0));
        let leader = &rig.nodes[partition.leader.filter(|leader| *leader != preferred).unwrap().0 as usize];
        let Partition { leader_epoch, partition_epoch, .. } = partition;
        let in_sync = image.brokers.values().map(|broker| (broker.id, broker.epoch)).collect();
        let change = ChangeInSync(vec![InSyncChange { key, leader_epoch, partition_epoch, in_sync }]);
        leader.run(async |roles| roles.cluster().ask(change).await).await.unwrap();
        let took = until("it leads again", || leader.partitions("t")[0].leader == Some(preferred)).await;
        assert!((ms(15_000)..ms(21_000)).contains(&took), "{took:?}");
    });
}
