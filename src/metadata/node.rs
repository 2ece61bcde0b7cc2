//! What the cluster knows of its brokers and voters.

use super::{LEVELS, LogDir, Partition};
use crate::config::{Cordon, Settings};
use crate::types::{BrokerId, DirectoryId};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Broker {
    pub id: BrokerId,
    /// Changes exactly when the process does, and is never given twice.
    pub epoch: i64,
    /// The random number by which the process names itself.
    pub incarnation: u128,
    /// Offline ones too. The ids change only with the process.
    pub directories: Vec<LogDir>,
    /// In force unless its dynamic settings name another.
    pub cordon_in_file: Cordon,
    pub rack: Option<String>,
    /// Never empty.
    pub endpoints: Vec<Endpoint>,
    pub peer_listener: String,
    /// A fenced broker is hidden from clients, and is in no ISR.
    pub fenced: bool,
    /// It has begun a controlled stop, and leads only what no other broker can.
    pub stopping: bool,
    /// How many replicas its memory can hold.
    pub replicas_max: u32,
    /// Its file says `durability=buffered`, or did when it last crashed.
    pub buffered: bool,
    pub profile: Profile,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }

    /// Where the other brokers reach it.
    pub fn peer_endpoint(&self) -> &Endpoint {
        self.endpoint(&self.peer_listener).expect("the controller registers no broker without it")
    }

    pub fn directory(&self, id: DirectoryId) -> Option<&LogDir> {
        self.directories.iter().find(|directory| directory.id == id)
    }

    /// Whether it has a directory for a new replica.
    pub fn takes_replicas(&self) -> bool {
        self.directories.iter().any(LogDir::is_usable)
    }

    /// Whether it has a replica of `partition` on a directory that is online.
    pub fn has_online(&self, partition: &Partition) -> bool {
        let directory = partition.place(self.id).and_then(|place| self.directory(place.directory));
        directory.is_some_and(|directory| directory.is_online)
    }

    /// Whether it may join an ISR or be elected.
    pub fn is_active(&self) -> bool {
        !self.fenced && !self.stopping
    }
}

/// The address that a listener advertises.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

/// What a node's release and file say about matters that the whole cluster must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Profile {
    pub is_broker: bool,
    /// The lowest and highest metadata level that it reads.
    pub feature_levels: (i16, i16),
    pub min_in_sync: Option<u16>,
    pub unclean_election: bool,
    /// Counts only for a voter. A broker puts its own into the requests that it takes.
    pub replication_factor: Option<i16>,
}

impl Profile {
    pub fn of(settings: &Settings) -> Self {
        let (lowest, highest) = LEVELS;
        Self {
            is_broker: settings.is_broker,
            feature_levels: (lowest, settings.feature_level_max.map_or(highest, |max| max.clamp(lowest, highest))),
            min_in_sync: settings.min_in_sync,
            unclean_election: settings.unclean_election,
            replication_factor: settings.default_replication_factor,
        }
    }
}
