//! Which directory of its broker each replica is on, and which directories are offline or cordoned.

use super::draft::Draft;
use super::gains::Gains;
use super::{Controller, Outcomes, Refusal};
use crate::config::{CORDONED_LOG_DIRS, Cordon};
use crate::metadata::{Broker, Image, LogDir, Partition, Place};
use crate::types::{BrokerId, DirectoryId, LeaderEpoch, PartitionKey};
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;

/// Leaves room for the copies that moves have made, finished or not, since a replica was last given a new place.
const COPIES_PER_PARTITION_EPOCH: u32 = 1024;

/// Ends a move within a broker. The new copy has synced all that the old one holds, and the old one takes no more.
///
/// One that names the present epochs always raises the leader epoch, taken or not. So once the broker sees a higher one,
/// no late repeat can take effect, and every stream starts afresh. Only one that just changes the pin raises nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct SwitchPlace {
    pub key: PartitionKey,
    pub broker: BrokerId,
    pub broker_epoch: i64,
    pub leader_epoch: LeaderEpoch,
    pub from: Place,
    /// A higher copy, or `from` to call the move off.
    pub to: Place,
}

impl Controller {
    /// Takes these directories of the broker offline, and brings its others online.
    pub fn set_offline(&mut self, id: BrokerId, offline: &[DirectoryId]) {
        self.mark(id, |broker| {
            broker.directories.iter_mut().for_each(|directory| directory.is_online = !offline.contains(&directory.id));
        });
    }

    /// For a broker whose dynamic settings have changed.
    pub(super) fn follow_cordon(&mut self, id: BrokerId) {
        let image = self.image.clone();
        self.mark(id, |broker| apply_cordon(&image, broker));
    }

    pub(super) fn switch_places(&mut self, switches: &[SwitchPlace]) -> Outcomes {
        self.revise(|revision| {
            let switch = |switch: &SwitchPlace| revision.change(switch.key, |draft| draft.switch_place(switch));
            switches.iter().map(switch).map(|outcome| outcome.unwrap_or(Err(Refusal::StaleSwitch))).collect()
        })
    }

    /// A switch may have been in the metadata that was lost, and the copy that it left is then gone. So a rewound
    /// partition takes the next copy that the broker has. A later one may be the unfinished target of another move.
    pub(super) fn recover_places(&mut self, id: BrokerId, copies: &[(PartitionKey, Place)]) {
        let mut stored = BTreeMap::<PartitionKey, Vec<Place>>::new();
        copies.iter().for_each(|&(key, place)| stored.entry(key).or_default().push(place));
        let image = &self.image;
        let recovered = |(key, stored): (PartitionKey, Vec<Place>)| {
            let partition = image.partition(key).filter(|partition| partition.rewound)?;
            let named = partition.place(id)?;
            let is_out_of_sight = image.directory_of(id, partition).is_some_and(|directory| !directory.is_online);
            if stored.iter().any(|place| place.is_same_copy(named)) || is_out_of_sight {
                return None;
            }
            let mut next = Partition { partition_epoch: partition.partition_epoch + 1, ..partition.clone() };
            next.set_place(id, stored.into_iter().min_by_key(|place| place.copy.wrapping_sub(named.copy))?);
            Some((key, next))
        };
        let changes: Vec<_> = stored.into_iter().filter_map(recovered).collect();
        let records = image.change_records(changes.iter().map(|(key, next)| (*key, next)));
        records.into_iter().for_each(|record| self.record(record));
    }
}

/// Whether the broker's registration should list the copies that it has.
pub fn doubts_places(image: &Image, broker: BrokerId) -> bool {
    let mut leaderless = image.leaderless().filter_map(|key| image.partition(key));
    leaderless.any(|partition| partition.rewound && partition.replicas.contains(&broker))
}

pub(super) fn apply_cordon(image: &Image, broker: &mut Broker) {
    let dynamic = image.broker_config(broker.id).get(CORDONED_LOG_DIRS).map(|list| Cordon::parse(list));
    let cordon = dynamic.as_ref().unwrap_or(&broker.cordon_in_file);
    broker.directories.iter_mut().for_each(|directory| directory.is_cordoned = cordon.covers(&directory.path));
}

impl Draft<'_> {
    /// Gives a place to each newcomer, and with `lost_too` to each replica whose directory is lost. Such a replica
    /// keeps its place while there is nothing to refill it from, since its disk may yet be put back.
    pub fn find_places(&mut self, gains: &mut Gains, lost_too: bool) {
        // The broker may still hold copies from an earlier time as a replica, which must not be taken for this one.
        let copy = (self.partition.partition_epoch.unsigned_abs() + 1).wrapping_mul(COPIES_PER_PARTITION_EPOCH);
        let Partition { replicas, places, .. } = &mut self.partition;
        for (position, (&id, place)) in replicas.iter().zip(places).enumerate() {
            let is_lost = || self.image.brokers.get(&id).is_some_and(|it| it.directory(place.directory).is_none());
            if (*place == Place::NOWHERE || (lost_too && is_lost()))
                && let Some(directory) = gains.choose_directory(self.image, id, position == 0, 1)
            {
                *place = Place::new(directory, copy);
            }
        }
    }

    fn switch_place(&mut self, switch: &SwitchPlace) -> Result<(), Refusal> {
        let SwitchPlace { broker, broker_epoch, leader_epoch, from, to, .. } = *switch;
        let process = self.image.brokers.get(&broker).filter(|process| process.epoch == broker_epoch);
        let (process, place) = process.zip(self.partition.place(broker)).ok_or(Refusal::StaleSwitch)?;
        if to != from && to.is_same_copy(from) && to.is_same_copy(place) {
            self.partition.set_place(broker, to);
            return Ok(());
        }
        if leader_epoch != self.partition.leader_epoch {
            return if place == to { Ok(()) } else { Err(Refusal::StaleSwitch) };
        }
        self.end_epoch();
        // A move between the stores of one directory adds nothing to it.
        let admits = |target: &LogDir| target.is_usable() || (target.is_online && target.id == from.directory);
        match process.directory(to.directory) {
            _ if place == to => Ok(()),
            _ if !place.is_same_copy(from) || to.copy <= from.copy => Err(Refusal::StaleSwitch),
            Some(target) if admits(target) => {
                self.partition.set_place(broker, to);
                Ok(())
            }
            _ => Err(Refusal::UnusableDirectory),
        }
    }
}
