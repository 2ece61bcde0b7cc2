use super::rig::*;
use crate::controller::ChangeInSync;
use crate::runtime;

#[test]
fn a_killed_broker_is_fenced_at_once_also_if_it_was_the_controller() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let victim = rig.hardest_to_lose().await;
        let witness = rig.other_than(victim);
        witness.create("t").await;
        victim.process.kill();
        let took = witness.until_fenced(victim).await;
        assert!(took < ms(800), "{took:?}");
        assert!(witness.partitions("t").iter().all(|it| it.leader.is_some_and(|leader| leader != victim.id)));
        assert_eq!(witness.state.ever_fenced.take(), [victim.id].into());
        assert_eq!(witness.state.whole_images.get(), 1, "a new controller needs to send no snapshot");
    });
}

#[test]
fn a_frozen_broker_is_fenced_when_its_heartbeats_run_out_and_returns() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let victim = rig.hardest_to_lose().await;
        victim.process.freeze();
        let took = rig.other_than(victim).until_fenced(victim).await;
        assert!((ms(2400)..ms(4000)).contains(&took), "{took:?}");
        victim.process.thaw();
        assert!(rig.until_all_live().await < ms(2000));
        rig.brokers().for_each(|node| assert!(node.state.ever_fenced.take().iter().all(|id| *id == victim.id)));
    });
}

#[test]
fn brokers_have_left_a_frozen_controller_before_a_leader_drops_its_follower() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let (controller, began) = (rig.controller().await, runtime::now());
        controller.process.freeze();
        let propose = async |roles: Roles| roles.cluster().ask(ChangeInSync(Vec::new())).await;
        assert_eq!(rig.other_than(controller).run(propose).await, Ok(()));
        assert!(began.elapsed() < ms(2200), "{:?}", began.elapsed());
    });
}

#[test]
fn a_controller_that_was_frozen_fences_nobody() {
    on_clusters(&[ONE_CONTROLLER, LONE], async |rig| {
        for pause in [2600, 3100, 20_000] {
            rig.nodes[0].process.freeze();
            runtime::sleep(ms(pause)).await;
            rig.nodes[0].process.thaw();
            runtime::sleep(ms(4000)).await;
        }
        rig.brokers().next().unwrap().create("t").await;
        rig.assert_nobody_was_fenced();
    });
}

#[test]
fn a_restarted_controller_gives_the_brokers_time() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        rig.nodes[0].process.kill();
        runtime::sleep(ms(10_000)).await;
        rig.restart(0);
        runtime::sleep(ms(5000)).await;
        rig.nodes[1].create("t").await;
        rig.assert_nobody_was_fenced();
    });
}

#[test]
fn broken_links_and_short_partitions_fence_nobody() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let broker = &rig.nodes[1];
        for _ in 0..5 {
            assert!(broker.host.reset_a_connection());
            runtime::sleep(ms(300)).await;
            rig.sim.isolate(&broker.host);
            broker.host.reset_a_connection();
            runtime::sleep(ms(1500)).await;
            rig.sim.rejoin(&broker.host);
            runtime::sleep(ms(1500)).await;
        }
        broker.create("t").await;
        rig.assert_nobody_was_fenced();
    });
}

#[test]
fn a_stuck_shard_gets_its_broker_fenced_until_it_has_caught_up() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let (stuck, witness) = (&rig.nodes[1], &rig.nodes[2]);
        stuck.state.is_stuck.set(true);
        let took = witness.until_fenced(stuck).await;
        assert!((ms(10_000)..ms(13_000)).contains(&took), "{took:?}");
        witness.create("meanwhile").await;
        runtime::sleep(ms(5000)).await;
        assert!(!witness.sees_live(stuck));
        stuck.state.is_stuck.set(false);
        until("it is back", || witness.sees_live(stuck)).await;
        assert!(stuck.has_topic("meanwhile"));
    });
}
