//! The balancer's decisions.

use super::plan::{Freedom, Gauge, Loads, Plan, ReplicaLoad, StoreLoad, Strain};

const HOT: f64 = 10.0;
const DISK_BYTES: f64 = 1000.0;

/// Stores as (shard, directory), whose loads follow from their replicas.
struct Machine {
    stores: Vec<StoreLoad>,
    replicas: Vec<ReplicaLoad>,
}

impl Machine {
    /// Replicas are (store, bytes, heat).
    fn new(stores: &[(usize, usize)], replicas: &[(usize, f64, f64)]) -> Self {
        let (disk, index) = (Gauge { used: 0.0, capacity: DISK_BYTES }, Gauge { used: 0.0, capacity: 1e9 });
        let store = |&(shard, directory): &_| StoreLoad {
            shard,
            directory,
            heat: 0.0,
            disk,
            index,
            is_online: true,
            is_cordoned: false,
        };
        let replica = |&(store, bytes, heat): &_| ReplicaLoad { store, bytes, heat, freedom: Freedom::Anywhere };
        Self { stores: stores.iter().map(store).collect(), replicas: replicas.iter().map(replica).collect() }
    }

    fn sample(&self) -> Vec<StoreLoad> {
        let mut sample = self.stores.clone();
        for replica in &self.replicas {
            let directory = sample[replica.store].directory;
            sample[replica.store].heat += replica.heat;
            sample[replica.store].index.used += replica.bytes;
            sample.iter_mut().filter(|it| it.directory == directory).for_each(|it| it.disk.used += replica.bytes);
        }
        sample
    }

    fn plan(&self) -> Option<Plan> {
        Loads::new(&[self.sample()], HOT).plan(&self.replicas)
    }

    /// Carries out plans until there is none, and gives the number of moves.
    fn settle(&mut self) -> usize {
        let mut moves = 0;
        for _ in 0..100 {
            let Some(plan) = self.plan() else { return moves };
            moves += plan.replicas.len();
            plan.replicas.into_iter().for_each(|replica| self.replicas[replica].store = plan.to);
        }
        panic!("it never comes to rest");
    }

    fn counts(&self) -> Vec<usize> {
        (0..self.stores.len()).map(|store| self.replicas.iter().filter(|it| it.store == store).count()).collect()
    }
}

const TWO_CORES: &[(usize, usize)] = &[(0, 0), (1, 0)];
const TWO_DISKS: &[(usize, usize)] = &[(0, 0), (0, 1)];

#[test]
fn a_hot_store_gives_up_half_its_heat() {
    for (stores, strain) in [(TWO_CORES, Strain::CoreHeat), (TWO_DISKS, Strain::DiskHeat)] {
        let machine = Machine::new(stores, &[(0, 1.0, 10.0), (0, 1.0, 30.0), (0, 1.0, 20.0), (0, 1.0, 0.0)]);
        assert_eq!(machine.plan(), Some(Plan { strain, replicas: vec![1], to: 1 }));
    }
}

#[test]
fn load_that_is_light_or_nearly_even_moves_nothing() {
    for replicas in [&[(0, 1.0, 4.0), (0, 1.0, 4.0)][..], &[(0, 1.0, 95.0), (0, 1.0, 95.0), (1, 1.0, 100.0)]] {
        assert!(!Loads::new(&[Machine::new(TWO_CORES, replicas).sample()], HOT).is_uneven());
    }
}

#[test]
fn one_even_sample_excuses_the_others() {
    let hot = Machine::new(TWO_CORES, &[(0, 1.0, 50.0), (0, 1.0, 50.0)]).sample();
    assert!(Loads::new(&[hot.clone(), hot.clone()], HOT).is_uneven());
    for other in [&[][..], &[(0, 1.0, 100.0), (1, 1.0, 100.0)]] {
        assert!(!Loads::new(&[hot.clone(), Machine::new(TWO_CORES, other).sample(), hot.clone()], HOT).is_uneven());
    }
}

#[test]
fn heat_that_would_only_change_places_stays() {
    assert_eq!(Machine::new(TWO_CORES, &[(0, 1.0, 100.0), (0, 1.0, 1.0)]).plan(), None);
    assert_eq!(Machine::new(&[(0, 0), (0, 0)], &[(0, 1.0, 50.0), (0, 1.0, 50.0)]).plan(), None);
}

#[test]
fn padding_is_charged_to_the_replicas_that_cause_it() {
    let mut machine = Machine::new(TWO_CORES, &[(0, 1.0, 0.1); 4]);
    machine.stores[0].heat = 100.0;
    assert_eq!(machine.plan().unwrap().replicas.len(), 2);
}

#[test]
fn replicas_spread_over_new_shards() {
    let stores: Vec<_> = (0..8).map(|shard| (shard, 0)).collect();
    let mut machine = Machine::new(&stores, &[(0, 1.0, 2.0); 64]);
    machine.settle();
    assert!(machine.counts().iter().all(|count| (5..=10).contains(count)), "{:?}", machine.counts());
}

#[test]
fn a_much_fuller_disk_or_index_is_evened_out() {
    let mut machine = Machine::new(TWO_DISKS, &[(0, 50.0, 0.0); 14]);
    assert_eq!((machine.plan().unwrap().strain, machine.settle(), machine.counts()), (Strain::Space, 7, vec![7, 7]));
    assert_eq!(Machine::new(TWO_DISKS, &[(0, 50.0, 0.0); 11]).plan(), None, "it has room enough");

    let mut machine = Machine::new(TWO_CORES, &[(0, 10.0, 0.0); 8]);
    machine.stores.iter_mut().for_each(|store| store.index.capacity = 100.0);
    assert_eq!((machine.plan().unwrap().strain, machine.settle()), (Strain::Index, 4));
}

#[test]
fn nothing_goes_to_a_cordoned_offline_or_nearly_full_directory() {
    let spoilers: [fn(&mut StoreLoad); 3] =
        [|store| store.is_cordoned = true, |store| store.is_online = false, |store| store.disk.used = 845.0];
    for spoil in spoilers {
        let mut machine = Machine::new(TWO_DISKS, &[(0, 10.0, 50.0); 2]);
        machine.stores.iter_mut().for_each(|store| store.disk.used = 800.0);
        assert!(machine.plan().is_some());
        spoil(&mut machine.stores[1]);
        assert_eq!(machine.plan(), None);
    }
}

#[test]
fn a_pinned_replica_may_change_its_core_but_not_its_directory() {
    for (stores, freedom, moves) in [
        (TWO_DISKS, Freedom::WithinDirectory, 0),
        (TWO_CORES, Freedom::WithinDirectory, 1),
        (TWO_CORES, Freedom::Nowhere, 0),
    ] {
        let mut machine = Machine::new(stores, &[(0, 1.0, 50.0); 2]);
        machine.replicas.iter_mut().for_each(|replica| replica.freedom = freedom);
        assert_eq!(machine.settle(), moves);
    }
}

#[test]
fn heat_is_not_relieved_at_the_price_of_a_much_fuller_disk() {
    let machine = Machine::new(TWO_DISKS, &[(0, 200.0, 50.0), (0, 200.0, 50.0), (1, 450.0, 0.0)]);
    assert_eq!(machine.plan(), None);
}

#[test]
fn any_steady_load_comes_to_rest() {
    let mut all_moves = 0;
    for seed in 0..2000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (shards, disks) = (random.usize(1..5), random.usize(1..4));
        let stores: Vec<_> = (0..shards * disks).map(|store| (store % shards, store / shards)).collect();
        let (count, crowded) = (random.usize(1..40), random.usize(1..=stores.len()));
        let bytes_max = 2.0 * DISK_BYTES * random.f64() / count as f64;
        let replica = |_| (random.usize(..crowded), bytes_max * random.f64(), 100.0 * random.f64().powi(4));
        let mut machine = Machine::new(&stores, &Vec::from_iter((0..count).map(replica)));
        let moves = machine.settle();
        assert!(moves <= 3 * count, "seed {seed}: {moves} moves of {count} replicas");
        all_moves += moves;
    }
    assert!(all_moves > 2000);
}
