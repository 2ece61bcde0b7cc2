//! Who holds a partition, who leads it, and who may lead it next.
//!
//! - The leader is in `in_sync`, which is empty if there is no leader.
//! - `in_sync`, `eligible` and `last_known_eligible` share no member. The last two are empty while `in_sync` is at the
//!   minimum, since only then can records be committed without them.
//! - Every list keeps the order of `replicas`.

use super::Place;
use crate::types::{BrokerId, LeaderEpoch};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub struct Partition {
    pub leader: Option<BrokerId>,
    /// Rises when the leader or its process changes, when a replica is removed, and when one switches its place.
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change, so that a proposed change can name the state it starts from.
    pub partition_epoch: i32,
    /// The preferred leader comes first.
    pub replicas: Vec<BrokerId>,
    /// One for each of `replicas`.
    pub places: Vec<Place>,
    pub in_sync: Vec<BrokerId>,
    /// Nothing is committed with fewer in sync. Already capped at the replica count.
    pub min_in_sync: u16,
    /// Out of sync, yet known to hold every committed record (KIP-966).
    pub eligible: Vec<BrokerId>,
    /// Were in sync or eligible until they restarted uncleanly, and still have their disk.
    pub last_known_eligible: Vec<BrokerId>,
    /// The members of `replicas` that a reassignment is bringing in.
    pub adding: Vec<BrokerId>,
    /// The members of `replicas` that a reassignment is taking out.
    pub removing: Vec<BrokerId>,
    /// The last election that may have lost committed records.
    pub lossy_epoch: Option<LeaderEpoch>,
    /// The operator has allowed the election that is under way to be unclean.
    pub unclean_asked: bool,
    /// Metadata was lost since the last election, so the lists do not say who holds the committed records.
    pub rewound: bool,
}

impl Partition {
    /// A new partition, led by its first replica. Its places are yet to be chosen.
    pub fn new(replicas: Vec<BrokerId>) -> Self {
        Self {
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            in_sync: replicas.clone(),
            places: vec![Place::NOWHERE; replicas.len()],
            min_in_sync: 1,
            replicas,
            eligible: Vec::new(),
            last_known_eligible: Vec::new(),
            adding: Vec::new(),
            removing: Vec::new(),
            lossy_epoch: None,
            unclean_asked: false,
            rewound: false,
        }
    }

    /// `None` if the broker is not among the replicas.
    pub fn place(&self, broker: BrokerId) -> Option<Place> {
        self.placed().find(|(id, _)| *id == broker).map(|(_, place)| place)
    }

    /// The replicas in order, each with its place.
    pub fn placed(&self) -> impl Iterator<Item = (BrokerId, Place)> {
        self.replicas.iter().copied().zip(self.places.iter().copied())
    }

    /// Does nothing if the broker is not among the replicas.
    pub fn set_place(&mut self, broker: BrokerId, place: Place) {
        let places = self.replicas.iter().zip(&mut self.places);
        places.filter(|(id, _)| **id == broker).for_each(|(_, slot)| *slot = place);
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The number of replicas, without those that a reassignment has yet to bring in.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len().saturating_sub(self.adding.len())
    }
}
