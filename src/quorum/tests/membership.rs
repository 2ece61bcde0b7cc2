use super::*;
use crate::runtime::BLOCK;

async fn add(rig: &Rig, NodeKey { id, directory }: NodeKey) -> Result<(), VoterError> {
    let voter = NewVoter { id, directory, endpoints: vec![Default::default()], timeout_ms: 5000 };
    rig.leader().await.run(async |quorum| quorum.add_voter(voter).await).await
}

async fn remove(rig: &Rig, key: NodeKey) -> Result<(), VoterError> {
    rig.leader().await.run(async move |quorum| quorum.remove_voter(key.id, key.directory).await).await
}

#[test]
fn each_voter_in_turn_loses_its_log_and_replaces_itself() {
    on_seeds(8, async |rig| {
        let seats = rig.found::<3>(["voters", "bootstrap"][below(2)]).await;
        let cluster = seats[0].cluster();
        for seat in &seats {
            rig.commit(30).await;
            let old = seat.key();
            seat.kill();
            let loss = below(3);
            match loss {
                0 => seat.host.wipe_disk(),
                1 => seat.remove_file(LOG).await,
                _ => seat.host.disk().flip_bit(LOG.as_ref(), BLOCK as u64 + 60, 3).unwrap(),
            }
            seat.start();
            rig.settle(&seats).await;
            assert!(seat.key() != old && seat.cluster() == cluster);
            assert_eq!(seat.has_file("log.damaged"), loss == 2);
        }
    });
}

#[test]
fn a_wiped_voter_never_helps_to_elect_one_that_lacks_an_entry() {
    on_seeds(6, async |rig| {
        let seats = rig.found::<3>(["voters", "bootstrap"][below(2)]).await;
        let [leader, wiped, behind] = rig.roles(&seats).await;
        behind.kill();
        rig.commit(2).await;
        leader.kill();
        wiped.host.wipe_disk();
        wiped.start();
        behind.start();
        sleep(ms(10_000)).await;
        assert!(rig.in_office().is_none());
        leader.start();
        rig.settle(&seats).await;
    });
}

#[test]
fn wiped_voters_found_no_new_cluster_while_one_is_away_or_remembers_the_old() {
    on_seeds(2, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let cluster = seats[2].cluster();
        seats[2].kill();
        seats[..2].iter().for_each(|seat| seat.host.wipe_disk());
        seats[..2].iter().for_each(|seat| seat.start());
        sleep(ms(5000)).await;
        seats[2].remove_file(LOG).await;
        seats[2].start();
        sleep(ms(5000)).await;
        assert_eq!(seats.each_ref().map(|seat| seat.cluster()), [None, None, cluster]);
    });
}

#[test]
fn a_voter_that_keeps_its_log_and_loses_its_data_stays_a_voter() {
    on_seeds(1, async |rig| {
        let seats = rig.add_many::<3>("voters");
        seats[0].set("metadata.log.dir", "/metadata");
        seats.iter().for_each(|seat| seat.start());
        rig.settle(&seats).await;
        let before = (seats[0].key(), seats[0].cluster());
        seats[0].kill();
        seats[0].remove_file("/data/identity").await;
        seats[0].start();
        rig.settle(&seats).await;
        assert_eq!((seats[0].key(), seats[0].cluster()), before);
        let properties = seats[0].host.disk().durable_bytes("/metadata/meta.properties".as_ref()).unwrap();
        assert!(properties.ends_with(format!("directory.id={}\n", before.0.unwrap().directory).as_bytes()));
    });
}

#[test]
fn a_second_node_with_a_voters_id_does_not_unseat_it() {
    on_seeds(1, async |rig| {
        let (seats, twin) = (rig.found::<3>("bootstrap").await, rig.add());
        twin.list("bootstrap", &seats);
        twin.set("node.id", rig.roles(&seats).await[1].id);
        twin.start();
        sleep(ms(10_000)).await;
        rig.settle(&seats).await;
        assert_eq!(twin.look(Quorum::leader), None);
    });
}

#[test]
fn a_voter_far_behind_gets_a_snapshot_of_many_pieces() {
    on_seeds(2, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, behind, _] = rig.roles(&seats).await;
        behind.kill();
        let ledger = rig.ledger.clone();
        leader.run(async move |quorum| ledger.create(&quorum, quorum.office().unwrap(), 1500).await).await.unwrap();
        rig.commit(80).await;
        behind.start();
        // Its power fails while it takes the snapshot in, or soon after.
        runtime::timeout(ms(1000), behind.host.disk().after_operations(1 + below(4) as u64, "log.new")).await;
        behind.host.cut_power();
        behind.start();
        rig.settle(&seats).await;
        assert!(behind.look(|quorum| quorum.changes_after(5)).is_none() && !behind.has_file("log.damaged"));
    });
}

#[test]
fn voters_are_added_and_removed_the_leader_too() {
    on_seeds(6, async |rig| {
        let (seats, fourth) = (rig.found::<3>("bootstrap").await, rig.add());
        fourth.list("bootstrap", &seats);
        fourth.start();
        until("it has a log", || fourth.key().is_some()).await;
        let key = fourth.key().unwrap();
        assert_eq!(add(&rig, NodeKey::new(fourth.id)).await, Err(VoterError::TimedOut));
        assert_eq!(remove(&rig, key).await, Err(VoterError::NotFound(fourth.id)));
        assert_eq!(add(&rig, key).await, Ok(()));
        assert_eq!(add(&rig, key).await, Err(VoterError::Duplicate(fourth.id)));

        let mut voters = [&seats[..], &[fourth]].concat();
        while voters.len() > 1 {
            rig.settle(&voters).await;
            let leader = rig.leader().await;
            assert_eq!(remove(&rig, leader.key().unwrap()).await, Ok(()));
            voters.retain(|seat| seat.id != leader.id);
            until("it has left office", || leader.office().is_none()).await;
            rig.commit(1).await;
        }
        assert_eq!(remove(&rig, voters[0].key().unwrap()).await, Err(VoterError::LastVoter));
        let describe = || voters[0].look(|quorum| Some(quorum.describe())).unwrap();
        let is_level = |state: QuorumState| {
            let is_level =
                |it: &&ReplicaState| it.log_end == Some(state.committed_end) && it.last_caught_up_ms.is_some();
            state.observers.iter().filter(is_level).count() == 3
        };
        until("the removed follow as observers", || is_level(describe())).await;
    });
}

#[test]
fn a_removed_voter_stays_removed_though_it_is_listed() {
    on_seeds(3, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, removed, other] = rig.roles(&seats).await;
        let (key, other_key) = (removed.key().unwrap(), other.key().unwrap());
        removed.kill();
        sleep(ms(1500)).await;
        assert!(matches!(remove(&rig, other_key).await, Err(VoterError::Invalid(_))));
        assert_eq!(remove(&rig, key).await, Ok(()));
        let office = leader.office();
        removed.start();
        sleep(ms(5000)).await;
        assert!(leader.office() == office && removed.look(Quorum::leader).is_some());
        rig.settle(&[leader.clone(), other]).await;

        removed.kill();
        sleep(ms(310_000)).await;
        assert_eq!(leader.look(|quorum| Some(quorum.describe().observers)), Some(Vec::new()));
    });
}

#[test]
fn a_change_that_its_leader_does_not_survive_is_finished_or_undone() {
    on_seeds(12, async |rig| {
        let seats = rig.found::<5>("bootstrap").await;
        let [leader, leaving, others @ ..] = rig.roles(&seats).await;
        let key = leaving.key().unwrap();
        let begin = move |quorum: Rc<Quorum>| async move { _ = quorum.remove_voter(key.id, key.directory).await };
        leader.run(async move |quorum| runtime::spawn(begin(quorum)).detach()).await;
        sleep(Duration::from_micros(below(5000) as u64)).await;
        if below(2) == 0 {
            leader.host.cut_power();
            leader.start();
        } else {
            others.iter().for_each(|other| rig.sim.partition(&other.host, &leader.host));
        }
        sleep(ms(5000)).await;
        rig.sim.rejoin(&leader.host);
        assert!(matches!(remove(&rig, key).await, Ok(()) | Err(VoterError::NotFound(_))));
        rig.settle(&[&others[..], &[leader]].concat()).await;
    });
}

#[test]
fn a_release_that_cannot_read_the_log_stops() {
    on_seeds(1, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, old, _] = rig.roles(&seats).await;
        old.kill();
        old.set("feature.level.max", 1);
        old.start();
        let raise = vec![Record::SetFeature { name: crate::metadata::METADATA_VERSION.into(), level: 2 }];
        leader.run(async |quorum| quorum.commit(quorum.office().unwrap(), raise.into()).await).await.unwrap();
        assert!(matches!(old.failure().await, QuorumError::Level(_)));
        let profiles = leader.look(|quorum| Some(quorum.profiles())).unwrap();
        assert!(profiles.contains(&(old.id, Some(Profile::of(&old.settings())))));
    });
}
