//! Opens a shard's stores, and rebuilds its partitions from what they hold.

use super::{
    Found, Memory, Shard, StoreSite, View, copies::CopyKey, outbox::Outbox, partition::Partition,
    replication::Replication, stores::OwnedStore,
};
use crate::{
    config::Settings,
    mailbox::Mailbox,
    replica::{Held, History, Replica},
    runtime,
    store::{Options, Recovered, ReplicaId, Store, StoreError, Traffic, envelope},
    types::PartitionKey,
};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::BTreeMap, path::PathBuf, rc::Rc, sync::Arc};

/// A store that a shard is dealt.
#[derive(Clone)]
pub struct StorePlan {
    pub path: PathBuf,
    pub is_new: bool,
    pub is_rotational: bool,
    pub traffic: Traffic,
    /// They share the disk's budget for padding.
    pub stores_on_disk: usize,
    /// They share the shard's memory.
    pub stores_on_shard: usize,
}

/// A shard's thread before it has a shard. Its stores open one by one, since some may fail or hang.
pub struct Recovery {
    mailbox: Rc<Mailbox>,
    settings: Arc<Settings>,
    opened: RefCell<BTreeMap<PathBuf, (Rc<Store>, Histories)>>,
}

type Histories = FxHashMap<ReplicaId, ((PartitionKey, u32), History)>;

impl Recovery {
    pub fn new(mailbox: Rc<Mailbox>, settings: Arc<Settings>) -> Self {
        Self { mailbox, settings, opened: RefCell::default() }
    }

    pub async fn open_store(&self, plan: StorePlan) -> Result<(), StoreError> {
        let (settings, memory) = (&self.settings, Memory::new(&self.settings));
        let options = Options {
            extent_bytes: settings.extent_bytes.try_into().expect("checked with the settings"),
            spare_extents: settings.spare_extents,
            cache_bytes: memory.cache_bytes() / plan.stores_on_shard,
            cold_bytes: memory.cold_bytes() / plan.stores_on_shard,
            cleaner_bytes: memory.cleaner_bytes() / plan.stores_on_shard,
            scrub_period: settings.scrub_period,
            is_rotational: plan.is_rotational,
            stores_on_disk: plan.stores_on_disk,
            padding_bytes_per_second: settings.padding_bytes_per_second / plan.stores_on_disk as u64,
        };
        if plan.is_new {
            Store::create(&plan.path, options).await?;
        }
        let (mut found, now_ms) = (FxHashMap::default(), runtime::wall_clock_ms());
        let store = Store::open(&plan.path, options, |recovered| rebuild(&mut found, recovered, now_ms)).await?;
        store.share_device(plan.traffic);
        self.opened.borrow_mut().insert(plan.path, (store, found));
        Ok(())
    }

    /// Makes a shard of the stores at `paths`, which are its own among `sites`, in order. It drops the others.
    /// Also returns the copies that they hold. Each is unclaimed until an assignment names it.
    pub fn finish(&self, sites: Arc<[StoreSite]>, paths: Vec<PathBuf>) -> (Rc<Shard>, Vec<Found>) {
        let (mailbox, settings, mut opened) = (self.mailbox.clone(), self.settings.clone(), self.opened.take());
        let memory = Memory::new(&settings);
        crate::batch::limit_decoder_memory(memory.decoder_bytes());
        let (mut stores, mut unclaimed, mut found) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (&site, path) in sites.iter().filter(|site| site.shard == mailbox.address()).zip(paths) {
            let (store, histories) = opened.remove(&path).expect("it has opened");
            for (id, ((key, copy), history)) in histories {
                let (log, committed) =
                    (Held { start: store.log_start(id), end: store.log_end(id) }, store.committed(id));
                let replica = Replica::recovered(log, Held { start: committed.start, end: committed.end }, history);
                let stored = Some((site.store, id));
                let partition = Partition { replica, store: site.store, copy, stored, ..Partition::default() };
                let twin = unclaimed.insert(CopyKey { key, store: site.store, copy }, partition);
                assert!(twin.is_none(), "copy {copy} of partition {key} is stored twice in {}", path.display());
                found.push(Found { key, copy, site });
            }
            stores.push(OwnedStore::new(store, site.directory));
        }
        let view = View::empty();
        let shard = Shard {
            replication: Replication::new(&memory, settings.shards, &sites),
            outbox: Outbox::new(mailbox.shards().len()),
            mailbox,
            settings,
            memory,
            image: view.image.clone().into(),
            marks_changed: Default::default(),
            view: Arc::new(view).into(),
            view_changed: Default::default(),
            sites,
            stores,
            partitions: Default::default(),
            unclaimed: unclaimed.into(),
            producer_count: Default::default(),
            departures: Default::default(),
            readers: Default::default(),
            appends: Default::default(),
            feeds: Default::default(),
            read_errors: Default::default(),
        };
        (Rc::new(shard), found)
    }
}

fn rebuild(found: &mut Histories, recovered: Recovered<'_>, now_ms: i64) {
    let decode = |mut state| envelope::decode(&mut state).expect("the store's checksum covers it");
    match recovered {
        Recovered::Replica { id, key, copy, state } => {
            drop(found.insert(id, ((key, copy), state.map_or_else(History::default, decode))))
        }
        Recovered::Batch { id, base_offset, leader_epoch, header } => {
            let (_, history) = found.get_mut(&id).expect("a replica comes before its batches");
            history.replay(leader_epoch, base_offset, header.as_ref(), now_ms);
        }
        Recovered::Truncated { id, end } => found.get_mut(&id).expect("a replica comes first").1.truncate(end),
        Recovered::Restarted { id, state, .. } => found.get_mut(&id).expect("a replica comes first").1 = decode(state),
        Recovered::Deleted { id } => drop(found.remove(&id)),
    }
}
