//! What cold reads have brought in: windows of one replica's batches, and the lists of runs. Oldest out first.

use super::format::{Position, ReplicaId};
use crate::types::Offset;
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// What an item costs beside its bytes.
const OVERHEAD_BYTES: usize = 256;

/// Consecutive, verified batches.
#[derive(Clone)]
pub(super) struct Window {
    pub base_offset: Offset,
    pub end: Offset,
    pub bytes: Bytes,
}

enum Key {
    Window(ReplicaId, Offset),
    List(Position),
}

pub(super) struct Windows {
    bytes_max: usize,
    bytes: usize,
    /// By replica and end offset.
    windows: BTreeMap<(ReplicaId, Offset), Window>,
    lists: BTreeMap<Position, Bytes>,
    ages: VecDeque<Key>,
    /// Where the reads ahead that are under way start.
    pub loading: BTreeSet<(ReplicaId, Offset)>,
}

impl Windows {
    pub fn new(bytes_max: usize) -> Self {
        let (windows, lists, ages, loading) = Default::default();
        Self { bytes_max, bytes: 0, windows, lists, ages, loading }
    }

    /// Whether a window of `bytes` that is read ahead is likely to stay until it is wanted.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.bytes + (self.loading.len() + 1) * bytes <= self.bytes_max * 3 / 4
    }

    pub fn window(&self, replica: ReplicaId, at: Offset) -> Option<&Window> {
        let ((owner, _), window) = self.windows.range((replica, at + 1)..).next()?;
        (*owner == replica && window.base_offset <= at).then_some(window)
    }

    pub fn list(&self, at: Position) -> Option<&Bytes> {
        self.lists.get(&at)
    }

    pub fn insert_window(&mut self, replica: ReplicaId, window: Window) {
        let (key, bytes) = (Key::Window(replica, window.end), window.bytes.len());
        self.remove(&key);
        self.windows.insert((replica, window.end), window);
        self.admit(key, bytes);
    }

    pub fn insert_list(&mut self, at: Position, list: Bytes) {
        let bytes = list.len();
        if self.lists.insert(at, list).is_none() {
            self.admit(Key::List(at), bytes);
        }
    }

    /// Drops a window that a reader has come to the end of.
    pub fn consumed(&mut self, replica: ReplicaId, end: Offset) {
        self.remove(&Key::Window(replica, end));
    }

    /// Drops all the windows of a replica.
    pub fn forget(&mut self, replica: ReplicaId) {
        while let Some((&(_, end), _)) =
            self.windows.range((replica, Offset(i64::MIN))..=(replica, Offset(i64::MAX))).next()
        {
            self.remove(&Key::Window(replica, end));
        }
    }

    fn admit(&mut self, key: Key, bytes: usize) {
        self.bytes += bytes + OVERHEAD_BYTES;
        self.ages.push_back(key);
        // Keys of consumed windows linger, so their number is bounded too.
        while self.bytes > self.bytes_max || self.ages.len() > self.bytes_max / OVERHEAD_BYTES / 4 {
            let Some(oldest) = self.ages.pop_front() else { break };
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, key: &Key) {
        let removed = match *key {
            Key::Window(replica, end) => self.windows.remove(&(replica, end)).map(|window| window.bytes),
            Key::List(at) => self.lists.remove(&at),
        };
        self.bytes -= removed.map_or(0, |bytes| bytes.len() + OVERHEAD_BYTES);
    }
}
