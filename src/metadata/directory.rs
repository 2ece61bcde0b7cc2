//! A broker's data directories, and where on them its replicas are.
//!
//! | The directory of a replica's place is | The replica |
//! |---|---|
//! | Listed by its broker, and online | is served |
//! | Listed, and offline | keeps its place and its data, and is treated as on a fenced broker |
//! | Not listed | is lost, and waits for a new place |

use super::{Image, Partition};
use crate::types::{BrokerId, DirectoryId};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct LogDir {
    pub id: DirectoryId,
    /// Absolute.
    pub path: String,
    /// Where its filesystem is mounted. If that changes and the directory is gone, its disk is missing, not replaced.
    pub mount_point: String,
    pub is_online: bool,
    /// The controller sets it, from the broker's file and its dynamic settings.
    pub is_cordoned: bool,
}

impl LogDir {
    /// Whether it takes new replicas.
    pub fn is_usable(&self) -> bool {
        self.is_online && !self.is_cordoned
    }
}

/// Which of the copies that a broker may hold of a partition is its replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub struct Place {
    pub directory: DirectoryId,
    /// 0 in a new partition. Each later place has a higher number.
    pub copy: u32,
    /// An operator chose the directory, so the broker does not move it for balance.
    pub is_pinned: bool,
}

impl Place {
    /// Stands in until the controller has chosen. No directory has this id.
    pub const NOWHERE: Self = Self::new(DirectoryId(0), 0);

    pub const fn new(directory: DirectoryId, copy: u32) -> Self {
        Self { directory, copy, is_pinned: false }
    }

    pub fn is_same_copy(self, other: Self) -> bool {
        (self.directory, self.copy) == (other.directory, other.copy)
    }
}

impl Image {
    /// The directory of that broker's replica, unless it has none or has lost it.
    pub fn directory_of(&self, broker: BrokerId, partition: &Partition) -> Option<&LogDir> {
        self.brokers.get(&broker)?.directory(partition.place(broker)?.directory)
    }

    /// Whether the broker is not fenced, and the directory of its replica is online.
    pub fn is_online(&self, broker: BrokerId, partition: &Partition) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.fenced && broker.has_online(partition))
    }

    /// Whether that replica may join the ISR or be elected: it is online, and its broker is not stopping.
    pub fn is_fit(&self, broker: BrokerId, partition: &Partition) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| broker.is_active() && broker.has_online(partition))
    }
}
