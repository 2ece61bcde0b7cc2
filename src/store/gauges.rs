//! How busy and how full a store is.

use super::Store;
use crate::{
    metrics::Latencies,
    runtime::fs::{self, Space},
};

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

/// For a scrape, so it asks the disk nothing.
pub struct Figures {
    pub written_bytes: u64,
    pub is_full: bool,
    pub damaged_spots: usize,
    pub commit_times: Option<Latencies>,
}

impl Store {
    pub fn figures(&self) -> Figures {
        Figures {
            written_bytes: self.state.borrow().log.closed_bytes,
            is_full: self.is_full(),
            damaged_spots: self.damaged_spots(),
            commit_times: self.gate.commit_times.borrow().clone(),
        }
    }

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
