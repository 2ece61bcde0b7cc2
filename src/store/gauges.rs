//! How busy and how full a store is, from counters that it keeps anyway.

use super::Store;
use crate::runtime::fs::{self, Space};

#[derive(Clone, Copy)]
pub struct Gauges {
    /// To the log since the start, with padding.
    pub written_bytes: u64,
    pub index_bytes: u64,
    /// Past this, writes are refused.
    pub index_bytes_max: u64,
    /// Of its disk, unless that does not say.
    pub space: Option<Space>,
}

impl Store {
    pub fn gauges(&self) -> Gauges {
        let state = self.state.borrow();
        Gauges {
            written_bytes: state.log.closed_bytes,
            index_bytes: state.index_bytes() as u64,
            index_bytes_max: self.options.cache_bytes.saturating_sub(state.lent_bytes) as u64,
            space: fs::space(&self.files.dir).ok(),
        }
    }
}
