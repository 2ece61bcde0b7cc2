//! Truncations and restarts.

use super::*;
use futures_util::FutureExt;
use std::pin::pin;

/// Its first run was cut after three batches, and five older ones that are much smaller follow.
async fn with_a_cut_run() -> Rig {
    let rig = Rig::create().await;
    rig.commit(30).await;
    rig.store.truncate(rig.replica, Offset(3));
    (0..5).for_each(|_| rig.append(&batch(1, b"new"), false));
    rig.sync().await;
    rig
}

async fn assert_cut(rig: &Rig) {
    let mut found = Vec::new();
    while found.len() < 8 {
        found.extend(headers(&rig.read(found.len() as i64, PLENTY).await.unwrap()));
    }
    assert_eq!(found.iter().map(|header| header.max_timestamp).collect::<Vec<_>>(), [0, 1, 2, 1, 1, 1, 1, 1]);
    assert_eq!(rig.store.greatest_time(rig.replica, Offset(0)..Offset(8)).await.unwrap(), Some(2));
    assert_eq!(rig.store.find_time(rig.replica, Offset(0)..Offset(8), 2).await.unwrap(), Some(Offset(2)));
    assert_eq!(rig.store.find_time(rig.replica, Offset(0)..Offset(8), 3).await.unwrap(), None);
}

#[test]
fn what_was_cut_off_a_run_is_never_read_or_found_again() {
    on_a_host(async |host| {
        live(&host, async { assert_cut(&with_a_cut_run().await).await }).await;
        live(&host, async { assert_cut(&Rig::open().await.unwrap()).await }).await;
    });
}

#[test]
fn a_run_within_the_current_extent_can_be_cut() {
    const ROOMY: Options = Options { extent_bytes: 1 << 20, cache_bytes: 1 << 20, cold_bytes: 4 << 20, ..OPTIONS };
    async fn assert_times(rig: &Rig) {
        let found = headers(&rig.read(0, PLENTY).await.unwrap());
        assert!(found.iter().map(|header| header.max_timestamp).eq([1; 1000].into_iter().chain([2; 1100])));
    }
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create_with(ROOMY).await;
            (0..1100).for_each(|_| rig.append(&batch(1, b""), false));
            rig.store.truncate(rig.replica, Offset(1000));
            (0..1100).for_each(|_| rig.append(&batch(2, b""), false));
            rig.sync().await;
            assert_times(&rig).await;
        })
        .await;
        live(&host, async { assert_times(&Rig::open_with(ROOMY).await.unwrap()).await }).await;
    });
}

#[test]
fn a_cut_run_does_not_count_towards_the_size_that_retention_keeps() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        rig.commit(40).await;
        let first_end = rig.store.state.borrow().replicas[&rig.replica].runs[0].summary.end;
        rig.store.truncate(rig.replica, first_end + 1);
        let kept_from = |bytes| rig.store.retained_from(rig.replica, Retention { before_ms: None, bytes });
        assert_eq!((kept_from(None), kept_from(Some(10_000))), (Offset(0), Offset(0)));
        rig.commit(4).await;
        assert_eq!(kept_from(Some(10_000)), first_end + 1);
    });
}

#[test]
fn the_timestamps_that_were_cut_off_do_not_expire_records_that_have_none() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        rig.append(&batch(-1, b"timeless"), false);
        rig.commit(30).await;
        rig.store.truncate(rig.replica, Offset(1));
        let kept_from = |ms| rig.store.retained_from(rig.replica, Retention { before_ms: Some(ms), bytes: None });
        assert_eq!((kept_from(1000), kept_from(runtime::wall_clock_ms() + 1)), (Offset(0), Offset(1)));
    });
}

fn replace_from_offset_one(rig: &Rig, by_restart: bool) {
    match by_restart {
        true => rig.store.restart(rig.replica, Offset(1), b""),
        false => rig.store.truncate(rig.replica, Offset(1)),
    }
    (0..5).for_each(|_| rig.append(&batch(99, b"new"), false));
}

#[test]
fn a_read_that_a_cut_overtakes_gives_nothing() {
    on_a_host(async |host| {
        for by_restart in [false, true] {
            host.wipe_disk();
            live(&host, async move {
                let rig = Rig::create().await;
                rig.commit(60).await;
                let mut read = pin!(rig.read(1, PLENTY));
                let mut search = pin!(rig.store.find_time(rig.replica, Offset(1)..Offset(60), 2));
                assert!(read.as_mut().now_or_never().is_none() && search.as_mut().now_or_never().is_none());
                replace_from_offset_one(&rig, by_restart);
                assert_eq!((read.await.unwrap(), search.await.unwrap()), (vec![], None));
            })
            .await;
        }
    });
}

#[test]
fn what_was_read_ahead_of_a_cut_is_never_served() {
    on_a_host(async |host| {
        for (by_restart, has_loaded) in [(false, false), (false, true), (true, false), (true, true)] {
            host.wipe_disk();
            live(&host, async move {
                let rig = Rig::create().await;
                rig.commit(60).await;
                rig.read(0, ONE_BATCH).await.unwrap();
                runtime::sleep(if has_loaded { Duration::from_secs(1) } else { Duration::from_micros(1) }).await;
                replace_from_offset_one(&rig, by_restart);
                // The chunks would answer first.
                rig.commit(40).await;
                assert_eq!(headers(&rig.read(1, ONE_BATCH).await.unwrap())[0].max_timestamp, 99);
            })
            .await;
        }
    });
}

#[test]
fn a_log_start_that_has_not_taken_effect_does_not_outlive_a_restart() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            rig.commit(10).await;
            rig.store.move_log_start(rig.replica, Offset(9));
            rig.store.restart(rig.replica, Offset(2), b"");
            rig.commit(3).await;
            assert_eq!((rig.store.log_start(rig.replica), rig.end()), (Offset(2), 5));
        })
        .await;
        assert_eq!(reopen(&host).await.unwrap(), (5, vec![]));
    });
}

#[test]
fn the_committed_range_never_passes_the_logs_end() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        let committed = || rig.store.committed(rig.replica);
        assert_eq!(committed(), Offset(0)..Offset(0));
        rig.commit(10).await;
        rig.store.note_committed(rig.replica, Offset(4)..Offset(20));
        assert_eq!(committed(), Offset(4)..Offset(10));
        rig.store.truncate(rig.replica, Offset(6));
        assert_eq!(committed(), Offset(4)..Offset(6));
        rig.store.restart(rig.replica, Offset(2), b"");
        assert_eq!(committed(), Offset(2)..Offset(2));
    });
}
