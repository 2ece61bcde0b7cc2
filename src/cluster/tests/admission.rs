use super::rig::*;
use crate::runtime;

#[test]
fn a_second_process_with_a_live_brokers_id_is_rejected() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let first = &rig.nodes[1];
        let message = rig.start_on(1, &rig.sim.add_host()).exit_message().await;
        assert!(message.contains("node.id=1") && message.contains(&first.host.ip().to_string()), "{message}");
        first.create("t").await;
        rig.assert_nobody_was_fenced();
    });
}

#[test]
fn a_process_whose_id_was_taken_exits() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let (first, witness) = (&rig.nodes[1], &rig.nodes[2]);
        first.process.freeze();
        let second = rig.start_on(1, &rig.sim.add_host());
        assert!(until("the second is live", || witness.sees_live(&second)).await > ms(2400));
        first.process.thaw();
        assert!(first.exit_message().await.contains("another process has registered"));
        second.create("t").await;
    });
}

#[test]
fn a_broker_gets_back_in_promptly_after_a_kill_or_a_power_cut() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        for is_power_cut in [false, true] {
            let epoch = rig.nodes[1].image().brokers[&rig.nodes[1].id].epoch;
            if is_power_cut {
                rig.nodes[1].host.cut_power();
            }
            rig.restart(1);
            let took = rig.until_all_live().await;
            assert!(took < ms(1000), "{took:?}");
            assert!(rig.nodes[1].image().brokers[&rig.nodes[1].id].epoch > epoch);
        }
    });
}

#[test]
fn a_wiped_broker_adopts_the_cluster_and_is_in_no_isr() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        rig.nodes[1].create("t").await;
        rig.nodes[1].host.cut_power();
        rig.nodes[1].host.wipe_disk();
        rig.restart(1);
        rig.until_all_live().await;
        let wiped = &rig.nodes[1];
        assert_eq!(wiped.image().cluster_id, rig.nodes[2].image().cluster_id);
        assert!(wiped.partitions("t").iter().all(|it| !it.in_sync.contains(&wiped.id)));
    });
}

#[test]
fn a_broker_does_not_start_in_another_cluster_nor_follow_one() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        rig.nodes[0].host.cut_power();
        rig.nodes[0].host.wipe_disk();
        rig.restart(0);
        rig.restart(1);
        assert!(rig.nodes[1].exit_message().await.contains("belongs to cluster"));
        runtime::sleep(ms(5000)).await;
        assert!(rig.nodes[2].run(async |roles| roles.cluster().obstacles()).await.contains("belongs to cluster"));
    });
}
