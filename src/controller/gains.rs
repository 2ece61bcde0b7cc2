//! What one decision has given each broker and directory so far, so that its choices come out even.

use crate::metadata::{Image, Load, LogDir};
use crate::types::{BrokerId, DirectoryId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Default)]
pub(super) struct Gains {
    leaders_in_topic: FxHashMap<BrokerId, usize>,
    leaders: FxHashMap<BrokerId, usize>,
    replicas: FxHashMap<(BrokerId, DirectoryId), Load>,
    /// How many leaders and directories it has chosen.
    pub choices: usize,
}

impl Gains {
    pub fn begin_topic(&mut self) {
        self.leaders_in_topic.clear();
    }

    /// Evens out each topic first, since one may carry all the traffic, and then the brokers' totals.
    pub fn choose_leader(&mut self, image: &Image, candidates: &[BrokerId]) -> BrokerId {
        let gained = |gains: &FxHashMap<_, _>, id| gains.get(&id).copied().unwrap_or(0);
        let burden =
            |&id: &BrokerId| (gained(&self.leaders_in_topic, id), image.load(id).leaders + gained(&self.leaders, id));
        let chosen = candidates.iter().copied().min_by_key(burden).expect("a candidate");
        *self.leaders_in_topic.entry(chosen).or_default() += 1;
        *self.leaders.entry(chosen).or_default() += 1;
        self.choices += 1;
        chosen
    }

    /// The broker's usable directory with the fewest replicas, which gains `count`. Among those less than `count`
    /// apart it evens out the preferred leaders, since the directory decides which shards do their work.
    pub fn choose_directory(
        &mut self,
        image: &Image,
        broker: BrokerId,
        is_preferred: bool,
        count: usize,
    ) -> Option<DirectoryId> {
        let load = |directory: &LogDir| {
            let held = image.directory_load(broker, directory.id);
            let gained = self.replicas.get(&(broker, directory.id)).copied().unwrap_or_default();
            (directory.id, held.replicas + gained.replicas, (held.preferred + gained.preferred) as isize)
        };
        let usable = image.brokers.get(&broker)?.directories.iter().filter(|directory| directory.is_usable());
        let loads: SmallVec<[_; 8]> = usable.map(load).collect();
        let fewest = loads.iter().map(|&(_, replicas, _)| replicas).min()?;
        let equals = loads.into_iter().filter(|&(_, replicas, _)| replicas < fewest + count);
        let (chosen, ..) = equals.min_by_key(|&(.., preferred)| if is_preferred { preferred } else { -preferred })?;
        let gained = self.replicas.entry((broker, chosen)).or_default();
        gained.replicas += count;
        gained.preferred += count * usize::from(is_preferred);
        self.choices += 1;
        Some(chosen)
    }
}
