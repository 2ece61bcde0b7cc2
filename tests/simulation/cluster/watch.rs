//! The invariants that hold at each step, checked where they could break: on the brokers' events, and on each sync.
//! - `leadership`: an epoch has one leader, in one process, and the controller chose it.
//! - `durability`: what is committed is on the medium of every electable replica, and was on at least min ISR.
//! - `truncation`: nothing committed is cut.
//! - `compaction`: every electable replica reduces to the same keys and values as all that was committed.
//! - `controllers`: at the same index they hold the same image.

use super::{
    log::{Log, Records, Stored},
    medium::{Medium, Reduction},
    node::Node,
};
use crate::{
    broker::EXTENT,
    run::Run,
    truth::{Reign, Truth},
};
use penstock::{
    metadata::{Image, Partition, Place, Topic},
    quorum::Applied,
    runtime::{
        self,
        sim::{Disk, Sim},
        sync::Notify,
    },
    shard::{Event, MoveStep},
    types::{BrokerId, DirectoryId, LeaderEpoch, Offset, PartitionKey},
};
use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    path::Path,
    rc::Rc,
};

pub struct Watch {
    run: Rc<Run>,
    nodes: Vec<Rc<Node>>,
    images: RefCell<BTreeMap<u64, Image>>,
    committed: RefCell<BTreeMap<PartitionKey, Committed>>,
    /// Wiped disks. The controller cannot know until their broker registers again.
    pub lost_directories: RefCell<BTreeSet<DirectoryId>>,
    /// The first to apply the newest entry.
    pub active_controller: Cell<Option<BrokerId>>,
    pub on_image: Notify,
    pub on_lead: Notify,
    pub on_commit: Notify,
    pub on_move: Notify,
    /// The last that took a step in moving a replica.
    pub mover: Cell<Option<BrokerId>>,
    /// The clients have gone, and the nodes stop for the last time.
    pub is_ending: Cell<bool>,
}

#[derive(Default)]
struct Committed {
    end: Offset,
    /// Empty for a buffered topic, whose batches need not be on any medium.
    batches: Vec<Stored>,
    /// Those committed in the epoch that wrote them, which every later leader holds.
    at_once: BTreeSet<Stored>,
    /// Of a compacted topic, every record.
    records: Records,
}

pub fn partitions(image: &Image) -> impl Iterator<Item = (PartitionKey, &Partition)> {
    image.topics().flat_map(|topic| {
        (0..).zip(&topic.partitions).map(|(index, partition)| (PartitionKey { topic: topic.id, index }, &**partition))
    })
}

/// The copy that the metadata names as a broker's replica, unless it has not been made yet.
pub fn named_log<'a>(medium: &'a Medium, image: &Image, id: BrokerId, key: PartitionKey) -> Option<&'a Log> {
    let partition = image.partition(key)?;
    let (copy, dir) = (partition.place(id)?.copy, image.directory_of(id, partition)?);
    medium.logs_of(key).filter(|log| log.copy == copy && log.dir.starts_with(&dir.path)).max_by_key(|log| log.end())
}

fn is_compacted(topic: &Topic) -> bool {
    topic.config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
}

fn is_buffered(topic: &Topic) -> bool {
    topic.config.get("durability").is_some_and(|value| value == "buffered")
}

pub fn allows_loss(topic: &Topic) -> bool {
    is_buffered(topic) || topic.config.contains_key("unclean.leader.election.enable")
}

impl Watch {
    /// It listens until the witness is replaced.
    pub fn start(sim: &Sim, run: &Rc<Run>, nodes: &[Rc<Node>]) -> Rc<Self> {
        let (images, committed, lost_directories, active_controller, on_image, on_lead, on_commit) = Default::default();
        let (run, nodes) = (run.clone(), nodes.to_vec());
        let watch = Rc::new(Self {
            run,
            nodes,
            images,
            committed,
            lost_directories,
            active_controller,
            on_image,
            on_lead,
            on_commit,
            on_move: Notify::default(),
            mover: Cell::new(None),
            is_ending: Cell::new(false),
        });
        for (node, disk) in watch.nodes.iter().flat_map(|node| node.disks.iter().map(move |disk| (node, disk))) {
            let (watch, node) = (watch.clone(), node.clone());
            disk.on_sync(move |disk, path| watch.synced(&node, disk, path));
        }
        let (sim, witness) = (sim.clone(), watch.clone());
        runtime::set_witness(Some(Box::new(move |event| {
            let ip = sim.current_host().ip();
            witness.hear(witness.nodes.iter().find(|node| node.host.ip() == ip).expect("a node's event"), event);
        })));
        watch
    }

    pub fn node(&self, id: BrokerId) -> &Rc<Node> {
        &self.nodes[id.0 as usize - 1]
    }

    pub fn newest_index(&self) -> Option<u64> {
        self.images.borrow().last_key_value().map(|(index, _)| *index)
    }

    pub fn has_lost_a_disk(&self, image: &Image, id: BrokerId) -> bool {
        let mut dirs = image.brokers.get(&id).into_iter().flat_map(|broker| &broker.directories);
        dirs.any(|dir| self.lost_directories.borrow().contains(&dir.id))
    }

    pub fn committed_end(&self, key: PartitionKey) -> Offset {
        self.committed.borrow().get(&key).map_or(Offset(0), |committed| committed.end)
    }

    fn synced(&self, node: &Node, disk: &Disk, path: &Path) {
        let reduced = if path.as_os_str().as_encoded_bytes().ends_with(EXTENT.as_bytes()) {
            let dir = path.parent().expect("a store's directory");
            node.medium.borrow_mut().follow(disk, dir, &self.run.truth.borrow().compacted)
        } else {
            let compacted = node.medium.borrow_mut().follow_checkpoint(disk, path);
            self.run.count("compactions checked on the media", compacted.len() as u64);
            compacted
        };
        reduced.into_iter().for_each(|reduction| self.reduced(node, reduction));
    }

    fn hear(&self, node: &Node, event: &dyn Any) {
        if let Some(applied) = event.downcast_ref() {
            self.applied(node, applied);
        }
        if event.is::<MoveStep>() {
            self.mover.set(Some(node.id));
            self.on_move.notify_all();
        }
        match event.downcast_ref() {
            Some(&Event::Led { key, epoch }) => self.led(node, key, epoch),
            Some(&Event::Committed { key, epoch, high_watermark }) => self.commit(node, key, epoch, high_watermark),
            Some(&Event::Truncated { key, end }) => self.truncated(node, key, end),
            Some(&Event::Settling { charged_bytes }) if self.is_ending.get() => {
                assert_eq!(charged_bytes, 0, "no progress: node {} has not given its memory back", node.id);
            }
            Some(Event::Settling { .. }) | None => {}
        }
    }

    fn applied(&self, node: &Node, &Applied { index, ref image }: &Applied) {
        node.applied.set(Some(index));
        self.on_image.notify_all();
        if let Some(known) = self.images.borrow().get(&index) {
            return assert!(
                known == image,
                "controllers: at index {index}, node {} has {image:#?}, not {known:#?}",
                node.id
            );
        }
        self.images.borrow_mut().insert(index, image.clone());
        if self.newest_index() != Some(index) {
            return;
        }
        self.run.count("metadata entries", 1);
        let handed_over = self.active_controller.replace(Some(node.id)).is_some_and(|last| last != node.id);
        self.run.count("changes of controller", handed_over.into());
        let compacted = image.topics().filter(|topic| is_compacted(topic)).map(|topic| topic.id);
        self.run.truth.borrow_mut().compacted.extend(compacted);
        let before = self.run.truth.borrow_mut().image.replace(image.clone());
        assert!(
            before.as_ref().is_none_or(|before| before.cluster_id == image.cluster_id),
            "controllers: founded twice"
        );
        for broker in image.brokers.values() {
            if before
                .as_ref()
                .and_then(|before| before.brokers.get(&broker.id))
                .is_none_or(|it| it.epoch != broker.epoch)
            {
                self.node(broker.id).is_registered.set(true);
            }
        }
        for (key, partition) in partitions(image) {
            let before = before.as_ref().and_then(|before| before.partition(key));
            if before != Some(partition) {
                self.changed(image, key, before, partition);
            }
            self.check_electable(key, 0);
        }
    }

    fn changed(&self, image: &Image, key: PartitionKey, before: Option<&Partition>, partition: &Partition) {
        tracing::info!("{key} is now {partition:?}");
        let &Partition { leader, leader_epoch, min_in_sync, .. } = partition;
        if let Some(before) = before {
            let rises = leader_epoch >= before.leader_epoch && partition.partition_epoch > before.partition_epoch;
            assert!(rises, "leadership: the epochs of {key} went from {before:?} to {partition:?}");
            self.run.count("ISR shrinks", (partition.in_sync.len() < before.in_sync.len()).into());
            self.run.count("ISR expansions", (partition.in_sync.len() > before.in_sync.len()).into());
            let has_moved = |(id, place): (_, Place)| before.place(id).is_some_and(|it| it.copy + 1 == place.copy);
            self.run.count("places switched", partition.placed().filter(|it| has_moved(*it)).count() as u64);
            let is_from_outside = leader.is_some_and(|leader| !before.in_sync.contains(&leader));
            self.run.count("leaders elected from the eligible", is_from_outside.into());
        }
        let mut truth = self.run.truth.borrow_mut();
        let reign = truth.reigns.entry((key, leader_epoch)).or_insert(Reign { leader, min_in_sync, process: None });
        assert_eq!(reign.leader, leader, "leadership: epoch {leader_epoch} of {key} has two leaders");
        reign.min_in_sync = reign.min_in_sync.min(min_in_sync);
        assert!(leader.is_none_or(|leader| partition.in_sync.contains(&leader)), "leadership: {key} is {partition:?}");
        if partition.lossy_epoch.is_some() {
            assert!(
                image.topic(&key.topic).is_some_and(|topic| allows_loss(topic)),
                "loss: nobody asked for an unclean election of {key}"
            );
            self.run.count("partitions forfeited", self.run.history.borrow_mut().forfeited.insert(key).into());
            self.committed.borrow_mut().remove(&key);
        }
    }

    fn led(&self, node: &Node, key: PartitionKey, epoch: LeaderEpoch) {
        let (id, mut truth) = (node.id, self.run.truth.borrow_mut());
        let reign = truth.reigns.get_mut(&(key, epoch)).filter(|reign| reign.leader == Some(id));
        let reign = reign.unwrap_or_else(|| panic!("leadership: node {id} was not elected for epoch {epoch} of {key}"));
        let first = *reign.process.get_or_insert(node.starts.get());
        assert_eq!(
            first,
            node.starts.get(),
            "leadership: node {id} leads {key} in epoch {epoch} again, after a restart"
        );
        self.run.count("changes of leader", (epoch.0 > 0).into());
        self.on_lead.notify_all();
    }

    fn commit(&self, node: &Node, key: PartitionKey, epoch: LeaderEpoch, end: Offset) {
        let (id, truth) = (node.id, self.run.truth.borrow());
        let reign = truth.reigns.get(&(key, epoch));
        let reign = reign.filter(|reign| (reign.leader, reign.process) == (Some(id), Some(node.starts.get())));
        let reign =
            reign.unwrap_or_else(|| panic!("leadership: node {id} commits in epoch {epoch} of {key}, not its own"));
        self.on_commit.notify_all();
        let Some(topic) = truth.image.as_ref().and_then(|image| image.topic(&key.topic)) else { return };
        if self.run.history.borrow().forfeited.contains(&key) {
            return;
        }
        let mut all = self.committed.borrow_mut();
        let committed = all.entry(key).or_default();
        let (from, known) = (committed.end, committed.batches.len());
        committed.end = from.max(end);
        if is_buffered(topic) || end <= from {
            return;
        }
        let medium = node.medium.borrow();
        let log = medium.logs_of(key).find(|log| log.end() >= end && log.from(from)[0].base == from);
        let log =
            log.unwrap_or_else(|| panic!("durability: node {id} commits {from}..{end} of {key}, not on its medium"));
        for &batch in log.from(from).iter().take_while(|batch| batch.base < end) {
            assert!(batch.end <= end, "marks: the watermark of {key} is at {end}, inside {batch:?}");
            let copies = self.nodes.iter().filter(|node| node.medium.borrow().ever_held(key, batch)).count();
            assert!(
                copies >= reign.min_in_sync.into(),
                "durability: {batch:?} of {key} is committed with {copies} copies"
            );
            committed.batches.push(batch);
            committed.at_once.extend((batch.epoch == epoch).then_some(batch));
        }
        let records = log.records.iter().flat_map(|records| records.range(from..end));
        committed.records.extend(records.map(|(offset, record)| (*offset, record.clone())));
        drop(all);
        self.check_electable(key, known);
        self.run.count("commits checked on the media", 1);
    }

    fn truncated(&self, node: &Node, key: PartitionKey, end: Offset) {
        self.run.count("truncations", 1);
        let (id, committed) = (node.id, self.committed.borrow().get(&key).map_or(end, |committed| committed.end));
        let is_safe = end >= committed || !self.electable(key).contains(&id);
        assert!(is_safe, "truncation: node {id} can be elected for {key}, and cuts it at {end}, below {committed}");
    }

    fn reduced(&self, node: &Node, Reduction { key, copy, cut }: Reduction) {
        // A move may start its copy again, and so may a replica that has missed a tombstone.
        let is_final = |truth: &Truth| {
            let place = truth.image.as_ref().and_then(|image| image.partition(key)?.place(node.id));
            place.is_none_or(|place| place.copy == copy) && !truth.compacted.contains(&key.topic)
        };
        if let Some(committed) = self.committed.borrow().get(&key).filter(|_| is_final(&self.run.truth.borrow()))
            && let Some(batch) = cut.iter().find(|batch| committed.at_once.contains(batch))
        {
            panic!("truncation: node {} has cut {batch:?} of {key}, which is committed", node.id);
        }
        self.check_electable(key, 0);
    }

    pub fn electable(&self, key: PartitionKey) -> Vec<BrokerId> {
        let truth = self.run.truth.borrow();
        let Some((image, partition)) = truth.image.as_ref().and_then(|image| Some((image, image.partition(key)?)))
        else {
            return Vec::new();
        };
        // A crash may take committed batches of a buffered topic.
        let is_synced = image.topic(&key.topic).is_some_and(|topic| !is_buffered(topic));
        let restarted = partition.last_known_eligible.iter().filter(|_| is_synced);
        let electable = partition.in_sync.iter().chain(&partition.eligible).chain(restarted);
        let is_lost = |id| partition.place(id).is_some_and(|it| self.lost_directories.borrow().contains(&it.directory));
        // The controller takes a replica off these lists as soon as it hears that its directory is lost.
        electable.copied().filter(|id| !is_lost(*id) || image.directory_of(*id, partition).is_none()).collect()
    }

    /// Checks the committed batches after the first `skipped`.
    fn check_electable(&self, key: PartitionKey, skipped: usize) {
        let (all, truth) = (self.committed.borrow(), self.run.truth.borrow());
        let committed = all.get(&key).filter(|committed| !committed.batches.is_empty());
        let Some((Committed { batches, records, .. }, image)) = committed.zip(truth.image.as_ref()) else { return };
        let end = batches[batches.len() - 1].end;
        for id in self.electable(key) {
            let medium = self.node(id).medium.borrow();
            let is_whole = |log: &&Log| match log.records {
                Some(_) => log.end().max(log.start) >= end,
                None => batches[skipped..].iter().all(|batch| log.holds(batch)),
            };
            let Some(log) = named_log(&medium, image, id, key).filter(is_whole) else {
                let copies: Vec<_> = medium.logs_of(key).map(|it| (it.copy, &it.dir, it.start.0..it.end().0)).collect();
                panic!(
                    "durability: node {id} can be elected for {key} without all up to {end} on its medium: {copies:?}"
                );
            };
            if let Some(difference) = log.key_difference(records, Offset(0)..end) {
                panic!("compaction: node {id} can be elected for {key}, where {difference}");
            }
        }
    }
}
