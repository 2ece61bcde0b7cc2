use super::*;

/// The others commit what the survivor never sees, and then all stop.
async fn recover_one_that_is_behind(rig: &Rig) -> [Rc<Seat>; 3] {
    let seats = rig.found::<3>(["voters", "bootstrap"][below(2)]).await;
    rig.commit(3).await;
    rig.settle(&seats).await;
    let [leader, survivor, other] = rig.roles(&seats).await;
    survivor.kill();
    let known = rig.ledger.topics.borrow().clone();
    rig.commit(5).await;
    [&leader, &other].iter().for_each(|seat| seat.kill());
    rig.ledger.topics.replace(known);

    let inspect = async |seat: &Seat| {
        let settings = seat.settings();
        seat.beside(async move { Survivor::open(&settings).await.unwrap().inspect() }).await
    };
    let (behind, ahead) = (inspect(&survivor).await, inspect(&leader).await);
    assert!(behind.last < ahead.last && (behind.topics, ahead.topics) == (3, 8) && behind.voters.len() == 3);

    let recover = || {
        let settings = survivor.settings();
        async move { Survivor::open(&settings).await.unwrap().recover().await.unwrap() }
    };
    let first_try = survivor.host.start(recover());
    runtime::timeout(ms(1000), survivor.host.disk().after_operations(1 + below(40) as u64, "")).await;
    survivor.host.cut_power();
    drop(first_try);
    survivor.beside(recover()).await;
    [survivor, leader, other]
}

#[test]
fn a_survivor_leads_alone_and_fresh_replacements_become_voters() {
    on_seeds(8, async |rig| {
        let seats = recover_one_that_is_behind(&rig).await;
        seats[0].start();
        rig.commit(1).await;
        let (index, image) = seats[0].look(Quorum::image).unwrap();
        assert!(seats[0].office() > Some(Term(1 << 20)) && index > 1 << 30 && image.next_producer_id().0 >= 1 << 40);
        assert!(image.topics().len() == 4 && seats[0].has_file("log.before-recovery"));
        let is_raised =
            |topic: &&std::sync::Arc<crate::metadata::Topic>| topic.partitions[0].leader_epoch.0 >= 1_000_000;
        assert_eq!(image.topics().filter(is_raised).count(), 3);

        seats[1..].iter().for_each(|seat| seat.host.wipe_disk());
        seats[1..].iter().for_each(|seat| seat.start());
        rig.settle(&seats).await;
        seats[0].kill();
        rig.commit(1).await;
    });
}

#[test]
fn old_voters_that_return_hold_no_election_and_rejoin() {
    on_seeds(6, async |rig| {
        let seats = recover_one_that_is_behind(&rig).await;
        seats[0].start();
        rig.commit(1).await;
        seats[1..].iter().for_each(|seat| seat.start());
        for _ in 0..1000 {
            assert!(seats[1..].iter().all(|seat| seat.office().is_none()));
            sleep(ms(1)).await;
        }
        rig.settle(&seats).await;
        assert!(seats[1..].iter().all(|seat| seat.has_file("log.superseded")));
    });
}

#[test]
fn a_rival_quorum_has_a_lower_term_and_ends_on_meeting_the_survivor() {
    on_seeds(4, async |rig| {
        let seats = recover_one_that_is_behind(&rig).await;
        rig.sim.isolate(&seats[0].host);
        seats.iter().for_each(|seat| seat.start());
        let rival = || seats[1..].iter().find_map(|seat| seat.office());
        until("both sides have a leader", || seats[0].office().and(rival()).is_some()).await;
        assert!(seats[0].office().unwrap().0 > rival().unwrap().0 + (1 << 19));
        rig.sim.rejoin(&seats[0].host);
        rig.settle(&seats).await;
        assert_eq!(seats[1].look(Quorum::image).unwrap().1.topics().len(), 3);
    });
}
