use super::rig::*;
use crate::controller::LogEnd;
use crate::runtime;
use crate::types::{BrokerId, LeaderEpoch, Offset};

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
