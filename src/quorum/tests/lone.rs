//! A quorum of one, and its files.

use super::*;
use crate::runtime::BLOCK;
use crate::runtime::sim::Access;
use crate::store::DirectoryError;
use futures_util::future::select;
use std::pin::pin;

async fn stopped_after_commits(rig: &Rig, count: usize) -> Rc<Seat> {
    let seat = rig.add();
    seat.start();
    rig.commit(count).await;
    sleep(ms(500)).await;
    seat.kill();
    seat
}

async fn crash_repeatedly(rig: &Rig, seat: &Seat) {
    rig.ledger.is_loaded.set(true);
    let disk = seat.host.disk();
    for _ in 0..8 {
        seat.start();
        let (process, operations) = (seat.process(), 1 + below([40, 200][below(2)]) as u64);
        select(pin!(disk.after_operations(operations, "")), pin!(process.exited())).await;
        assert!(seat.is_running(), "it refused to start");
        match below(4) {
            0 => seat.kill(),
            1 => {
                disk.fail_next([Access::Write, Access::Sync][below(2)], "log");
                assert!(matches!(seat.failure().await, QuorumError::Disk { .. }));
                disk.heal();
            }
            _ => seat.host.cut_power(),
        }
    }
    seat.start();
    rig.commit(1).await;
}

#[test]
fn nothing_acknowledged_is_lost_in_crashes_or_io_errors() {
    on_seeds(20, async |rig| crash_repeatedly(&rig, &rig.add()).await);
}

#[test]
#[should_panic = "an acknowledged entry was lost"]
fn without_syncs_the_checks_fail() {
    on_seeds(20, async |rig| {
        let seat = rig.add();
        seat.start();
        rig.commit(1).await;
        seat.host.disk().ignore_syncs("log");
        rig.commit(5).await;
        seat.host.cut_power_with(&[sim::Fate::Drop]);
        seat.start();
        rig.commit(1).await;
    });
}

#[test]
fn a_commit_takes_one_sync_and_an_idle_voter_does_nothing() {
    on_seeds(1, async |rig| {
        let seat = rig.add();
        seat.start();
        rig.commit(1).await;
        let syncs = seat.host.disk().counts().syncs;
        rig.commit(10).await;
        assert_eq!(seat.host.disk().counts().syncs, syncs + 10);

        sleep(ms(5000)).await;
        let polls = rig.sim.polls();
        sleep(Duration::from_secs(3600)).await;
        assert_eq!((rig.sim.polls(), seat.process().sockets()), (polls + 1, 0));
    });
}

#[test]
fn snapshots_keep_the_log_short_and_recent_changes_at_hand() {
    on_seeds(1, async |rig| {
        let seat = rig.add();
        seat.start();
        rig.commit(300).await;
        assert!(seat.host.disk().durable_bytes(LOG.as_ref()).unwrap().len() < 100 * BLOCK);
        let (index, image) = seat.look(Quorum::image).unwrap();
        let changes = seat.look(|quorum| quorum.changes_after(index - 200)).unwrap();
        assert!(changes.iter().map(|(index, _)| *index).eq(index - 199..=index));
        assert!(seat.look(|quorum| quorum.changes_after(index + 1)).is_none());

        seat.host.cut_power();
        seat.start();
        rig.leader().await;
        assert_eq!(seat.look(Quorum::image), Some((index + 1, image)));
        assert!(seat.look(|quorum| quorum.changes_after(index - 200)).is_none());
    });
}

#[test]
fn a_full_disk_stops_neither_commits_nor_a_start() {
    on_seeds(3, async |rig| {
        let seat = stopped_after_commits(&rig, 2).await;
        let disk = seat.host.disk();
        disk.fill();
        seat.start();
        rig.commit(2).await;
        disk.heal();
        rig.commit(1).await;
        until("the reserve is back", || disk.used_bytes() > 4 << 20).await;
        disk.fill();
        rig.commit(2).await;
    });
}

#[test]
fn damage_to_any_batch_is_refused_even_the_last() {
    on_seeds(1, async |rig| {
        let seat = stopped_after_commits(&rig, 3).await;
        let disk = seat.host.disk();
        let length = disk.durable_bytes(LOG.as_ref()).unwrap().len();
        for position in (BLOCK..length).step_by(BLOCK).flat_map(|batch| [0, 9, 17, 45].map(|at| (batch + at) as u64)) {
            disk.flip_bit(LOG.as_ref(), position, 1).unwrap();
            seat.start();
            assert!(matches!(seat.failure().await, QuorumError::Damaged { .. }), "at {position}");
            disk.flip_bit(LOG.as_ref(), position, 1).unwrap();
        }
        // The seal holds nothing that a start needs.
        disk.flip_bit(LOG.as_ref(), 9, 1).unwrap();
        seat.start();
        rig.commit(1).await;
    });
}

#[test]
fn a_lost_log_or_lost_data_or_another_clusters_log_is_refused() {
    on_seeds(1, async |rig| {
        let seat = rig.add();
        seat.set("metadata.log.dir", "/first");
        seat.start();
        let registration = crate::controller::Registration::new(&seat.settings(), 1);
        let register = async |quorum: Rc<Quorum>| {
            let mut controller = crate::controller::Controller::new(quorum.image().unwrap().1);
            controller.register_broker(registration).unwrap();
            quorum.commit(quorum.office().unwrap(), Rc::new(controller.into_records())).await.unwrap();
        };
        rig.leader().await.run(register).await;
        seat.kill();

        let start_in = |data, metadata| {
            seat.set("log.dirs", data);
            seat.set("metadata.log.dir", metadata);
            seat.start();
        };
        start_in("/data", "/second");
        assert!(matches!(seat.failure().await, QuorumError::Empty { .. }));
        start_in("/other", "/first");
        assert!(matches!(seat.failure().await, QuorumError::NoData { .. }));
        start_in("/other", "/second");
        rig.leader().await.kill();
        start_in("/data", "/second");
        assert!(matches!(seat.failure().await, QuorumError::Directory(DirectoryError::OtherCluster { .. })));
    });
}

#[test]
fn the_mark_of_a_clean_stop_is_seen_once_and_a_cluster_is_adopted_once() {
    on_seeds(5, async |rig| {
        let seat = rig.add();
        for (was_clean, stops_cleanly) in [(false, true), (true, false), (false, false)] {
            let settings = seat.settings();
            let run = async move {
                let all = Directories::open(&settings).await.unwrap();
                all.settle(&[]).await.unwrap();
                let directory = all.data().next().unwrap().directory().unwrap();
                directory.mark_running().await.unwrap();
                assert_eq!(directory.stopped_cleanly(), was_clean);
                if stops_cleanly {
                    assert_eq!(all.cluster_id(), None);
                    all.adopt(ClusterId(1)).await.unwrap();
                    all.note_term(1 << 20).await.unwrap();
                    directory.mark_stopped_cleanly().await.unwrap();
                }
                assert!(all.adopt(ClusterId(2)).await.is_err());
                assert_eq!((all.cluster_id(), all.term_floor()), (Some(ClusterId(1)), 1 << 20));
            };
            seat.beside(run).await;
            seat.host.cut_power();
        }
    });
}
