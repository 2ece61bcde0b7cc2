//! Damage to what was durable is reported, and never served or taken for a torn write.

use super::*;

const IN_BASE_OFFSET: usize = format::FRAME_HEADER_BYTES + 7;
const IN_LENGTH: usize = format::FRAME_HEADER_BYTES + 11;
const IN_LEADER_EPOCH: usize = format::FRAME_HEADER_BYTES + 15;

#[test]
fn a_damaged_batch_that_was_vouched_for_is_condemned_alone() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(6).await }).await;
        damage(&host, 2, IN_RECORD);
        assert_eq!(reopen(&host).await.unwrap(), (6, vec![2]));
    });
}

#[test]
fn a_damaged_frame_that_was_vouched_for_stops_the_start() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(6).await }).await;
        damage(&host, 3, IN_HEADER);
        assert!(matches!(reopen(&host).await, Err(StoreError::Damaged { .. })));
    });
}

#[test]
fn the_last_frame_is_cut_only_until_a_mark_vouches_for_it() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(4).await }).await;
        damage(&host, 3, IN_RECORD);
        assert_eq!(reopen(&host).await.unwrap(), (3, vec![]));

        live(&host, async {
            let rig = Rig::open().await.unwrap();
            rig.commit(2).await;
            runtime::sleep(Duration::from_secs(3)).await;
        })
        .await;
        damage(&host, 4, IN_RECORD);
        assert_eq!(reopen(&host).await.unwrap(), (5, vec![4]));
    });
}

#[test]
fn a_missing_or_shortened_extent_is_noticed() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(3).await }).await;
        let first = extents(&host).remove(0);
        let path = first.clone();
        live(&host, async move {
            let start = fs::read(&path).await.unwrap().slice(..2 * BLOCK);
            File::create(&path, Caching::Buffered).await.unwrap().write_synced_at(0, start).await.unwrap();
        })
        .await;
        assert!(matches!(reopen(&host).await, Err(StoreError::Damaged { .. })));
        live(&host, async move {
            fs::remove(&first).await.unwrap();
            fs::sync_dir(Path::new(DIR)).await.unwrap();
        })
        .await;
        assert!(matches!(reopen(&host).await, Err(StoreError::Missing { .. })));
    });
}

#[test]
fn damage_to_the_fields_that_a_batchs_crc_leaves_out_is_noticed() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(6).await }).await;
        damage(&host, 1, IN_BASE_OFFSET);
        damage(&host, 2, IN_LENGTH);
        damage(&host, 4, IN_LEADER_EPOCH);
        assert_eq!(reopen(&host).await.unwrap(), (6, vec![1, 2, 4]));
    });
}

#[test]
fn a_damaged_table_that_was_vouched_for_stops_the_start() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(6).await }).await;
        // Past the entry's tag and replica, in the batch's base offset.
        damage(&host, 3, format::FRAME_HEADER_BYTES + batch(3, &[3; 3000]).len() + 6);
        assert!(matches!(reopen(&host).await, Err(StoreError::Damaged { .. })));
    });
}

#[test]
fn a_damaged_checkpoint_stops_the_start() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(40).await }).await;
        let path = checkpoint::path(Path::new(DIR));
        for position in (0..host.disk().durable_bytes(&path).unwrap().len() as u64).step_by(7) {
            host.disk().flip_bit(&path, position, 0).unwrap();
            assert!(matches!(reopen(&host).await, Err(StoreError::Unreadable { .. })), "at byte {position}");
            host.disk().flip_bit(&path, position, 0).unwrap();
        }
    });
}

#[test]
fn a_damaged_run_fails_the_reads_of_its_batches_alone() {
    on_a_host(async |host| {
        let (file, summary) = live(&host, async {
            let rig = Rig::create().await;
            rig.commit(40).await;
            let run = rig.store.state.borrow().replicas[&rig.replica].runs[0].clone();
            (rig.store.files.path(run.lease.file), run.summary)
        })
        .await;
        host.disk().flip_bit(&file, summary.offset.into(), 0).unwrap();
        assert_eq!(reopen(&host).await.unwrap(), (40, (0..summary.end.0).collect()));
    });
}

#[test]
fn a_damaged_state_of_a_restart_stops_the_start() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            rig.store.restart(rig.replica, Offset(5), &[77; 3000]);
            rig.store.settle().await;
        })
        .await;
        damage(&host, 77, IN_RECORD);
        assert!(matches!(reopen(&host).await, Err(StoreError::Damaged { .. })));
    });
}
