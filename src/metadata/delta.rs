//! What differs between one image and the next, so that a shard need not compare them.

use super::Image;
use crate::types::{PartitionKey, TopicId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// Created, grown or reconfigured; any of their partitions may have changed too. Once settled, each is in the new
    /// image, and is listed once.
    pub changed_topics: Vec<TopicId>,
    /// Given another leader, ISR, minimum, place or set of replicas. Once settled, they are sorted, each is in the new image,
    /// and none belongs to one of `changed_topics`.
    pub changed_partitions: Vec<PartitionKey>,
    pub deleted_topics: Vec<TopicId>,
    /// The overrides of a broker or of the cluster changed, which may affect every topic.
    pub configs_changed: bool,
    pub quotas_changed: bool,
    /// A broker came, went, restarted, or was fenced or unfenced, or one of its directories changed.
    pub brokers_changed: bool,
}

impl Delta {
    /// The way to `image` for a reader that has seen nothing.
    pub fn everything(image: &Image) -> Self {
        let changed_topics = image.topics().map(|topic| topic.id).collect();
        Self { changed_topics, configs_changed: true, quotas_changed: true, brokers_changed: true, ..Self::default() }
    }

    /// Tidies what replay noted on the way to `image`.
    pub fn settle(mut self, image: &Image) -> Self {
        let mut whole = rustc_hash::FxHashSet::default();
        self.changed_topics.retain(|id| image.topic(id).is_some() && whole.insert(*id));
        self.changed_partitions.retain(|key| !whole.contains(&key.topic) && image.topic(&key.topic).is_some());
        self.changed_partitions.sort_unstable();
        self.changed_partitions.dedup();
        self
    }
}
