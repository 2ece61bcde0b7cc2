use super::*;
use futures_util::future::join_all;

#[test]
fn nothing_is_founded_until_every_listed_node_answers() {
    on_seeds(6, async |rig| {
        let mut seats = rig.add_many::<3>(["voters", "bootstrap"][below(2)]);
        seats.rotate_left(below(3));
        seats[..2].iter().for_each(|seat| seat.start());
        sleep(ms(5000)).await;
        assert!(seats.iter().all(|seat| seat.cluster().is_none()));
        let began = now();
        seats[2].start();
        rig.settle(&seats).await;
        assert!(began.elapsed() < ms(1500), "{:?}", began.elapsed());
    });
}

#[test]
fn founding_survives_crashes_at_any_point() {
    on_seeds(30, async |rig| {
        let seats = rig.add_many::<3>(["voters", "bootstrap"][below(2)]);
        let clusters = RefCell::new(std::collections::BTreeSet::new());
        let crash = async |seat: &Rc<Seat>| {
            for _ in 0..3 {
                seat.start();
                runtime::timeout(ms(500), seat.host.disk().after_operations(1 + below(60) as u64, "")).await;
                clusters.borrow_mut().extend(seat.cluster());
                if below(3) == 0 {
                    seat.kill()
                } else {
                    seat.host.cut_power()
                }
                sleep(ms(below(50) as u64)).await;
            }
            seat.start();
        };
        join_all(seats.iter().map(crash)).await;
        rig.settle(&seats).await;
        assert!(clusters.borrow().iter().all(|&cluster| Some(cluster) == seats[0].cluster()));
    });
}

#[test]
fn an_unlisted_node_only_joins() {
    on_seeds(3, async |rig| {
        let (unlisted, seats) = (rig.add(), rig.add_many::<2>("bootstrap"));
        unlisted.list("bootstrap", &seats);
        unlisted.start();
        seats.iter().for_each(|seat| seat.start());
        rig.settle(&seats).await;
        rig.commit(1).await;
        let image = rig.leader().await.look(Quorum::image).unwrap().1;
        until("it follows", || unlisted.look(Quorum::image).is_some_and(|it| it.1 == image)).await;
        sleep(ms(3000)).await;
        let state = rig.leader().await.look(|quorum| Some(quorum.describe())).unwrap();
        assert_eq!((state.voters.len(), state.observers[0].id), (2, unlisted.id));
    });
}

#[test]
fn nodes_whose_lists_differ_found_nothing() {
    on_seeds(2, async |rig| {
        let seats = rig.add_many::<4>("voters");
        seats[0].list("voters", &seats[..3]);
        seats[1..].iter().for_each(|seat| seat.list("voters", &seats[1..]));
        seats[2].list("voters", &seats[..3]);
        seats.iter().for_each(|seat| seat.start());
        sleep(ms(5000)).await;
        assert!(seats.iter().all(|seat| seat.is_running() && seat.cluster().is_none()));
    });
}

#[test]
fn a_lone_node_grows_into_three_voters() {
    on_seeds(3, async |rig| {
        let seats = [rig.add(), rig.add(), rig.add()];
        seats[1].start();
        rig.commit(3).await;
        let cluster = seats[1].cluster();
        seats[1].kill();
        seats.iter().for_each(|seat| seat.list("voters", &seats));
        seats.iter().for_each(|seat| seat.start());
        rig.settle(&seats).await;
        assert_eq!(seats[0].cluster(), cluster);
        seats[1].kill();
        rig.commit(1).await;
    });
}

#[test]
fn a_lone_nodes_data_is_never_mixed_into_another_cluster() {
    on_seeds(4, async |rig| {
        let seats = rig.found::<3>("voters").await;
        seats.iter().for_each(|seat| seat.kill());
        seats[0].host.wipe_disk();
        seats[0].list("voters", &seats[..1]);
        seats[0].start();
        rig.commit(1).await;
        seats[0].kill();

        seats[0].list("voters", &seats);
        seats[0].start();
        sleep(ms(below(2) as u64 * 2000)).await;
        seats[1..].iter().for_each(|seat| seat.start());
        assert!(matches!(seats[0].failure().await, QuorumError::OtherCluster { .. }));
        assert_eq!(rig.leader().await.look(Quorum::image).unwrap().1.topics().len(), 0);
    });
}
