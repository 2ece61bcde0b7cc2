//! Opens a shard's stores, and rebuilds its partitions from what they hold.

use super::{Memory, OwnedStore, Shard, View, outbox::Outbox, partition::Partition, replication::Replication};
use crate::{
    config::Settings,
    mailbox::Mailbox,
    replica::{Held, History, Replica},
    runtime,
    store::{Options, Recovered, ReplicaId, Store, StoreError, envelope},
    types::PartitionKey,
};
use rustc_hash::FxHashMap;
use std::{cell::Cell, path::PathBuf, rc::Rc, sync::Arc};

/// The stores that a shard is dealt.
pub struct StorePlan {
    /// Each one's directory, and whether it has to be made.
    pub stores: Vec<(PathBuf, bool)>,
    /// Of the whole broker. They share one disk's budget for padding.
    pub store_count: usize,
}

impl Shard {
    /// Also returns the partitions that its stores hold. None of them is led until the first view arrives.
    pub async fn open(
        mailbox: Rc<Mailbox>,
        settings: Arc<Settings>,
        plan: StorePlan,
    ) -> Result<(Rc<Self>, Vec<PartitionKey>), StoreError> {
        let memory = Memory::new(&settings);
        crate::batch::limit_decoder_memory(memory.decoder_bytes());
        let options = Options {
            extent_bytes: settings.extent_bytes.try_into().expect("checked with the settings"),
            spare_extents: settings.spare_extents,
            cache_bytes: memory.cache_bytes() / plan.stores.len(),
            cold_bytes: memory.cold_bytes() / plan.stores.len(),
            padding_bytes_per_second: settings.padding_bytes_per_second / plan.store_count as u64,
        };
        let (mut stores, mut partitions, mut producer_count) = (Vec::new(), FxHashMap::default(), 0);
        for (dir, is_new) in plan.stores {
            if is_new {
                Store::create(&dir, options).await?;
            }
            let (mut found, now_ms) = (FxHashMap::default(), runtime::wall_clock_ms());
            let store = Store::open(&dir, options, |recovered| rebuild(&mut found, recovered, now_ms)).await?;
            let replicas = Cell::new(found.len());
            for (id, (key, history)) in found {
                producer_count += history.producers.len();
                let (log, committed) =
                    (Held { start: store.log_start(id), end: store.log_end(id) }, store.committed(id));
                let replica = Replica::recovered(log, Held { start: committed.start, end: committed.end }, history);
                let partition = Partition { replica, stored: Some((stores.len(), id)), ..Partition::default() };
                assert!(partitions.insert(key, partition).is_none(), "partition {key} is stored twice");
            }
            stores.push(OwnedStore { store, replicas, unsynced: Default::default(), unwritten: Default::default() });
        }
        let keys = partitions.keys().copied().collect();
        let view = View::empty();
        let shard = Self {
            replication: Replication::new(&memory.replication_output),
            outbox: Outbox::new(mailbox.shards().len()),
            mailbox,
            settings,
            memory,
            image: view.image.clone().into(),
            marks_changed: Default::default(),
            view: Arc::new(view).into(),
            view_changed: Default::default(),
            stores,
            partitions: partitions.into(),
            producer_count: producer_count.into(),
            readers: Default::default(),
            appends: Default::default(),
            feeds: Default::default(),
            read_errors: Default::default(),
        };
        Ok((Rc::new(shard), keys))
    }
}

fn rebuild(found: &mut FxHashMap<ReplicaId, (PartitionKey, History)>, recovered: Recovered<'_>, now_ms: i64) {
    let decode = |mut state| envelope::decode(&mut state).expect("the store's checksum covers it");
    match recovered {
        Recovered::Replica { id, key, state } => {
            drop(found.insert(id, (key, state.map_or_else(History::default, decode))))
        }
        Recovered::Batch { id, base_offset, leader_epoch, header } => {
            let (_, history) = found.get_mut(&id).expect("a replica comes before its batches");
            history.epochs.record(leader_epoch, base_offset);
            if let Some(header) = header {
                history.producers.record(&header, now_ms);
            }
        }
        Recovered::Truncated { id, end } => found.get_mut(&id).expect("a replica comes first").1.truncate(end),
        Recovered::Restarted { id, state, .. } => found.get_mut(&id).expect("a replica comes first").1 = decode(state),
        Recovered::Deleted { id } => drop(found.remove(&id)),
    }
}
