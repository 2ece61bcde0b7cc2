//! The faults that take a disk, or bits of it, away. The promise holds while a good copy of each batch, and a majority
//! of the voters, remain, so these check first that one does.

use super::{
    Cluster,
    node::Node,
    watch::{allows_loss, partitions},
};
use crate::dice::{one_in, pick, within};
use penstock::{
    metadata::Image,
    runtime::sim::Disk,
    types::{BrokerId, PartitionKey},
};
use std::{collections::BTreeMap, path::Path, rc::Rc};

#[derive(Default)]
pub struct Losses {
    voters: usize,
    /// For each partition with a flipped bit, the broker whose copy must stay good.
    kept: BTreeMap<PartitionKey, BrokerId>,
}

/// Whether some voter has another disk that shows that the cluster has run before.
pub fn is_remembered_without(Cluster { nodes, layout, .. }: &Cluster, disks: &[Rc<Disk>]) -> bool {
    let voters_disks = nodes.iter().filter(|node| layout.is_voter(node.id)).flat_map(|node| &node.disks);
    let mut others = voters_disks.filter(|other| other.is_mounted() && !disks.iter().any(|it| Rc::ptr_eq(it, other)));
    others.any(|disk| disk.files().iter().any(|path| path.ends_with("identity")))
}

impl Losses {
    /// Cuts the node's power and empties these disks, if it may.
    pub fn wipe(&mut self, cluster: &Cluster, node: &Node, disks: &[Rc<Disk>]) -> bool {
        let Cluster { run, watch, nodes, layout, .. } = cluster;
        let Some(image) = run.truth.borrow().image.clone() else { return false };
        let is_wiped = |dir: &str| disks.iter().any(|disk| Path::new(dir).starts_with(disk.mount_point()));
        let loses_voter = layout.is_voter(node.id) && is_wiped(&node.dirs[0]);
        let is_founded = nodes.iter().all(|node| !layout.is_voter(node.id) || node.applied.get().is_some());
        if loses_voter && !(is_founded && self.voters < layout.voters / 2)
            || layout.is_broker(node.id) && !self.has_other_copies(cluster, &image, node.id)
            || node.disks.iter().any(|disk| !disk.is_mounted()) && !is_remembered_without(cluster, disks)
        {
            return false;
        }
        let listed = image.brokers.get(&node.id).into_iter().flat_map(|broker| &broker.directories);
        watch.lost_directories.borrow_mut().extend(listed.filter(|dir| is_wiped(&dir.path)).map(|dir| dir.id));
        self.voters += usize::from(loses_voter);
        node.host.power_off();
        for disk in disks {
            disk.wipe();
            node.medium.borrow_mut().wipe(disk.mount_point());
        }
        node.host.power_on();
        true
    }

    fn has_other_copies(&self, Cluster { run, watch, layout, .. }: &Cluster, image: &Image, id: BrokerId) -> bool {
        let has_other_copies = partitions(image).all(|(key, partition)| {
            // This broker may have entered an election already whose winner is to have the only true log.
            let may_lose = image.topic(&key.topic).is_some_and(|topic| allows_loss(topic));
            let restarted = partition.last_known_eligible.iter().filter(|_| !may_lose);
            partition.in_sync.iter().chain(&partition.eligible).chain(restarted).any(|it| *it != id)
        });
        let is_known = |id| image.brokers.contains_key(id) && !watch.has_lost_a_disk(image, *id);
        let is_keeper = self.kept.values().any(|keeper| *keeper == id);
        layout.is_redundant && has_other_copies && run.broker_ids().iter().all(is_known) && !is_keeper
    }

    /// Flips a bit in a sealed, committed batch or in a run's list, if the node has one that another replica has too.
    pub fn flip_a_bit(&mut self, Cluster { run, watch, .. }: &Cluster, node: &Node) -> bool {
        let Some(image) = run.truth.borrow().image.clone().filter(|_| run.has_rot) else { return false };
        let mut choices = Vec::new();
        for (log, sealed) in node.medium.borrow().sealed_runs().filter(|(_, sealed)| !sealed.batches.is_empty()) {
            let (key, (batch, bytes)) = (log.key, pick(&sealed.batches));
            let (offsets, bytes) = match one_in(4) {
                true => (sealed.summary.base_offset..sealed.summary.end, sealed.list()),
                false => (batch.base..batch.end, bytes),
            };
            let may_rot = image.topic(&key.topic).is_some_and(|topic| !allows_loss(topic))
                && (log.start + 1..=watch.committed_end(key)).contains(&offsets.end);
            if may_rot && let Some(keeper) = self.keeper(watch.electable(key), key, node.id) {
                choices.push((key, offsets, keeper, sealed.path.clone(), bytes));
            }
        }
        if choices.is_empty() {
            return false;
        }
        let (key, offsets, keeper, path, bytes) = pick(&choices);
        let (disk, position) = (node.disk_of(&path), within(bytes.start as i64..=bytes.end as i64 - 1) as u64);
        if disk.durable_range(&path, position, 1).is_err() {
            return false;
        }
        tracing::info!("flipping a bit of {offsets:?} of {key}, at {position} of {path:?}");
        node.medium.borrow_mut().flip_bit(&disk, &path, position, within(0..=7) as u8);
        self.kept.insert(key, keeper);
        true
    }

    /// A partition has one keeper for the whole seed, whose copy is never damaged.
    fn keeper(&self, electable: Vec<BrokerId>, key: PartitionKey, victim: BrokerId) -> Option<BrokerId> {
        let mut others = electable.into_iter().filter(|id| *id != victim);
        match self.kept.get(&key) {
            Some(keeper) => others.find(|id| id == keeper),
            None => others.next(),
        }
    }
}
