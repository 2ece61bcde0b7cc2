//! The store on the simulated disk: one rule at a time, and in `model`, all at once.

mod buffered;
mod cleaning;
mod cold;
mod crashes;
mod cuts;
mod damage;
mod gate;
mod model;
mod offline;
mod reads;
mod scrub;
mod space;

use super::*;
use crate::{
    batch::{self, Batch, Builder},
    runtime::{
        BLOCK, Task,
        fs::{self, Caching, File},
        sim::{self, Access, Fate, Host},
    },
    types::{LeaderEpoch, TopicId},
};
use bytes::Bytes;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const DIR: &str = "/data/store";
pub(super) const OPTIONS: Options = Options {
    extent_bytes: 64 << 10,
    spare_extents: 2,
    cache_bytes: 64 << 10,
    cold_bytes: 256 << 10,
    cleaner_bytes: 64 << 10,
    padding_bytes_per_second: 64 << 20,
    is_rotational: false,
    stores_on_disk: 1,
    scrub_period: None,
};
const KEY: PartitionKey = PartitionKey { topic: TopicId(1), index: 0 };
const ONE_BATCH: Limit = Limit { bytes: 0, at_least_one: true };
const PLENTY: Limit = Limit { bytes: 1 << 20, at_least_one: true };

/// An owner with no state. A partition's lifetime is the one at its index, or else for ever.
#[derive(Default)]
struct Keeper(Vec<Lifetime>);

impl Owner for Keeper {
    fn state_of(&self, _: PartitionKey, _: ReplicaId) -> Vec<u8> {
        Vec::new()
    }

    fn lifetime(&self, key: PartitionKey) -> Lifetime {
        self.0.get(key.index as usize).copied().unwrap_or_default()
    }
}

/// A running store with one replica, whose batch at offset `n` is 3,000 times the byte `n`.
struct Rig {
    store: Rc<Store>,
    replica: ReplicaId,
    running: Task<StoreError>,
}

impl Rig {
    async fn create() -> Self {
        Self::create_with(OPTIONS).await
    }

    async fn create_with(options: Options) -> Self {
        Store::create(Path::new(DIR), options).await.unwrap();
        Self::open_with(options).await.unwrap()
    }

    /// With no checkpoints, and no background syncs until `start_syncer`.
    async fn create_bare(options: Options) -> Self {
        Store::create(Path::new(DIR), options).await.unwrap();
        Self::open_bare(options).await
    }

    async fn open_bare(options: Options) -> Self {
        let (store, replica) = open(options).await.unwrap();
        let same = store.clone();
        let run = async move { futures_util::future::try_join(same.commit(), same.keep_spares()).await.unwrap_err() };
        Self { running: runtime::spawn(run), store, replica }
    }

    fn start_syncer(&self) {
        let store = self.store.clone();
        runtime::spawn(async move { store.keep_synced().await.unwrap() }).detach();
    }

    async fn open() -> Result<Self, StoreError> {
        Self::open_with(OPTIONS).await
    }

    async fn open_with(options: Options) -> Result<Self, StoreError> {
        let (store, replica) = open(options).await?;
        Ok(Self { running: runtime::spawn(store.clone().run(Keeper::default())), store, replica })
    }

    fn end(&self) -> i64 {
        self.store.log_end(self.replica).0
    }

    fn append(&self, batch: &Batch, buffered: bool) {
        self.store.append(self.replica, &batch.header_at(Offset(self.end()), LeaderEpoch(0)), batch.bytes(), buffered);
    }

    /// The batch's timestamp is its offset.
    fn append_next(&self, buffered: bool) {
        self.append(&batch(self.end(), &[self.end() as u8; 3000]), buffered);
    }

    async fn sync(&self) {
        self.store.until_durable(self.store.end()).await;
    }

    /// One batch to a frame, each synced.
    async fn commit(&self, count: usize) {
        for _ in 0..count {
            self.append_next(false);
            self.sync().await;
        }
    }

    /// One buffered batch to a frame, each written.
    async fn write(&self, count: usize) {
        for _ in 0..count {
            self.append_next(true);
            self.store.until_written(self.store.end()).await;
        }
    }

    async fn delete_all(&self) {
        self.store.move_log_start(self.replica, Offset(self.end()));
        self.sync().await;
    }

    async fn read(&self, from: i64, limit: Limit) -> Result<Vec<Bytes>, ReadError> {
        self.store.read(self.replica, Offset(from)..Offset(self.end()), limit).await
    }

    async fn unreadable_offsets(&self) -> Vec<i64> {
        let mut unreadable = Vec::new();
        for offset in self.store.log_start(self.replica).0..self.end() {
            match self.read(offset, ONE_BATCH).await {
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

async fn open(options: Options) -> Result<(Rc<Store>, ReplicaId), StoreError> {
    let mut found = None;
    let note = |recovered: Recovered<'_>| {
        if let Recovered::Replica { id, .. } = recovered {
            found = Some(id);
        }
    };
    let store = Store::open(Path::new(DIR), options, note).await?;
    let replica = found.unwrap_or_else(|| store.create_replica(KEY, 0));
    Ok((store, replica))
}

fn batch(time_ms: i64, value: &[u8]) -> Batch {
    let mut builder = Builder::default();
    builder.push(time_ms, None, Some(value));
    builder.finish()
}

fn headers(pieces: &[Bytes]) -> Vec<Header> {
    pieces.iter().flat_map(|piece| batch::split(piece)).map(|(_, bytes)| batch::verify(bytes).unwrap()).collect()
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
const IN_RECORD: usize = 1000;
