//! What a shard tells its stores about their replicas.

use super::{Shard, partition::Partition};
use crate::{
    protocol::TopicRef,
    store::{Lifetime, Owner, ReplicaId},
    types::PartitionKey,
};
use std::rc::Rc;

pub(super) struct StoreOwner {
    pub shard: Rc<Shard>,
    pub store: usize,
}

impl Owner for StoreOwner {
    fn state_of(&self, key: PartitionKey, replica: ReplicaId) -> Vec<u8> {
        self.shard.with_copy(key, (self.store, replica), Partition::encode_history)
    }

    fn lifetime(&self, key: PartitionKey) -> Lifetime {
        let view = self.shard.view.borrow();
        view.route(TopicRef::Id(key.topic)).map(|route| &route.config).map_or_else(Lifetime::default, |config| {
            Lifetime {
                time: config.retention.filter(|_| config.cleanup_delete),
                bytes: config.retention_bytes.filter(|_| config.cleanup_delete),
                is_compacted: config.cleanup_compact,
            }
        })
    }
}
