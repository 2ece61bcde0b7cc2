//! What the cleaner achieves, and what it leaves alone. The model test covers its races.

use super::*;
use std::collections::BTreeSet;

const WIDE: Options = Options { extent_bytes: 256 << 10, cache_bytes: 1 << 20, cleaner_bytes: 1 << 20, ..OPTIONS };
const HOUR: Lifetime = Lifetime { time: Some(Duration::from_secs(3600)), bytes: None, is_compacted: false };

/// A running store with several replicas, whose batches hold one record each.
struct Mixed {
    store: Rc<Store>,
    replicas: Vec<ReplicaId>,
    running: Task<StoreError>,
}

impl Mixed {
    async fn create(options: Options, count: usize, lifetimes: &[Lifetime]) -> Self {
        Store::create(Path::new(DIR), options).await.unwrap();
        let mut rig = Self::open(options, lifetimes).await;
        rig.replicas =
            (0..count as i32).map(|index| rig.store.create_replica(PartitionKey { index, ..KEY }, 0)).collect();
        rig
    }

    async fn open(options: Options, lifetimes: &[Lifetime]) -> Self {
        let store = Store::open(Path::new(DIR), options, |_| {}).await.unwrap();
        Self {
            replicas: store.replica_ids(),
            running: runtime::spawn(store.clone().run(Keeper(lifetimes.into()))),
            store,
        }
    }

    /// A batch for each replica, synced together.
    async fn round(&self, value_bytes: usize) {
        for replica in &self.replicas {
            let end = self.store.log_end(*replica);
            let batch = batch(runtime::wall_clock_ms(), &vec![end.0 as u8; value_bytes]);
            self.store.append(*replica, &batch.header_at(end, LeaderEpoch(0)), batch.bytes(), false);
        }
        self.store.until_durable(self.store.end()).await;
    }

    async fn rounds(&self, count: usize, value_bytes: usize) {
        for _ in 0..count {
            self.round(value_bytes).await;
        }
    }

    async fn delete(&mut self, from: usize) {
        self.replicas.drain(from..).for_each(|replica| self.store.delete_replica(replica));
        self.store.until_durable(self.store.end()).await;
    }

    /// The offsets that a replica has.
    async fn offsets(&self, replica: ReplicaId) -> Vec<i64> {
        let (mut offsets, mut from, end) = (Vec::new(), self.store.log_start(replica), self.store.log_end(replica));
        while from < end {
            for header in headers(&self.store.read(replica, from..end, PLENTY).await.unwrap()) {
                offsets.push(header.base_offset.0);
                from = header.end();
            }
        }
        offsets
    }

    async fn assert_whole(&self, count: i64) {
        for replica in &self.replicas {
            assert_eq!(self.offsets(*replica).await, Vec::from_iter(0..count));
        }
    }

    fn runs(&self, replica: ReplicaId) -> Vec<format::Summary> {
        self.store.state.borrow().replicas[&replica].runs.iter().map(|run| run.summary).collect()
    }

    fn has_cleaned(&self) -> bool {
        self.replicas.iter().flat_map(|replica| self.runs(*replica)).any(|run| run.extent.is_cleaners())
    }

    /// What the documented bound allows the store's files.
    fn bytes_allowed(&self) -> u64 {
        let live: u64 = self.replicas.iter().map(|replica| self.store.retained_bytes(*replica)).sum();
        live * 13 / 10 + (self.store.options.spare_extents as u64 + 8) * u64::from(self.store.options.extent_bytes)
    }
}

/// The store's share of the reserve has room for no more spares than `bytes_allowed` counts.
fn crowded(options: Options) -> Options {
    Options { stores_on_disk: 1 << 20, ..options }
}

async fn seconds(count: u64) {
    runtime::sleep(Duration::from_secs(count)).await;
}

#[test]
fn the_space_of_deleted_replicas_is_freed_though_one_lives_in_every_extent() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let mut rig = Mixed::create(crowded(WIDE), 10, &[]).await;
            rig.rounds(100, 14_000).await;
            rig.delete(1).await;
            assert!(same.disk().used_bytes() > 2 * rig.bytes_allowed());
            seconds(5).await;
            assert!(same.disk().used_bytes() < rig.bytes_allowed());
        })
        .await;
        live(&host, async { Mixed::open(WIDE, &[]).await.assert_whole(100).await }).await;
    });
}

#[test]
fn the_cleaners_former_extents_are_given_back_after_a_restart() {
    on_a_host(async |host| {
        live(&host, async {
            Mixed::create(WIDE, 1, &[]).await.rounds(1, 100).await;
            // As a stop leaves them while a deleted topic's files are being removed: of full size, and with no frames.
            for number in 100..120 {
                let files = files::Files::new(Path::new(DIR));
                files.create(format::FileNumber(number), WIDE.extent_bytes).await.unwrap();
            }
        })
        .await;
        let same = host.clone();
        live(&host, async move {
            let rig = Mixed::open(WIDE, &[]).await;
            seconds(60).await;
            assert_eq!(extents(&same).len(), 1 + WIDE.spare_extents);
            rig.assert_whole(1).await;
        })
        .await;
    });
}

#[test]
fn padding_is_freed() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Mixed::create(crowded(OPTIONS), 1, &[]).await;
            rig.rounds(600, 100).await;
            seconds(5).await;
            assert!(same.disk().used_bytes() < rig.bytes_allowed().min(600 * BLOCK as u64 / 2));
            rig.assert_whole(600).await;
        })
        .await;
    });
}

#[test]
fn large_batches_under_one_retention_are_never_copied() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Mixed::create(Options { extent_bytes: 1 << 20, ..WIDE }, 8, &[HOUR; 8]).await;
            for round in 0..200 {
                rig.round(16 << 10).await;
                rig.replicas.iter().for_each(|replica| rig.store.move_log_start(*replica, Offset(round - 60)));
                seconds(1).await;
                assert!(!rig.has_cleaned());
            }
        })
        .await;
    });
}

#[test]
fn replicas_that_expire_at_different_times_get_different_extents() {
    on_a_host(async |host| {
        live(&host, async {
            let compacted = Lifetime { is_compacted: true, ..Lifetime::default() };
            let mut rig = Mixed::create(WIDE, 12, &[HOUR, Lifetime::default(), compacted, HOUR]).await;
            rig.rounds(40, 5000).await;
            rig.delete(4).await;
            seconds(5).await;
            let extents = |index: usize| -> BTreeSet<_> {
                rig.runs(rig.replicas[index]).iter().map(|run| run.extent).filter(|id| id.is_cleaners()).collect()
            };
            assert!(!extents(0).is_disjoint(&extents(3)));
            assert!(extents(0).is_disjoint(&extents(1)) && extents(2).is_disjoint(&(&extents(0) | &extents(1))));
        })
        .await;
    });
}

#[test]
fn small_batches_are_regrouped_once_and_only_if_they_will_last() {
    on_a_host(async |host| {
        for (time, is_regrouped) in [(3600, true), (300, false)] {
            let same = host.clone();
            live(&host, async move {
                let lifetime = Lifetime { time: Some(Duration::from_secs(time)), ..HOUR };
                let rig = Mixed::create(
                    Options { extent_bytes: 1 << 20, cleaner_bytes: 200 << 10, ..WIDE },
                    50,
                    &[lifetime; 50],
                )
                .await;
                rig.rounds(200, 1000).await;
                // An extent of the log has 19 of a replica's batches.
                let batch_counts = || rig.runs(rig.replicas[7]).into_iter().map(|run| run.batch_count());
                let is_in_few_pieces = || batch_counts().filter(|count| *count > 30).sum::<usize>() > 100;
                seconds(20).await;
                assert!(!is_in_few_pieces());
                seconds(40).await;
                assert_eq!(is_in_few_pieces(), is_regrouped);
                seconds(60).await;
                let written = same.disk().counts().written_bytes;
                seconds(120).await;
                assert_eq!(same.disk().counts().written_bytes, written);
                rig.assert_whole(200).await;
            })
            .await;
            host.wipe_disk();
        }
    });
}

#[test]
fn summaries_are_merged_before_they_fill_their_memory() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Mixed::create(Options { cache_bytes: 128 << 10, ..WIDE }, 100, &[]).await;
            // Unmerged, they would take four times the memory.
            for _ in 0..100 {
                rig.round(1200).await;
                runtime::sleep(Duration::from_millis(100)).await;
                assert!(!rig.store.is_full());
            }
            rig.assert_whole(100).await;
        })
        .await;
    });
}

#[test]
fn summaries_are_merged_again_when_one_pass_gives_each_replica_little() {
    sim::run(0, async |sim| {
        live(&sim.add_host(), async {
            // 64 extents hold about five rounds, and the memory about six runs a replica.
            let rig =
                Mixed::create(Options { cache_bytes: 440 << 10, cleaner_bytes: 1 << 20, ..OPTIONS }, 600, &[]).await;
            for round in 0..45 {
                rig.round(1000).await;
                seconds(3).await;
                assert!(!rig.store.is_full(), "in round {round}");
            }
        })
        .await;
    });
}

#[test]
fn merging_keeps_runs_small_beside_their_retention() {
    on_a_host(async |host| {
        live(&host, async {
            let by_time = Lifetime { time: Some(Duration::from_secs(800)), ..HOUR };
            let by_size = Lifetime { bytes: Some(80_000), ..Lifetime::default() };
            let mut rig = Mixed::create(OPTIONS, 12, &[by_time, by_size, Lifetime::default()]).await;
            for _ in 0..100 {
                rig.round(1000).await;
                seconds(5).await;
            }
            rig.delete(3).await;
            seconds(60).await;
            let [by_time, by_size, unlimited] = [0, 1, 2].map(|index| rig.runs(rig.replicas[index]));
            assert!(
                by_time.iter().all(|run| run.span_seconds <= 100) && by_time.iter().any(|run| run.span_seconds > 50)
            );
            assert!(by_size.iter().all(|run| run.batch_bytes <= 10_000));
            assert!(unlimited.iter().any(|run| run.span_seconds > 100 && run.batch_bytes > 10_000));
        })
        .await;
    });
}

#[test]
fn a_writer_that_never_pauses_cannot_starve_the_cleaner() {
    for seed in 0..2 {
        sim::run(seed, async |sim| {
            let host = Rc::new(sim.add_host());
            let same = host.clone();
            live(&host, async move {
                let rig = Mixed::create(WIDE, 4, &[]).await;
                for round in 0..600 {
                    rig.round(30_000).await;
                    rig.replicas[1..].iter().for_each(|replica| rig.store.move_log_start(*replica, Offset(round - 10)));
                    assert!(same.disk().used_bytes() < 2 * rig.bytes_allowed(), "in round {round}");
                }
            })
            .await;
        });
    }
}

#[test]
fn a_full_disk_gets_room_by_cleaning_and_resumes_unaided() {
    on_a_host(async |host| {
        for has_ballast in [false, true] {
            let same = host.clone();
            live(&host, async move {
                same.disk().set_capacity(if has_ballast { 1 << 30 } else { 8 << 20 });
                let mut rig = Mixed::create(Options { spare_extents: 4, ..WIDE }, 4, &[]).await;
                let mut rounds = 0;
                while !rig.store.is_full() {
                    rig.round(15_000).await;
                    runtime::sleep(Duration::from_millis(20)).await;
                    rounds += 1;
                    if has_ballast && rounds == 80 {
                        same.disk().fill();
                    }
                }
                assert!(rounds >= 80, "only {rounds} rounds fitted");
                rig.delete(2).await;
                seconds(20).await;
                assert!(!rig.store.is_full());
                rig.rounds(10, 15_000).await;
                rig.assert_whole(rounds + 10).await;
            })
            .await;
            host.disk().heal();
            host.wipe_disk();
        }
    });
}

#[test]
fn filters_that_free_nothing_leave_a_full_disk_the_room_to_clean() {
    on_a_host(async |host| {
        for has_ballast in [false, true] {
            let same = host.clone();
            live(&host, async move {
                same.disk().set_capacity(if has_ballast { 1 << 30 } else { 16 << 20 });
                let mut rig = Mixed::create(Options { spare_extents: 4, ..WIDE }, 12, &[]).await;
                let mut rounds = 0;
                while !rig.store.is_full() {
                    rig.round(5000).await;
                    runtime::sleep(Duration::from_millis(20)).await;
                    rounds += 1;
                    if has_ballast && rounds == 200 {
                        same.disk().fill();
                    }
                }
                // Every extent holds other replicas too, and the dead bytes stay too few to be cleaned.
                let mut from = Offset(0);
                loop {
                    let mut pass = rig.store.begin_pass().await;
                    let rewritten = pass.rewrite(rig.replicas[0], from..Offset(rounds), async |_| Revision::Keep).await;
                    let installed = runtime::timeout(Duration::from_secs(60), pass.install()).await;
                    match (rewritten, installed.expect("room for the checkpoint")) {
                        (Ok(reached), Ok(_)) if reached > from => from = reached,
                        _ => break,
                    }
                }
                assert!(has_ballast || from > Offset(0), "a filter gets some room");
                rig.delete(6).await;
                seconds(30).await;
                assert!(!rig.store.is_full());
                rig.assert_whole(rounds).await;
            })
            .await;
            host.disk().heal();
            host.wipe_disk();
        }
    });
}

#[test]
fn a_pass_that_finds_no_room_or_is_dropped_at_any_step_leaves_no_file_and_the_store_running() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let mut rig = Mixed::create(WIDE, 2, &[]).await;
            rig.rounds(20, 15_000).await;
            seconds(20).await;
            let (before, store, replica) = (same.disk().used_bytes(), rig.store.clone(), rig.replicas[0]);
            for step in 1..30 {
                let mut pass = store.begin_pass().await;
                let rewrite = std::pin::pin!(pass.rewrite(replica, Offset(0)..Offset(20), async |_| Revision::Keep));
                let interrupt = std::pin::pin!(async {
                    same.disk().after_operations(step / 2 + 1, "").await;
                    if step % 2 == 0 {
                        same.disk().fill();
                        std::future::pending().await
                    }
                });
                futures_util::future::select(rewrite, interrupt).await;
                same.disk().heal();
            }
            seconds(3).await;
            assert!(futures_util::FutureExt::now_or_never(&mut rig.running).is_none());
            assert!(same.disk().used_bytes() <= before);
            rig.assert_whole(20).await;
        })
        .await;
    });
}

#[test]
fn a_damaged_run_stays_where_it_is_and_the_rest_is_cleaned() {
    on_a_host(async |host| {
        live(&host, async {
            let rig = Rig::create().await;
            rig.commit(200).await;
        })
        .await;
        damage(&host, 150, IN_RECORD);
        live(&host, async {
            let rig = Rig::open().await.unwrap();
            // The extents that follow are mostly padding.
            let other = rig.store.create_replica(PartitionKey { index: 1, ..KEY }, 0);
            for offset in 0..100 {
                let batch = batch(0, b"");
                rig.store.append(other, &batch.header_at(Offset(offset), LeaderEpoch(0)), batch.bytes(), false);
                rig.sync().await;
            }
            seconds(20).await;
            assert_eq!(rig.unreadable_offsets().await, [150]);
            let usage = rig.store.state.borrow().sealed_usage();
            assert!(usage.dead_bytes() < usage.live_bytes / 6 + 3 * u64::from(OPTIONS.extent_bytes));
        })
        .await;
    });
}

#[test]
fn a_failed_write_of_the_cleaners_ends_the_store_and_loses_nothing() {
    on_a_host(async |host| {
        for access in [Access::Write, Access::Sync] {
            let same = host.clone();
            live(&host, async move {
                let rig = Mixed::create(WIDE, 2, &[]).await;
                rig.rounds(20, 15_000).await;
                seconds(20).await;
                let mut pass = rig.store.begin_pass().await;
                same.disk().fail_next(access, ".extent");
                let rewritten = pass.rewrite(rig.replicas[0], Offset(0)..Offset(20), async |_| Revision::Keep).await;
                assert!(rewritten.is_err() | pass.install().await.is_err());
                assert!(matches!(rig.running.await, StoreError::Io { .. }));
            })
            .await;
            host.disk().heal();
            live(&host, async { Mixed::open(WIDE, &[]).await.assert_whole(20).await }).await;
            host.wipe_disk();
        }
    });
}

async fn drop_odd(found: Stored<'_>) -> Revision {
    match found {
        Stored::Batch(header, _) if header.base_offset.0 % 2 == 1 => Revision::Replace(Bytes::new()),
        _ => Revision::Keep,
    }
}

#[test]
fn what_was_read_ahead_does_not_outlive_a_filter() {
    on_a_host(async |host| {
        live(&host, async { Mixed::create(WIDE, 1, &[]).await.rounds(21, 3000).await }).await;
        live(&host, async {
            let rig = Mixed::open(WIDE, &[]).await;
            let (replica, limit) = (rig.replicas[0], Limit { bytes: 20_000, ..PLENTY });
            let next = headers(&rig.store.read(replica, Offset(0)..Offset(21), limit).await.unwrap()).len() as i64;
            seconds(1).await;
            assert!(rig.store.seal());
            let mut pass = rig.store.begin_pass().await;
            pass.rewrite(replica, Offset(0)..Offset(21), drop_odd).await.unwrap();
            pass.install().await.unwrap();
            let found = headers(&rig.store.read(replica, Offset(next)..Offset(21), limit).await.unwrap());
            assert!(found.len() > 1 && found.iter().all(|header| header.base_offset.0 % 2 == 0));
        })
        .await;
    });
}

#[test]
fn a_checkpoint_that_is_under_way_lists_no_run_that_its_replay_adds_again() {
    /// Makes a checkpoint take many writes.
    struct Wordy;
    impl Owner for Wordy {
        fn state_of(&self, _: PartitionKey, _: ReplicaId) -> Vec<u8> {
            vec![0; 256 << 10]
        }
        fn lifetime(&self, _: PartitionKey) -> Lifetime {
            Lifetime::default()
        }
    }
    on_a_host(async |host| {
        let same = host.clone();
        let (replica, bytes) = live(&host, async move {
            let mut rig = Mixed::create(WIDE, 60, &[]).await;
            rig.running = runtime::spawn(rig.store.clone().run(Wordy));
            rig.round(100).await;
            same.disk().after_operations(2, "checkpoint.new").await;
            rig.round(100).await;
            let (store, replica) = (rig.store.clone(), rig.replicas[59]);
            assert!(store.seal());
            let _pass = runtime::spawn(async move {
                let mut pass = store.begin_pass().await;
                pass.rewrite(replica, Offset(0)..Offset(2), async |_| Revision::Keep).await.unwrap();
                pass.install().await.unwrap();
            });
            while rig.store.checkpoints.last_bytes() == 0 {
                runtime::sleep(Duration::from_millis(1)).await;
            }
            (replica, rig.store.retained_bytes(replica))
        })
        .await;
        assert_eq!(live(&host, async move { Mixed::open(WIDE, &[]).await.store.retained_bytes(replica) }).await, bytes);
    });
}

/// Drops the odd offsets of the first replica, while the cleaner frees what four deleted ones have left.
async fn clean_and_filter(is_installed: Rc<Cell<bool>>) {
    let mut rig = Mixed::open(OPTIONS, &[]).await;
    rig.delete(2).await;
    seconds(3).await;
    assert!(rig.has_cleaned());
    let mut pass = rig.store.begin_pass().await;

    assert_eq!(pass.rewrite(rig.replicas[0], Offset(0)..Offset(20), drop_odd).await.unwrap(), Offset(20));
    assert_eq!(pass.install().await.unwrap(), []);
    is_installed.set(true);
    rig.rounds(20, 1500).await;
}

#[test]
fn a_crash_at_any_step_of_the_cleaner_leaves_the_log_as_it_was_or_as_it_will_be() {
    for step in 1.. {
        let is_past_the_end = sim::run(step, async move |sim| {
            let (host, is_installed) = (sim.add_host(), Rc::new(Cell::new(false)));
            live(&host, async { Mixed::create(OPTIONS, 6, &[]).await.rounds(40, 1500).await }).await;
            let process = host.start(clean_and_filter(is_installed.clone()));
            let is_reached = runtime::timeout(Duration::from_secs(10), host.disk().after_operations(step, "")).await;
            process.kill();
            if step % 3 > 0 {
                host.cut_power();
            }
            let check = async move {
                let rig = Mixed::open(OPTIONS, &[]).await;
                let [filtered, other] = [0, 1].map(|index| rig.replicas[index]);
                let (found, end) = (rig.offsets(filtered).await, rig.store.log_end(filtered).0);
                let after = Vec::from_iter((0..end).filter(|offset| offset % 2 == 0 || *offset >= 20));
                assert!(end >= 40 && (found == after || (!is_installed.get() && found == Vec::from_iter(0..end))));
                assert_eq!(rig.offsets(other).await, Vec::from_iter(0..rig.store.log_end(other).0.max(40)));
            };
            live(&host, check).await;
            is_reached.is_none()
        });
        if is_past_the_end {
            assert!(step > 100);
            break;
        }
    }
}
