//! How a shard divides its part of `memory.bytes`. The shares, in sixty-fourths, add up to all of it.

use crate::{config::Settings, runtime::sync::Budget};

pub struct Memory {
    /// This shard's part.
    pub total: usize,
    /// Receive buffers.
    pub input: Budget,
    /// Lets one request at a time finish arriving when `input` is spent, so that partial ones cannot deadlock.
    pub overdraft: Budget,
    /// Batches that are not committed yet.
    pub appends: Budget,
    /// Requests other than Produce and Fetch, decoded.
    pub requests: Budget,
    /// Replies that are not sent yet.
    pub output: Budget,
    pub fetch_sessions: Budget,
    /// Replication has its own, or two brokers that are full of their clients' writes would wait for each other.
    pub replication_input: Budget,
    pub replication_overdraft: Budget,
    /// What followers have taken and not synced yet.
    pub replication_unsynced: Budget,
    pub replication_output: Budget,
}

impl Memory {
    pub fn new(settings: &Settings) -> Self {
        let total = settings.memory_bytes / settings.shards;
        let part = |sixty_fourths: usize| Budget::new(total / 64 * sixty_fourths);
        Self {
            total,
            input: part(4),
            overdraft: Budget::new(1),
            appends: part(2),
            requests: part(2),
            output: part(4),
            fetch_sessions: part(2),
            replication_input: part(1),
            replication_overdraft: Budget::new(1),
            replication_unsynced: part(1),
            replication_output: part(1),
        }
    }

    /// What incoming connections hold at the moment.
    pub fn charged_bytes(&self) -> usize {
        let clients = [&self.input, &self.overdraft, &self.appends, &self.requests, &self.output, &self.fetch_sessions];
        let brokers = [&self.replication_input, &self.replication_overdraft, &self.replication_unsynced];
        clients.into_iter().chain(brokers).map(Budget::used).sum()
    }

    /// The partitions and their indexes come out of this too.
    pub fn cache_bytes(&self) -> usize {
        self.total / 64 * 16
    }

    pub fn cleaner_bytes(&self) -> usize {
        self.total / 64 * 3
    }

    pub fn key_map_bytes(&self) -> usize {
        self.total / 64 * 2
    }

    /// A link holds about one frame at each end.
    pub fn replication_frame_bytes(&self) -> usize {
        (self.total / 1024).clamp(16 << 10, 1 << 20)
    }

    pub fn cold_bytes(&self) -> usize {
        self.total / 64 * 3
    }

    pub fn decoder_bytes(&self) -> usize {
        self.total / 64 * 6
    }

    /// The overdraft.
    pub fn request_bytes_max(&self) -> usize {
        (self.total / 64 * 7).clamp(2 << 20, 512 << 20)
    }

    pub fn producers_bytes(&self) -> usize {
        self.total / 64 * 3
    }

    pub fn groups_bytes(&self) -> usize {
        self.total / 64 * 3
    }

    pub fn connections_bytes(&self) -> usize {
        self.total / 64 * 4
    }
}
