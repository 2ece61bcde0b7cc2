//! The store's crash points and faults, one at a time, on the simulated disk.

use super::*;
use crate::{
    batch::{self, Builder},
    runtime::{
        BLOCK, Task,
        fs::{self, Caching, File},
        sim::{self, Fate, Host},
    },
    types::{LeaderEpoch, TopicId},
};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const DIR: &str = "/data/store";
const OPTIONS: Options = Options {
    extent_bytes: 64 << 10,
    spare_extents: 2,
    cache_bytes: 64 << 10,
    cold_bytes: 256 << 10,
    padding_bytes_per_second: 64 << 20,
};

/// A running store with one replica, whose batch at offset `n` is 3,000 times the byte `n`.
struct Rig {
    store: Rc<Store>,
    replica: ReplicaId,
    _running: Task<StoreError>,
}

impl Rig {
    async fn create() -> Self {
        Store::create(Path::new(DIR), OPTIONS).await.unwrap();
        Self::open().await.unwrap()
    }

    async fn open() -> Result<Self, StoreError> {
        let mut found = None;
        let note = |recovered: Recovered<'_>| {
            if let Recovered::Replica { id, .. } = recovered {
                found = Some(id);
            }
        };
        let store = Store::open(Path::new(DIR), OPTIONS, note).await?;
        let replica = found.unwrap_or_else(|| store.create_replica(PartitionKey { topic: TopicId(1), index: 0 }));
        Ok(Self { _running: runtime::spawn(store.clone().run(|_| Vec::new())), store, replica })
    }

    fn end(&self) -> i64 {
        self.store.log_end(self.replica).0
    }

    /// One batch to a frame, each synced.
    async fn commit(&self, count: usize) {
        for _ in 0..count {
            let mut builder = Builder::default();
            builder.push(0, None, Some(&[self.end() as u8; 3000]));
            let batch = builder.finish();
            self.store.append(self.replica, &batch.header_at(Offset(self.end()), LeaderEpoch(0)), batch.bytes(), false);
            self.store.until_durable(self.store.end()).await;
        }
    }

    async fn delete_all(&self) {
        self.store.move_log_start(self.replica, Offset(self.end()));
        self.store.until_durable(self.store.end()).await;
    }

    async fn unreadable_offsets(&self) -> Vec<i64> {
        let mut unreadable = Vec::new();
        for offset in self.store.log_start(self.replica).0..self.end() {
            let limit = Limit { bytes: 0, at_least_one: true };
            match self.store.read(self.replica, Offset(offset)..Offset(self.end()), limit).await {
                Ok(batches) => {
                    assert_eq!(batch::verify(&batches[0]).unwrap().base_offset, Offset(offset));
                    assert_eq!(batches[0][100], offset as u8);
                }
                Err(_) => unreadable.push(offset),
            }
        }
        unreadable
    }
}

fn on_a_host(test: impl AsyncFn(Rc<Host>) + Copy + 'static) {
    for seed in 0..8 {
        sim::run(seed, async move |sim| test(Rc::new(sim.add_host())).await);
    }
}

/// Runs a process to its end, and then cuts the power.
async fn live<T: 'static>(host: &Host, life: impl Future<Output = T> + 'static) -> T {
    let output = host.start(life).exited().await.unwrap();
    host.cut_power_with(&[Fate::Drop]);
    output
}

fn extents(host: &Host) -> Vec<PathBuf> {
    host.disk().files().into_iter().filter(|path| path.extension().is_some_and(|end| end == "extent")).collect()
}

/// Flips a bit this far into the frame that holds the batch at `offset`.
fn damage(host: &Host, offset: u8, within_frame: usize) {
    for path in extents(host) {
        let bytes = host.disk().durable_bytes(&path).unwrap();
        if let Some(block) = bytes.chunks(BLOCK).position(|block| block[200..3000] == [offset; 2800]) {
            return host.disk().flip_bit(&path, (block * BLOCK + within_frame) as u64, 0).unwrap();
        }
    }
    panic!("no batch at offset {offset}");
}

async fn reopen(host: &Host) -> Result<(i64, Vec<i64>), StoreError> {
    live(host, async {
        let rig = Rig::open().await?;
        Ok((rig.end(), rig.unreadable_offsets().await))
    })
    .await
}

const IN_HEADER: usize = 20;
const IN_BASE_OFFSET: usize = format::FRAME_HEADER_BYTES + 7;
const IN_RECORD: usize = 1000;

#[test]
fn a_damaged_batch_that_was_vouched_for_is_condemned_alone() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(6).await }).await;
        damage(&host, 2, IN_RECORD);
        damage(&host, 4, IN_BASE_OFFSET);
        assert_eq!(reopen(&host).await.unwrap(), (6, vec![2, 4]));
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
        live(&host, async {
            let rig = Rig::create().await;
            rig.commit(120).await;
            rig.delete_all().await;
            runtime::sleep(Duration::from_secs(70)).await;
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
            let (_running, began) = (runtime::spawn(store.clone().run(|_| Vec::new())), runtime::now());
            for index in 0..300 {
                store.create_replica(PartitionKey { topic: TopicId(1), index });
                store.until_durable(store.end()).await;
            }
            assert!(began.elapsed() > Duration::from_millis(2700), "{:?}", began.elapsed());
        })
        .await;
    });
}

#[test]
fn a_read_below_the_log_start_never_gets_a_later_batch() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        rig.commit(20).await;
        rig.delete_all().await;
        rig.commit(1).await;
        let (limit, mut out) = (Limit { bytes: 1 << 20, at_least_one: true }, Vec::new());
        rig.store.read_cached(rig.replica, Offset(0)..Offset(rig.end()), limit, &mut out);
        assert!(out.is_empty());
    });
}
