//! What differs between one image and the next, so that a shard need not compare them.

use super::Image;
use crate::types::TopicId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// Created, grown, reconfigured or given new leaders. Once settled, each is in the new image, and is listed once.
    pub changed_topics: Vec<TopicId>,
    pub deleted_topics: Vec<TopicId>,
    /// The overrides of a broker or of the cluster changed, which may affect every topic.
    pub configs_changed: bool,
}

impl Delta {
    /// The way to `image` for a reader that has seen nothing.
    pub fn everything(image: &Image) -> Self {
        let changed_topics = image.topics().map(|topic| topic.id).collect();
        Self { changed_topics, deleted_topics: Vec::new(), configs_changed: true }
    }

    /// Tidies what replay noted on the way to `image`.
    pub fn settle(mut self, image: &Image) -> Self {
        let mut seen = rustc_hash::FxHashSet::default();
        self.changed_topics.retain(|id| image.topic(id).is_some() && seen.insert(*id));
        self
    }
}
