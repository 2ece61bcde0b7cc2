//! Which replicas the balancer moves. A pure function of what was measured.
//! - A strain counts only if the source was high and the target low in every sample.
//! - A move reverses a gap by at most a third of its size, which is too little to move the same replica back.
//! - It opens no gap of another kind that matters as much, and stays clear of the point where one would count.

/// A disk or an index counts as strained from this fill on, if the other is emptier by `FILL_GAP`.
const FILL_HIGH: f64 = 0.6;
const FILL_GAP: f64 = 0.2;
const NEARLY_FULL: f64 = 0.85;
const HEAT_RATIO: f64 = 2.0;
/// How far a move may narrow a gap and then open it the other way, as a multiple of the gap.
const SWING_MAX: f64 = 4.0 / 3.0;
/// A plan must close this part of its gap, and ends when only this part is left.
const WORTHWHILE: f64 = 0.05;
const CLOSE_ENOUGH: f64 = 0.1;
const MOVES_MAX: usize = 1024;
const TARGETS_TRIED: usize = 4;

/// One store in one interval.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoreLoad {
    pub shard: usize,
    pub directory: usize,
    /// Bytes written a second.
    pub heat: f64,
    pub disk: Gauge,
    pub index: Gauge,
    pub is_online: bool,
    pub is_cordoned: bool,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gauge {
    pub used: f64,
    pub capacity: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ReplicaLoad {
    pub store: usize,
    pub bytes: f64,
    /// Only its share among the replicas of its store matters.
    pub heat: f64,
    pub freedom: Freedom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freedom {
    Anywhere,
    WithinDirectory,
    Nowhere,
}

/// Indexes of the replicas, and of the store that they go to.
#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    pub strain: Strain,
    pub replicas: Vec<usize>,
    pub to: usize,
}

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strain {
    Space,
    Index,
    CoreHeat,
    DiskHeat,
}

const STRAINS: [Strain; 4] = [Strain::Space, Strain::Index, Strain::CoreHeat, Strain::DiskHeat];

/// One number for each strain.
type Levels = [f64; 4];

/// The samples of every store, reduced to what held throughout.
pub(super) struct Loads<'a> {
    latest: &'a [StoreLoad],
    lowest: Vec<Levels>,
    highest: Vec<Levels>,
    /// Below this many bytes a second, nothing is hot.
    heat_min: f64,
}

impl Strain {
    fn is_fill(self) -> bool {
        matches!(self, Self::Space | Self::Index)
    }
}

impl<'a> Loads<'a> {
    /// There is at least one sample, and each lists the same stores.
    pub fn new(samples: &'a [Vec<StoreLoad>], heat_min: f64) -> Self {
        let latest = samples.last().expect("a sample");
        let (mut lowest, mut highest) = (vec![[f64::MAX; 4]; latest.len()], vec![[0.0_f64; 4]; latest.len()]);
        for sample in samples {
            for (number, store) in sample.iter().enumerate() {
                for (strain, level) in levels(sample, store).into_iter().enumerate() {
                    lowest[number][strain] = lowest[number][strain].min(level);
                    highest[number][strain] = highest[number][strain].max(level);
                }
            }
        }
        Self { latest, lowest, highest, heat_min }
    }

    /// Whether the replicas are worth measuring.
    pub fn is_uneven(&self) -> bool {
        STRAINS.into_iter().any(|strain| !self.gaps(strain).is_empty())
    }

    /// The moves that narrow the most urgent gap that can be narrowed.
    pub fn plan(&self, replicas: &[ReplicaLoad]) -> Option<Plan> {
        let mut by_store = vec![Vec::new(); self.latest.len()];
        replicas.iter().enumerate().for_each(|(number, replica)| by_store[replica.store].push((number, replica)));
        STRAINS.into_iter().find_map(|strain| {
            self.gaps(strain).into_iter().find_map(|(from, to)| self.narrow(strain, &by_store[from], from, to))
        })
    }

    /// Pairs of a source and a target, the widest apart first.
    fn gaps(&self, strain: Strain) -> Vec<(usize, usize)> {
        let (high, low) = (|at: usize| self.lowest[at][strain as usize], |at: usize| self.highest[at][strain as usize]);
        let mut sources: Vec<_> = (0..self.latest.len()).filter(|at| self.latest[*at].is_online).collect();
        let mut targets: Vec<_> = sources.iter().copied().filter(|at| !self.latest[*at].is_cordoned).collect();
        targets.retain(|at| has_room(&self.highest[*at]));
        let heat = |at: usize| self.latest[at].heat;
        sources.sort_by(|a, b| high(*b).total_cmp(&high(*a)).then(heat(*b).total_cmp(&heat(*a))));
        targets.sort_by(|a, b| low(*a).total_cmp(&low(*b)).then(heat(*a).total_cmp(&heat(*b))));
        let pairs_of = |from: usize| {
            let apart = targets.iter().filter(move |to| self.is_apart(strain, high(from), low(**to), 1.0));
            apart.take(TARGETS_TRIED).map(move |to| (from, *to))
        };
        sources.into_iter().flat_map(pairs_of).collect()
    }

    /// With a `margin` below 1, it also holds for levels that are only on their way apart.
    fn is_apart(&self, strain: Strain, high: f64, low: f64, margin: f64) -> bool {
        match strain.is_fill() {
            true => high >= FILL_HIGH - FILL_GAP * (1.0 - margin) && high - low >= FILL_GAP * margin,
            false => high >= self.heat_min * margin && high >= low * (1.0 + (HEAT_RATIO - 1.0) * margin),
        }
    }

    fn narrow(&self, strain: Strain, held: &[(usize, &ReplicaLoad)], from: usize, to: usize) -> Option<Plan> {
        let (source, target, kind) = (&self.latest[from], &self.latest[to], strain as usize);
        let totals = held.iter().fold((0.0, 0.0), |(bytes, heat), (_, it)| (bytes + it.bytes, heat + it.heat));
        let is_free = |replica: &ReplicaLoad| match replica.freedom {
            Freedom::Anywhere => true,
            Freedom::WithinDirectory => source.directory == target.directory,
            Freedom::Nowhere => false,
        };
        let effect_of =
            |&(number, replica): &(usize, &ReplicaLoad)| (number, Effect::of(replica, totals, source, target));
        let mut effects: Vec<_> = held.iter().filter(|(_, replica)| is_free(replica)).map(effect_of).collect();
        effects.sort_by(|(_, a), (_, b)| b.relief[kind].total_cmp(&a.relief[kind]));

        let (mut high, mut low, mut replicas) = (self.lowest[from], self.highest[to], Vec::new());
        let first_gap = high[kind] - low[kind];
        for (number, Effect { relief, burden }) in effects {
            let gap = high[kind] - low[kind];
            if gap <= first_gap * CLOSE_ENOUGH || relief[kind] <= 0.0 || replicas.len() == MOVES_MAX {
                break;
            }
            let (high_after, low_after) = (combine(high, relief, -1.0), combine(low, burden, 1.0));
            let opens_gap = |other: Strain| {
                let at = other as usize;
                let matters = other != strain && (other.is_fill() || !strain.is_fill());
                matters && relief[at] > 0.0 && self.is_apart(other, low_after[at], high_after[at], 0.5)
            };
            if relief[kind] + burden[kind] <= gap * SWING_MAX
                && has_room(&low_after)
                && !STRAINS.into_iter().any(opens_gap)
            {
                (high, low) = (high_after, low_after);
                replicas.push(number);
            }
        }
        (high[kind] - low[kind] <= first_gap * (1.0 - WORTHWHILE)).then_some(Plan { strain, replicas, to })
    }
}

/// What one move takes from the source's levels, and adds to the target's.
struct Effect {
    relief: Levels,
    burden: Levels,
}

impl Effect {
    fn of(replica: &ReplicaLoad, (all_bytes, all_heat): (f64, f64), source: &StoreLoad, target: &StoreLoad) -> Self {
        let share = |part: f64, all: f64| if all > 0.0 { part / all } else { 0.0 };
        let (heat, index) =
            (source.heat * share(replica.heat, all_heat), source.index.used * share(replica.bytes, all_bytes));
        let core_heat = if source.shard == target.shard { 0.0 } else { heat };
        let (freed, disk_heat) = if source.directory == target.directory { (0.0, 0.0) } else { (replica.bytes, heat) };
        Self {
            relief: [source.disk.part(freed), source.index.part(index), core_heat, disk_heat],
            // On one disk too, since both copies are there for a while.
            burden: [target.disk.part(replica.bytes), target.index.part(index), core_heat, disk_heat],
        }
    }
}

impl Gauge {
    fn part(self, bytes: f64) -> f64 {
        bytes / self.capacity.max(1.0)
    }
}

fn levels(sample: &[StoreLoad], store: &StoreLoad) -> Levels {
    let heat = |shares: &dyn Fn(&StoreLoad) -> bool| sample.iter().filter(|it| shares(it)).map(|it| it.heat).sum();
    let (core_heat, disk_heat) = (heat(&|it| it.shard == store.shard), heat(&|it| it.directory == store.directory));
    [store.disk.part(store.disk.used), store.index.part(store.index.used), core_heat, disk_heat]
}

fn has_room(levels: &Levels) -> bool {
    levels[Strain::Space as usize].max(levels[Strain::Index as usize]) < NEARLY_FULL
}

fn combine(levels: Levels, change: Levels, sign: f64) -> Levels {
    std::array::from_fn(|at| levels[at] + sign * change[at])
}
