use super::*;

/// How long it takes until another than `old` is in office.
async fn failover(rig: &Rig, old: &Seat) -> Duration {
    let began = now();
    until("another leads", || rig.in_office().is_some_and(|new| new.id != old.id)).await;
    began.elapsed()
}

/// The simulator's disks and packets are sometimes very slow, so it is the usual time that has a tight limit.
fn assert_usually_within(limit: Duration, mut times: Vec<Duration>) {
    times.sort();
    assert!(times[times.len() * 3 / 4] < limit && times[times.len() - 1] < limit + ms(1500), "{times:?}");
}

#[test]
fn a_killed_leader_is_replaced_at_once() {
    on_seeds(3, async |rig| {
        let (seats, mut times) = (rig.found::<3>("voters").await, Vec::new());
        for _ in 0..12 {
            rig.commit(1).await;
            let leader = rig.leader().await;
            leader.kill();
            times.push(failover(&rig, &leader).await);
            leader.start();
            rig.settle(&seats).await;
        }
        assert_usually_within(ms(150), times);
    });
}

#[test]
fn a_frozen_leader_is_replaced_and_confirms_nothing_when_it_thaws() {
    on_seeds(3, async |rig| {
        let (seats, mut times) = (rig.found::<3>("voters").await, Vec::new());
        for _ in 0..8 {
            let leader = rig.leader().await;
            let term = leader.office().unwrap();
            leader.process().freeze();
            times.push(failover(&rig, &leader).await);
            leader.process().thaw();
            assert_eq!(leader.run(async move |quorum| quorum.confirm(term).await).await, Err(NotLeader));
            rig.settle(&seats).await;
        }
        assert_usually_within(ms(1200), times);
    });
}

#[test]
fn handing_over_is_quick_and_passes_over_a_dead_voter() {
    on_seeds(3, async |rig| {
        let (seats, mut times) = (rig.found::<3>("voters").await, Vec::new());
        rig.roles(&seats).await[1 + below(2)].kill();
        for _ in 0..12 {
            rig.commit(1).await;
            let (leader, began) = (rig.leader().await, now());
            leader.run(async |quorum| quorum.hand_over().await).await;
            failover(&rig, &leader).await;
            times.push(began.elapsed());
        }
        assert_usually_within(ms(60), times);
    });
}

#[test]
fn a_leader_that_hears_nobody_resigns_and_is_replaced() {
    on_seeds(6, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, others @ ..] = rig.roles(&seats).await;
        let (term, is_deaf) = (leader.office().unwrap(), below(2) == 0);
        for other in &others {
            let (from, to) = if is_deaf { (other, &leader) } else { (&leader, other) };
            rig.sim.partition(&from.host, &to.host);
        }
        let (began, ledger) = (now(), rig.ledger.clone());
        assert_eq!(leader.run(async move |quorum| ledger.create(&quorum, term, 1).await).await, Err(NotLeader));
        assert!(leader.office().is_none() && began.elapsed() < ms(3000));
        rig.commit(1).await;

        let office = rig.leader().await.office();
        rig.sim.rejoin(&leader.host);
        rig.settle(&seats).await;
        assert_eq!(rig.leader().await.office(), office, "its return caused an election");
    });
}

#[test]
fn a_follower_that_is_cut_off_disturbs_nobody() {
    on_seeds(6, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, follower, _] = rig.roles(&seats).await;
        let office = leader.office();
        match below(3) {
            0 => rig.sim.partition(&leader.host, &follower.host),
            1 => rig.sim.partition(&follower.host, &leader.host),
            _ => rig.sim.isolate(&follower.host),
        }
        sleep(ms(10_000)).await;
        rig.sim.rejoin(&follower.host);
        rig.commit(1).await;
        rig.settle(&seats).await;
        assert_eq!(leader.office(), office);
    });
}

#[test]
fn stalls_slow_disks_and_broken_links_cause_no_election() {
    on_seeds(3, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, follower, _] = rig.roles(&seats).await;
        let office = leader.office();
        seats.iter().for_each(|seat| seat.host.pause(ms(5000)));
        sleep(ms(7000)).await;
        follower.host.pause(ms(5000));
        sleep(ms(7000)).await;
        for _ in 0..20 {
            seats[below(3)].host.reset_a_connection();
            sleep(ms(300)).await;
        }
        seats.iter().for_each(|seat| seat.host.disk().slow_down(ms(3000)));
        rig.commit(3).await;
        assert_eq!(leader.office(), office);
    });
}

#[test]
fn slow_disks_still_elect_a_leader() {
    on_seeds(4, async |rig| {
        let seats = rig.found::<3>("voters").await;
        seats.iter().for_each(|seat| seat.host.disk().slow_down(ms(1500)));
        rig.leader().await.kill();
        rig.commit(1).await;
    });
}

#[test]
fn an_idle_quorum_costs_little() {
    on_seeds(1, async |rig| {
        let seats = rig.found::<3>("voters").await;
        sleep(ms(3000)).await;
        let (polls, syncs) = (rig.sim.polls(), seats[0].host.disk().counts().syncs);
        sleep(ms(100_000)).await;
        let polls_per_second = (rig.sim.polls() - polls) / 100;
        assert!(polls_per_second < 300, "{polls_per_second}");
        assert_eq!(seats[0].host.disk().counts().syncs, syncs);
    });
}

#[test]
fn a_leader_whose_disk_hangs_commits_through_the_others_and_then_hands_over() {
    on_seeds(2, async |rig| {
        rig.found::<3>("voters").await;
        let leader = rig.leader().await;
        leader.host.disk().slow_down(Duration::from_secs(100_000));
        let began = now();
        rig.commit(3).await;
        assert!(began.elapsed() < ms(1000) && leader.office().is_some());
        assert!(failover(&rig, &leader).await < ms(12_000));
        rig.commit(1).await;
    });
}
