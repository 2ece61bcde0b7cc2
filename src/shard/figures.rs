//! What a shard says of itself to a scrape. It walks no partitions.

use super::Shard;
use crate::{store::Figures, types::DirectoryId};

impl Shard {
    pub fn replica_count(&self) -> usize {
        self.partitions.borrow().len()
    }

    pub fn store_figures(&self) -> Vec<(DirectoryId, Figures)> {
        self.stores.iter().map(|owned| (owned.directory, owned.store.figures())).collect()
    }
}
