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

/// Of the rig's first run, with the path of its file.
pub(super) fn first_run(rig: &Rig) -> (PathBuf, format::Summary) {
    let run = rig.store.state.borrow().replicas[&rig.replica].runs[0].clone();
    (rig.store.files.path(run.lease.file), run.summary)
}

/// As offsets from and to.
pub(super) fn noted(rig: &Rig) -> Vec<(i64, i64)> {
    rig.store.damage_of(rig.replica).iter().map(|spot| (spot.offsets.start.0, spot.offsets.end.0)).collect()
}

async fn rewrite_all(rig: &Rig) {
    assert!(rig.store.seal());
    let (mut pass, end) = (rig.store.begin_pass().await, Offset(rig.end()));
    assert_eq!(pass.rewrite(rig.replica, Offset(0)..end, async |_| Revision::Keep).await.unwrap(), end);
    assert_eq!(pass.install().await.unwrap(), []);
}

async fn flaws(rig: &Rig) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    let keep = |finding: Finding<'_>| {
        if let Finding::Flawed(flaw) = finding {
            flaws.push(flaw);
        }
        std::ops::ControlFlow::Continue(())
    };
    assert!(rig.store.check_range(rig.replica, Offset(0)..Offset(rig.end()), keep).await.unwrap());
    flaws
}

#[test]
fn a_damaged_list_is_rebuilt_from_the_frames_or_from_the_cleaners_batches_and_a_rewrite_mends_it() {
    on_a_host(async |host| {
        let mut run = live(&host, async {
            let rig = Rig::create().await;
            rig.commit(5).await;
            // What was truncated is still in the frames.
            rig.store.truncate(rig.replica, Offset(3));
            rig.commit(17).await;
            first_run(&rig)
        })
        .await;
        for is_cleaners in [false, true] {
            let (file, summary) = run;
            assert_eq!(summary.extent.is_cleaners(), is_cleaners);
            host.disk().flip_bit(&file, summary.offset.into(), 0).unwrap();
            run = live(&host, async move {
                let rig = Rig::open().await.unwrap();
                assert_eq!(rig.unreadable_offsets().await, [0; 0]);
                assert_eq!(noted(&rig), [(0, summary.end.0)]);
                assert!(matches!(flaws(&rig).await[..], [Flaw { kind: FlawKind::RebuiltList, .. }]));
                rewrite_all(&rig).await;
                assert_eq!((noted(&rig).len(), flaws(&rig).await.len()), (0, 0));
                first_run(&rig)
            })
            .await;
        }
    });
}

#[test]
fn a_list_that_cannot_be_rebuilt_fails_the_reads_of_its_batches_alone() {
    on_a_host(async |host| {
        let (file, summary) = live(&host, async {
            let rig = Rig::create().await;
            rig.commit(60).await;
            runtime::sleep(Duration::from_millis(100)).await;
            first_run(&rig)
        })
        .await;
        assert!(!summary.extent.is_cleaners());
        host.disk().flip_bit(&file, summary.offset.into(), 0).unwrap();
        host.disk().flip_bit(&file, (3 * BLOCK + IN_HEADER) as u64, 0).unwrap();
        assert_eq!(reopen(&host).await.unwrap(), (60, (0..summary.end.0).collect()));
    });
}

#[test]
fn recovery_notes_the_damage_that_it_replays() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(6).await }).await;
        damage(&host, 2, IN_RECORD);
        assert_eq!(live(&host, async { noted(&Rig::open().await.unwrap()) }).await, [(2, 3)]);
    });
}

#[test]
fn notes_are_bounded_and_only_news_makes_a_replica_due() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            let (store, replica, at) = (&rig.store, rig.replica, |from, to| Offset(from)..Offset(to));
            store.note_damage(replica, at(5, 10));
            assert_eq!(store.due_for_repair(9).await, [replica]);
            store.confirm_damage(replica, Spot { offsets: at(6, 7), prognosis: Prognosis::Lost });
            store.postpone_repair(replica);
            store.note_damage(replica, at(5, 9));
            assert!(runtime::timeout(Duration::from_millis(200), store.due_for_repair(9)).await.is_none());
            assert_eq!(store.due_for_repair(9).await, [replica]);

            store.note_damage(replica, at(0, 12));
            let prognoses = [5, 6, 7, 12].map(|offset| store.prognosis(replica, at(offset, offset + 1)));
            assert_eq!(
                prognoses,
                [Some(Prognosis::Unchecked), Some(Prognosis::Lost), Some(Prognosis::Unchecked), None]
            );
            store.forget_damage(replica, at(1, 11));
            assert_eq!(noted(&rig), [(0, 1), (11, 12)]);

            (10..6000).for_each(|offset| store.note_damage(replica, at(2 * offset, 2 * offset + 1)));
            assert_eq!(noted(&rig).len(), 4096);
            assert!((10..6000).all(|offset| store.has_damage(replica, at(2 * offset, 2 * offset + 1))));
        })
        .await;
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
