//! Buffered batches, and the syncs that follow behind them.

use super::*;
use crate::store::syncer::{SYNC_AFTER_BYTES, UNSYNCED_BYTES_MAX};

const SOON: Duration = Duration::from_millis(500);

/// A store that has made and filled its spares, so that only the log uses the disk.
async fn idle_rig() -> Rig {
    let rig = Rig::create().await;
    rig.commit(1).await;
    runtime::sleep(Duration::from_secs(5)).await;
    rig
}

async fn becomes_durable_unasked(rig: &Rig, within: Duration) -> bool {
    let end = rig.store.end();
    runtime::timeout(within, rig.store.progress.until(|| rig.store.durable() >= end)).await.is_some()
}

#[test]
fn buffered_batches_are_written_with_no_sync_and_are_durable_about_a_second_later() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = idle_rig().await;
            let (syncs, durable) = (same.disk().counts().syncs, rig.store.durable());
            rig.write(5).await;
            assert_eq!((same.disk().counts().syncs, rig.store.durable()), (syncs, durable));
            assert!(becomes_durable_unasked(&rig, Duration::from_millis(1500)).await);
        })
        .await;
        assert_eq!(reopen(&host).await.unwrap(), (6, vec![]));
    });
}

#[test]
fn a_buffered_batch_does_not_wait_for_the_sync_of_another() {
    on_a_host(async |_| {
        let (rig, mut overtakes) = (idle_rig().await, 0);
        rig.write(1).await;
        // A write is only usually quicker than a sync.
        for _ in 0..30 {
            rig.append_next(false);
            let synced = rig.store.end();
            rig.store.frame_closed().await;
            rig.write(1).await;
            overtakes += usize::from(rig.store.durable() < synced);
            rig.sync().await;
        }
        assert!(overtakes > 5, "{overtakes}");
    });
}

#[test]
fn whoever_waits_for_a_sync_gets_it_at_once() {
    on_a_host(async |_| {
        let rig = idle_rig().await;
        let entries: [fn(&Rig); 6] = [
            |rig| rig.append_next(false),
            |rig| rig.store.move_log_start(rig.replica, Offset(1)),
            |rig| rig.store.truncate(rig.replica, Offset(2)),
            |rig| rig.store.restart(rig.replica, Offset(0), b""),
            |rig| assert_ne!(rig.store.create_replica(PartitionKey { index: 1, ..KEY }, 0), rig.replica),
            |rig| rig.store.delete_replica(ReplicaId(1)),
        ];
        for entry in entries {
            rig.write(1).await;
            entry(&rig);
            assert!(becomes_durable_unasked(&rig, SOON).await);
        }
        rig.append_next(true);
        assert!(runtime::timeout(SOON, rig.sync()).await.is_some());
    });
}

#[test]
fn one_round_of_syncs_covers_every_extent_that_was_written() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = idle_rig().await;
            rig.write(20).await;
            rig.sync().await;
        })
        .await;
        assert_eq!(reopen(&host).await.unwrap(), (21, vec![]));
    });
}

#[test]
fn a_frame_does_not_vouch_for_one_that_was_only_written() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = idle_rig().await;
            rig.write(5).await;
            rig.sync().await;
        })
        .await;
        // As a power cut during the sync might have left it.
        damage(&host, 2, IN_HEADER);
        assert_eq!(reopen(&host).await.unwrap(), (2, vec![]));
    });
}

#[test]
fn frames_get_their_own_syncs_back_once_buffered_batches_have_stopped() {
    on_a_host(async |_| {
        let rig = idle_rig().await;
        rig.write(1).await;
        runtime::sleep(Duration::from_secs(61)).await;
        rig.append_next(false);
        rig.store.until_written(rig.store.end()).await;
        assert_eq!(rig.store.durable(), rig.store.written());
    });
}

#[test]
fn a_frames_own_sync_does_not_make_an_earlier_extent_durable() {
    on_a_host(async |_| {
        let rig = Rig::create_bare(OPTIONS).await;
        rig.write(20).await;
        runtime::sleep(Duration::from_secs(61)).await;
        rig.append_next(false);
        rig.store.until_written(rig.store.end()).await;
        assert_eq!(rig.store.durable(), EntryNumber(0));
    });
}

#[test]
fn unsynced_bytes_hasten_the_sync_and_at_their_limit_pause_the_writes() {
    const LARGE: Options = Options { extent_bytes: 512 << 20, spare_extents: 0, ..OPTIONS };
    sim::run(0, async |_| {
        let (rig, batch) = (Rig::create_bare(LARGE).await, batch(0, &vec![1; 8 << 20]));
        for _ in 0..UNSYNCED_BYTES_MAX.div_ceil(batch.len()) {
            rig.append(&batch, true);
            rig.store.until_written(rig.store.end()).await;
        }
        assert!(runtime::timeout(SOON, rig.write(1)).await.is_none());
        rig.start_syncer();
        rig.store.until_written(rig.store.end()).await;

        rig.sync().await;
        (0..SYNC_AFTER_BYTES.div_ceil(batch.len())).for_each(|_| rig.append(&batch, true));
        assert!(becomes_durable_unasked(&rig, SOON).await);
    });
}
