//! What a store takes of the disk and of memory, and what it does when they run out.

use super::*;

#[test]
fn dead_extents_are_recycled_and_their_old_frames_never_return() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            for _ in 0..10 {
                rig.delete_all().await;
                runtime::sleep(Duration::from_secs(3)).await;
                rig.commit(20).await;
            }
        })
        .await;
        // Without recycling, 200 blocks would fill 17 extents.
        assert!(extents(&host).len() <= 6, "{:?}", extents(&host));
        assert_eq!(reopen(&host).await.unwrap(), (200, vec![]));
    });
}

#[test]
fn surplus_spares_go_back_to_the_filesystem() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create().await;
            rig.commit(120).await;
            rig.delete_all().await;
            runtime::sleep(Duration::from_secs(10)).await;
            assert!(extents(&same).len() > 3 + 2 * OPTIONS.spare_extents, "a load that returns soon would use them");
            runtime::sleep(Duration::from_secs(60)).await;
            fs::sync_dir(Path::new(DIR)).await.unwrap();
        })
        .await;
        assert_eq!(extents(&host).len(), 1 + OPTIONS.spare_extents);
    });
}

#[test]
fn a_full_disk_is_reported_while_deleting_still_works_and_passes_with_the_space() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create().await;
            rig.commit(30).await;
            runtime::sleep(Duration::from_secs(3)).await;
            same.disk().fill();
            while !rig.store.is_full() {
                assert!(rig.end() < 100);
                rig.commit(1).await;
            }
            assert_eq!(rig.unreadable_offsets().await, [0; 0]);
            rig.delete_all().await;
            same.disk().heal();
            runtime::sleep(Duration::from_secs(3)).await;
            assert!(!rig.store.is_full());
            rig.commit(30).await;
        })
        .await;
        assert_eq!(reopen(&host).await.unwrap().1, [0; 0]);
    });
}

#[test]
fn a_batch_larger_than_an_extent_waits_for_room_on_a_full_disk() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create().await;
            rig.commit(3).await;
            runtime::sleep(Duration::from_secs(3)).await;
            same.disk().fill();
            rig.append(&batch(3, &[3; 500_000]), false);
            assert!(runtime::timeout(Duration::from_secs(5), rig.sync()).await.is_none());
            same.disk().heal();
            assert!(runtime::timeout(Duration::from_secs(5), rig.sync()).await.is_some());
        })
        .await;
        assert_eq!(reopen(&host).await.unwrap(), (4, vec![]));
    });
}

#[test]
fn an_index_that_fills_its_memory_stops_writes_until_records_go() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            rig.store.lend_memory(OPTIONS.cache_bytes - 500);
            while !rig.store.is_full() {
                assert!(rig.end() < 100);
                rig.commit(1).await;
            }
            assert!(rig.end() > 24, "it stopped before the index had grown");
            rig.delete_all().await;
            assert!(!rig.store.is_full());
        })
        .await;
    });
}

#[test]
fn small_frames_are_spaced_out_only_past_the_padding_budget() {
    on_a_host(async |host| {
        live(&host, async {
            Store::create(Path::new(DIR), OPTIONS).await.unwrap();
            let options = Options { padding_bytes_per_second: 100 * BLOCK as u64, extent_bytes: 4 << 20, ..OPTIONS };
            let store = Store::open(Path::new(DIR), options, |_| {}).await.unwrap();
            let (_running, began) = (runtime::spawn(store.clone().run(Keeper::default())), runtime::now());
            for index in 0..300 {
                store.create_replica(PartitionKey { topic: TopicId(1), index }, 0);
                store.until_durable(store.end()).await;
            }
            assert!(began.elapsed() > Duration::from_millis(2700), "{:?}", began.elapsed());
        })
        .await;
    });
}
