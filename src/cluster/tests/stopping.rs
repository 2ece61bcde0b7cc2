use super::rig::*;
use crate::runtime;
use futures_util::future::{join, join_all};

async fn leave(roles: Roles) {
    if let Some(seat) = &roles.seat {
        seat.hand_over().await;
    }
    roles.cluster().leave().await;
}

#[test]
fn a_stopping_broker_leaves_no_partition_without_a_leader() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let (leaver, began) = (rig.hardest_to_lose().await, runtime::now());
        leaver.create("t").await;
        leaver.run(leave).await;
        assert!(began.elapsed() < ms(1000), "{:?}", began.elapsed());
        assert_ne!(rig.controller().await.id, leaver.id);
        for partition in rig.brokers().flat_map(|node| node.partitions("t")) {
            assert!(partition.leader.is_some() && !partition.in_sync.contains(&leaver.id), "{partition:?}");
        }
        rig.assert_nobody_was_fenced();
        leaver.process.kill();
        assert!(rig.other_than(leaver).until_fenced(leaver).await < ms(500));
    });
}

#[test]
fn commands_pass_to_the_next_controller_without_failing() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let controller = rig.controller().await;
        let create = |node: &Node| {
            let id = node.id;
            async move |roles: Roles| {
                for number in 0..15 {
                    roles.create(&format!("t{id}-{number}")).await.unwrap().unwrap();
                }
            }
        };
        let hand_over = controller.run(async |roles| {
            runtime::sleep(ms(runtime::random() % 30)).await;
            roles.seat.unwrap().hand_over().await;
        });
        join(join_all(rig.brokers().map(|node| node.run(create(node)))), hand_over).await;
        runtime::sleep(ms(20)).await;
        assert_ne!(rig.controller().await.id, controller.id);
    });
}

#[test]
fn a_stop_without_a_controller_ends_in_bounded_time() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let time_to_leave = async |node: &Node| {
            let began = runtime::now();
            node.run(leave).await;
            began.elapsed()
        };
        rig.nodes[0].process.freeze();
        assert!(time_to_leave(&rig.nodes[1]).await < ms(5100));
        rig.nodes[0].process.kill();
        assert!(time_to_leave(&rig.nodes[2]).await < ms(300));
    });
}
