use super::rig::*;
use crate::runtime;

/// The position of the directory on which `node` leads a partition of "t".
fn leading_directory(node: &Node) -> usize {
    node.directory_position(node.partitions("t").iter().find(|it| it.leader == Some(node.id)).unwrap())
}

#[test]
fn an_offline_directory_is_reported_at_once_and_moves_only_its_own_partitions() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let victim = rig.hardest_to_lose().await;
        let witness = rig.other_than(victim);
        victim.create("t").await;
        let (position, before) = (leading_directory(victim), victim.partitions("t"));
        victim.state.set_online(position, false);
        let took = until("it is offline", || !witness.sees_online(victim, position)).await;
        assert!(took < ms(200), "{took:?}");
        for (old, new) in before.iter().zip(witness.partitions("t")) {
            match victim.directory_position(old) == position {
                true => assert!(new.leader.is_some() && !new.in_sync.contains(&victim.id)),
                false => assert_eq!(*old, new),
            }
        }
        runtime::sleep(ms(35_000)).await;
        victim.state.set_online(position, true);
        assert!(until("it is back", || witness.sees_online(victim, position)).await < ms(200));
        rig.assert_nobody_was_fenced();
    });
}

#[test]
fn the_next_controller_hears_of_a_directory_that_failed_meanwhile_and_brings_none_back() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        rig.nodes[1].state.set_online(0, false);
        until("it is offline", || !rig.nodes[3].sees_online(&rig.nodes[1], 0)).await;
        rig.nodes[0].process.kill();
        rig.nodes[2].state.set_online(1, false);
        rig.nodes[1].process.freeze();
        rig.restart(0);
        until("it is offline", || !rig.nodes[3].sees_online(&rig.nodes[2], 1)).await;
        assert!(!rig.nodes[3].sees_online(&rig.nodes[1], 0));
    });
}

#[test]
fn a_broker_with_no_directory_online_is_fenced_until_one_is_back() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let (victim, witness) = (&rig.nodes[1], &rig.nodes[2]);
        (0..2).for_each(|position| victim.state.set_online(position, false));
        assert!(witness.until_fenced(victim).await < ms(200));
        witness.create("t").await;
        victim.state.set_online(1, true);
        until("it is back", || witness.sees_live(victim)).await;
        assert!(!witness.sees_online(victim, 0) && witness.sees_online(victim, 1));
    });
}

#[test]
fn a_broker_exits_if_it_cannot_report_a_directory_on_which_it_leads() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let (leader, follower) = (&rig.nodes[1], &rig.nodes[2]);
        leader.create("t").await;
        until("both have the topic", || follower.has_topic("t")).await;
        rig.nodes[0].process.kill();
        let began = runtime::now();
        leader.state.set_online(leading_directory(leader), false);
        follower.state.set_online(1 - leading_directory(follower), false);
        assert!(leader.exit_message().await.contains("/penstock is offline, and no controller"));
        assert!((ms(30_000)..ms(31_000)).contains(&began.elapsed()), "{:?}", began.elapsed());
        runtime::sleep(ms(10_000)).await;
        assert!(follower.process.is_running());
    });
}

#[test]
fn directories_are_opened_once_with_what_the_controller_remembers_however_long_that_takes() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        assert_eq!(*rig.nodes[1].state.remembered.borrow(), [[]]);
        let directories = rig.nodes[1].state.directories.borrow().clone();
        rig.restart(1);
        rig.nodes[1].state.opening_time.set(ms(10_000));
        assert!((ms(10_000)..ms(11_000)).contains(&rig.until_all_live().await));
        assert_eq!(*rig.nodes[1].state.remembered.borrow(), [directories]);
    });
}
