//! Random work, kills and power cuts. After each, the store must be exactly as it was after some entry: no earlier than
//! the last that was durable, or after a kill, the last that was written.
//!
//! The cleaner runs throughout, and so does a filter that drops batches. One that it was asked to drop may be there until
//! its pass is installed, and never afterwards.

mod filter;
mod replica;
mod work;

use super::*;
use fastrand::Rng;
use replica::{OwnerState, Replica};
use std::collections::{BTreeMap, BTreeSet};

const TIME_MAX: i64 = 1000;

type Replicas = BTreeMap<ReplicaId, Rc<Replica>>;

/// Outlives the processes.
#[derive(Default)]
struct Model {
    /// The replicas as they were when the log ended at each entry.
    history: Vec<(EntryNumber, Replicas)>,
    written: EntryNumber,
    durable: EntryNumber,
    drops: Drops,
}

/// By their CRCs.
#[derive(Default)]
struct Drops {
    asked: BTreeSet<u32>,
    installed: BTreeSet<u32>,
}

impl Owner for Rc<RefCell<Model>> {
    fn state_of(&self, _: PartitionKey, id: ReplicaId) -> Vec<u8> {
        self.borrow().replica(id).unwrap().state.0.to_le_bytes().to_vec()
    }

    fn lifetime(&self, key: PartitionKey) -> Lifetime {
        let time = (key.index % 3 == 0).then_some(Duration::from_secs(20));
        Lifetime { time, bytes: (key.index % 4 == 1).then_some(100_000), is_compacted: key.index % 5 == 2 }
    }
}

impl Model {
    fn replicas(&self) -> Replicas {
        self.history.last().map(|(_, replicas)| replicas.clone()).unwrap_or_default()
    }

    fn replica(&self, id: ReplicaId) -> Option<Rc<Replica>> {
        self.history.last()?.1.get(&id).cloned()
    }
}

/// Replica ids are handed out in order, so a key can name its id.
fn key_of(id: ReplicaId) -> PartitionKey {
    PartitionKey { index: id.0 as i32, ..KEY }
}

async fn recover(model: &RefCell<Model>, random: &mut Rng) -> Rc<Store> {
    let mut states = BTreeMap::new();
    let rebuild = |recovered: Recovered<'_>| match recovered {
        Recovered::Replica { id, key, state, .. } => {
            assert_eq!(key, key_of(id));
            assert!(states.insert(id, state.map(OwnerState::decode).unwrap_or_default()).is_none());
        }
        Recovered::Batch { id, header, .. } => states.get_mut(&id).unwrap().appended(&header.unwrap()),
        Recovered::Truncated { id, end } => states.get_mut(&id).unwrap().truncated(end),
        Recovered::Restarted { id, state, .. } => *states.get_mut(&id).unwrap() = OwnerState::decode(state),
        Recovered::Deleted { id } => assert!(states.remove(&id).is_some()),
    };
    let store = Store::open(Path::new(DIR), OPTIONS, rebuild).await.unwrap();
    let (end, Model { mut history, written, drops, .. }) = (store.end(), model.take());
    assert!(end >= written, "the log ends at {end:?}, below {written:?}");
    history.retain(|(after, _)| *after <= end);
    model.replace(Model { history: history.pop().into_iter().collect(), written: end, durable: end, drops });

    let replicas = model.borrow().replicas();
    assert_eq!(states, replicas.iter().map(|(id, replica)| (*id, replica.state)).collect());
    for (id, replica) in replicas {
        replica.check_marks(&store, id);
        replica.check_batches(&store, id, model, random).await;
    }
    store
}

async fn life(model: Rc<RefCell<Model>>, mut random: Rng) {
    let store = recover(&model, &mut random).await;
    let (same, owner) = (store.clone(), model.clone());

    let _running = runtime::spawn(async move { panic!("{}", same.run(owner).await) });
    let _filtering = runtime::spawn(filter::filter(store.clone(), model.clone(), random.fork()));
    let _working = runtime::spawn(work::work(store.clone(), model.clone(), random));
    loop {
        store.progress().await;
        let model = &mut *model.borrow_mut();
        (model.written, model.durable) = (store.written(), store.durable());
    }
}

async fn run(host: Host, mut random: Rng) {
    let model = Rc::new(RefCell::new(Model::default()));
    live(&host, Store::create(Path::new(DIR), OPTIONS)).await.unwrap();
    for _ in 0..12 {
        let process = host.start(life(model.clone(), random.fork()));
        let ending = random.choice(["", "", "", "checkpoint.new"]).unwrap();
        let operations = random.u64(1..if ending.is_empty() { 1200 } else { 12 });
        runtime::timeout(Duration::from_secs(100), host.disk().after_operations(operations, ending)).await;
        runtime::sleep(Duration::from_micros(random.u64(..2000))).await;
        process.kill();
        if random.u8(..3) > 0 {
            host.cut_power();
            let model = &mut *model.borrow_mut();
            model.written = model.durable;
        }
    }
    live(&host, async move { drop(recover(&model, &mut random).await) }).await;
}

/// `PENSTOCK_STORE_SEEDS` asks for more.
#[test]
fn after_any_crash_the_store_is_as_it_was_after_some_entry() {
    for seed in 0..std::env::var("PENSTOCK_STORE_SEEDS").map_or(40, |count| count.parse().unwrap()) {
        sim::run(seed, move |sim| run(sim.add_host(), Rng::with_seed(seed)));
    }
}
