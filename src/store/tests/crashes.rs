//! Kills, power cuts and failed I/O, each at the point that one rule is there for.

use super::*;
use crate::store::format::{Cursor, Extent, ExtentId, FileNumber, FrameHeader};

#[test]
fn a_failed_write_or_sync_ends_the_store_and_nothing_more_becomes_durable() {
    on_a_host(async |host| {
        for (access, buffered) in
            [(Access::Write, false), (Access::Sync, false), (Access::Write, true), (Access::Sync, true)]
        {
            host.wipe_disk();
            let same = host.clone();
            live(&host, async move {
                let mut rig = Rig::create().await;
                rig.commit(2).await;
                runtime::sleep(Duration::from_secs(5)).await;
                let durable = rig.store.durable();
                same.disk().fail_next(access, "0.extent");
                rig.append_next(buffered);
                let error = runtime::timeout(Duration::from_secs(5), &mut rig.running).await;
                assert!(matches!(error, Some(StoreError::Io { .. })));
                assert!(runtime::timeout(Duration::from_secs(5), rig.commit(1)).await.is_none());
                assert_eq!(rig.store.durable(), durable);
            })
            .await;
            assert_eq!(reopen(&host).await.unwrap(), (2, vec![]));
        }
    });
}

#[test]
fn a_power_cut_that_garbles_a_write_spares_the_batches_before_it() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.sync().await }).await;
        for _ in 0..5 {
            let life = async {
                let rig = Rig::open().await.unwrap();
                // Both would fit one block.
                rig.append(&batch(0, &[rig.end() as u8; 200]), false);
                rig.sync().await;
                rig.append(&batch(0, &[rig.end() as u8; 200]), true);
                rig.store.until_written(rig.store.end()).await;
                rig.end() - 1
            };
            let durable_end = host.start(life).exited().await.unwrap();
            host.cut_power_with(&[Fate::Garble]);
            let (end, unreadable) = reopen(&host).await.unwrap();
            assert!(end >= durable_end && unreadable.is_empty());
        }
    });
}

#[test]
fn what_survived_past_a_hole_never_follows_a_new_frame() {
    let write = async |count| {
        // A checkpoint would vouch for the frames.
        let rig = Rig::open_bare(OPTIONS).await;
        rig.write(count).await;
        rig.start_syncer();
        rig.sync().await;
    };
    on_a_host(async move |host| {
        live(&host, async { Rig::create().await.commit(1).await }).await;
        live(&host, async move { write(3).await }).await;
        damage(&host, 1, IN_RECORD);
        // The same batch in the same place, as a follower gets it again.
        live(&host, async move { write(1).await }).await;
        assert_eq!(reopen(&host).await.unwrap(), (2, vec![]));
    });
}

#[test]
fn a_record_that_looks_like_a_frame_vouches_for_nothing() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            rig.commit(1).await;
            let mut value = vec![1; 2 * BLOCK];
            let before_value = format::FRAME_HEADER_BYTES + batch(0, &value).len() - value.len() - 1;
            let extent = Extent { id: ExtentId(0), file: FileNumber(0), bytes: OPTIONS.extent_bytes };
            let at = Cursor { extent, offset: 2 * BLOCK as u32, entry: EntryNumber(9), previous: 0 };
            FrameHeader::new(&at, at.entry, 0, 0, &[]).seal(0, &mut value[BLOCK - before_value..]);
            rig.append(&batch(0, &value), false);
            rig.sync().await;
        })
        .await;
        let extent = host.disk().durable_bytes(&extents(&host)[0]).unwrap();
        assert!(FrameHeader::parse(0, &extent[2 * BLOCK..], 2 * BLOCK as u32).is_some(), "it starts no block");
        damage(&host, 1, IN_HEADER);
        assert_eq!(reopen(&host).await.unwrap(), (1, vec![]));
    });
}

#[test]
fn a_new_extents_name_is_durable_before_the_log_leads_there() {
    on_a_host(async |host| {
        // A checkpoint would sync the directory too.
        live(&host, async { Rig::create_bare(OPTIONS).await.commit(20).await }).await;
        assert_eq!(reopen(&host).await.unwrap(), (20, vec![]));
    });
}

#[test]
fn what_recovery_finds_after_a_kill_survives_a_power_cut() {
    on_a_host(async |host| {
        host.start(async { Rig::create().await.write(20).await }).exited().await;
        assert_eq!(reopen(&host).await.unwrap(), (20, vec![]));
        assert_eq!(reopen(&host).await.unwrap(), (20, vec![]));
    });
}

#[test]
fn the_checkpoint_that_recovery_finds_after_a_kill_survives_a_power_cut() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(1).await }).await;
        let install_unsynced = async {
            let path = checkpoint::path(Path::new(DIR));
            fs::rename(&path, &path.with_added_extension("new")).await.unwrap();
            fs::sync_dir(Path::new(DIR)).await.unwrap();
            fs::rename(&path.with_added_extension("new"), &path).await.unwrap();
        };
        host.start(install_unsynced).exited().await;
        assert_eq!(reopen(&host).await.unwrap(), (1, vec![]));
        assert_eq!(reopen(&host).await.unwrap(), (1, vec![]));
    });
}

#[test]
fn recovery_waits_for_the_writes_of_a_killed_process() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(1).await }).await;
        for _ in 0..4 {
            let life = async {
                let rig = Rig::open().await.unwrap();
                rig.write(1).await;
                rig.append(&batch(0, b"late"), true);
                rig.store.frame_closed().await;
            };
            host.start(life).exited().await;
            let same = host.clone();
            live(&host, async move {
                let rig = Rig::open().await.unwrap();
                let writes = same.disk().counts().writes;
                same.drained().await;
                assert_eq!(same.disk().counts().writes, writes, "a write landed after recovery");
                rig.store.truncate(rig.replica, Offset(1));
                rig.sync().await;
            })
            .await;
        }
    });
}

#[test]
fn the_file_that_a_torn_seal_names_can_be_deleted() {
    on_a_host(async |host| {
        let next = live(&host, async {
            let rig = Rig::create_bare(OPTIONS).await;
            rig.commit(3).await;
            rig.append_next(false);
            assert!(rig.store.seal());
            rig.sync().await;
            rig.store.state.borrow().current.file
        })
        .await;
        damage(&host, 3, IN_RECORD);
        live(&host, async move {
            let (store, _) = open(OPTIONS).await.unwrap();
            store.files.remove(next).await.unwrap();
            fs::sync_dir(Path::new(DIR)).await.unwrap();
        })
        .await;
        assert_eq!(reopen(&host).await.unwrap(), (3, vec![]));
    });
}
