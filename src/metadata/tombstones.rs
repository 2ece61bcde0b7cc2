//! The ids of the most recently deleted topics.
//!
//! A shard drops a topic's data when it hears of the deletion, or at its next start if it crashed first. An id is
//! needed only that long, so the oldest are forgotten. Forgetting one too early leaks space but loses nothing.

use crate::types::TopicId;

/// More than one request can delete.
const IDS_MAX: usize = 200_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Tombstones {
    ids: imbl::OrdSet<TopicId>,
    oldest_first: imbl::Vector<TopicId>,
}

impl Tombstones {
    pub fn insert(&mut self, id: TopicId) {
        if self.ids.insert(id).is_none() {
            self.oldest_first.push_back(id);
        }
        if self.oldest_first.len() > IDS_MAX
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
    }

    pub fn contains(&self, id: &TopicId) -> bool {
        self.ids.contains(id)
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = TopicId> {
        self.oldest_first.iter().copied()
    }
}
