use super::rig::*;
use crate::cluster::Unavailable;
use crate::controller::{CatchUp, DeleteTopics, Refusal, ReserveProducerIds, TopicRef};
use crate::runtime;
use futures_util::future::join_all;
use std::cell::{Cell, RefCell};
use std::{collections::BTreeSet, rc::Rc};

#[test]
fn a_restart_keeps_everything_and_repeats_no_epoch_or_producer_id() {
    on_clusters(&[LONE], async |rig| {
        rig.nodes[0].create("kept").await;
        let gone = rig.nodes[0].create("gone").await.id;
        let delete = async move |roles: Roles| roles.cluster().ask(DeleteTopics(vec![TopicRef::Id(gone)])).await;
        rig.nodes[0].run(delete).await.unwrap();
        let mut last = None;
        // Enough starts to pass through a snapshot.
        for _ in 0..30 {
            let node = &rig.nodes[0];
            let id = node.run(async |roles| roles.cluster().next_producer_id().await).await.unwrap();
            let partition = node.partitions("kept").remove(0);
            assert!(partition.leader == Some(node.id) && node.image().was_deleted(&gone));
            let (last_id, last_epoch) = last.replace((id, partition.leader_epoch)).unzip();
            assert!(Some(id) > last_id && Some(partition.leader_epoch) > last_epoch);
            node.host.cut_power();
            rig.restart(0);
            rig.until_all_live().await;
        }
    });
}

#[test]
fn concurrent_commands_see_each_other_and_every_broker_has_the_result() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let results = join_all(rig.brokers().map(|node| node.run(async |roles| roles.create("t").await))).await;
        assert_eq!(results.iter().filter(|result| matches!(result, Ok(Ok(_)))).count(), 1);
        assert_eq!(results.iter().filter(|result| matches!(result, Ok(Err(Refusal::TopicExists(_))))).count(), 2);
        assert!(rig.brokers().all(|node| node.has_topic("t")));

        let take = async |roles: Roles| join_all((0..1200).map(|_| roles.cluster().next_producer_id())).await;
        let ids = join_all(rig.brokers().map(|node| node.run(take))).await;
        let ids: BTreeSet<_> = ids.into_iter().flatten().map(Result::unwrap).collect();
        assert!(ids.len() == 3600 && ids.last().unwrap().0 < 6000);
    });
}

#[test]
fn more_commands_than_a_session_takes_wait_their_turn() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let flood = async |roles: Roles| join_all((0..2100).map(|_| roles.cluster().ask(CatchUp))).await;
        assert!(rig.nodes[1].run(flood).await.iter().all(Result::is_ok));
    });
}

#[test]
fn a_controller_that_is_cut_off_answers_nothing_from_its_old_state() {
    on_clusters(&[COMBINED], async |rig| {
        let old = rig.controller().await;
        old.create("t").await;
        rig.sim.isolate(&old.host);
        let began = runtime::now();
        assert_eq!(old.run(async |roles| roles.create("t").await).await, Err(Unavailable));
        assert!(began.elapsed() < ms(10_100));
    });
}

#[test]
fn a_broker_that_was_away_for_long_learns_of_deletions_from_a_snapshot() {
    on_clusters(&[ONE_CONTROLLER], async |rig| {
        let gone = rig.nodes[1].create("gone").await.id;
        rig.sim.isolate(&rig.nodes[1].host);
        rig.nodes[2].until_fenced(&rig.nodes[1]).await;
        let delete = async move |roles: Roles| roles.cluster().ask(DeleteTopics(vec![TopicRef::Id(gone)])).await;
        rig.nodes[2].run(delete).await.unwrap();
        let outrun = async |roles: Roles| {
            for _ in 0..1100 {
                roles.cluster().ask(ReserveProducerIds).await.unwrap();
            }
        };
        rig.nodes[2].run(outrun).await;
        rig.sim.rejoin(&rig.nodes[1].host);
        until("the topic is gone", || !rig.nodes[1].has_topic("gone")).await;
        assert_eq!(rig.nodes[1].state.whole_images.get(), 2);
    });
}

#[test]
fn the_quorum_is_described_with_its_brokers_as_observers() {
    on_clusters(&[SEPARATE], async |rig| {
        let state = rig.nodes[3].run(async |roles| roles.cluster().describe_quorum().await).await.unwrap();
        assert_eq!(state.leader, Some(rig.controller().await.id));
        assert_eq!(state.voters.iter().map(|voter| voter.id.0).collect::<Vec<_>>(), [0, 1, 2]);
        assert_eq!(state.observers.iter().map(|observer| observer.id.0).collect::<Vec<_>>(), [3, 4, 5]);
    });
}

#[test]
fn under_faults_no_command_is_applied_twice_or_lost_and_the_cluster_heals() {
    on_clusters(&[COMBINED, SEPARATE], async |rig| {
        let (created, names) = (Rc::new(RefCell::new(Vec::new())), Rc::new(Cell::new(0)));
        for _ in 0..12 {
            for node in rig.brokers() {
                let (created, names) = (created.clone(), names.clone());
                drop(node.begin(async move |roles| {
                    for _ in 0..3 {
                        let name = format!("t{}", names.replace(names.get() + 1));
                        match roles.create(&name).await {
                            Ok(Ok(_)) => created.borrow_mut().push(name),
                            Ok(Err(refusal)) => assert!(!matches!(refusal, Refusal::TopicExists(_))),
                            Err(Unavailable) => {}
                        }
                    }
                }));
            }
            runtime::sleep(ms(runtime::random() % 30)).await;
            inflict_a_fault(rig).await;
        }
        rig.until_all_live().await;
        let catch_up = async |roles: Roles| while roles.cluster().ask(CatchUp).await.is_err() {};
        let created = created.take();
        join_all(rig.brokers().map(|node| node.run(catch_up))).await;
        assert!(created.len() > 10);
        assert!(created.iter().all(|name| rig.brokers().all(|node| node.has_topic(name))));
    });
}

async fn inflict_a_fault(rig: &mut Rig) {
    let any = |bound: usize| runtime::random() as usize % bound;
    let victim = if any(2) == 0 { rig.controller().await.id.0 as usize } else { any(rig.nodes.len()) };
    let (host, other) = (rig.nodes[victim].host.clone(), rig.nodes[any(rig.nodes.len())].host.clone());
    let fault = any(6);
    match fault {
        0 => rig.nodes[victim].process.kill(),
        1 => host.power_off(),
        2 => rig.nodes[victim].process.freeze(),
        3 => rig.sim.isolate(&host),
        4 => rig.sim.partition(&host, &other),
        _ => while host.reset_a_connection() {},
    }
    runtime::sleep(ms([20, 900, 4000][any(3)])).await;
    match fault {
        0 | 1 => rig.restart(victim),
        2 => rig.nodes[victim].process.thaw(),
        3 => rig.sim.rejoin(&host),
        _ => rig.sim.heal(&host, &other),
    }
    runtime::sleep(ms(any(1000) as u64)).await;
}
