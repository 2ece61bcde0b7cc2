//! A broker's life: it registers, may be fenced and unfenced, stops, and may be unregistered.

use super::directories::apply_cordon;
use super::draft::{Draft, Remains};
use super::{Controller, Policy, Refusal};
use crate::config::{Cordon, Settings};
use crate::metadata::{Broker, Endpoint, LogDir, METADATA_VERSION, Partition, Place, Profile, Record};
use crate::types::{BrokerId, DirectoryId, PartitionKey};
use rkyv::{Archive, Deserialize, Serialize};
use std::{mem::take, sync::Arc};

/// A replica takes about 1 KiB, and replicas may have a quarter of a broker's memory.
const MEMORY_BYTES_PER_REPLICA: u64 = 4 * 1024;

/// What a starting broker says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Registration {
    pub id: BrokerId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub peer_listener: String,
    pub memory_bytes: u64,
    pub directories: Vec<LogDir>,
    /// Those on which every process since the last one that registered has synced all that it wrote.
    pub clean_directories: Vec<DirectoryId>,
    /// All that it has stored, if the controller [doubts](super::doubts_places) their places.
    pub copies: Vec<(PartitionKey, Place)>,
    pub cordon: Cordon,
    /// Random, and new for each process.
    pub incarnation: u128,
    pub feature_levels: (i16, i16),
    pub min_in_sync: Option<u16>,
    pub buffered: bool,
    pub unclean_election: bool,
}

impl Registration {
    /// What is known before its directories are open.
    pub fn new(settings: &Settings, incarnation: u128) -> Self {
        let endpoints = settings.listeners.iter().map(|listener| Endpoint {
            listener: listener.name.clone(),
            host: listener.advertised_host.clone(),
            port: listener.advertised_port,
        });
        Self {
            id: settings.node_id,
            rack: settings.rack.clone(),
            endpoints: endpoints.collect(),
            peer_listener: settings.peer_listener.clone(),
            memory_bytes: settings.memory_bytes as u64,
            directories: Vec::new(),
            clean_directories: Vec::new(),
            copies: Vec::new(),
            cordon: settings.cordon.clone(),
            incarnation,
            feature_levels: Profile::of(settings).feature_levels,
            min_in_sync: settings.min_in_sync,
            buffered: settings.buffered,
            unclean_election: settings.unclean_election,
        }
    }

    fn into_broker(self, epoch: i64) -> Broker {
        let Self { feature_levels, min_in_sync, unclean_election, .. } = self;
        Broker {
            id: self.id,
            epoch,
            incarnation: self.incarnation,
            directories: self.directories,
            cordon_in_file: self.cordon,
            rack: self.rack,
            endpoints: self.endpoints,
            peer_listener: self.peer_listener,
            fenced: false,
            stopping: false,
            replicas_max: u32::try_from(self.memory_bytes / MEMORY_BYTES_PER_REPLICA).unwrap_or(u32::MAX),
            buffered: self.buffered,
            profile: Profile {
                is_broker: true,
                feature_levels,
                min_in_sync,
                unclean_election,
                replication_factor: None,
            },
        }
    }
}

impl Controller {
    /// Makes the broker live, and gives its epoch. A new process inherits no leadership and no place in an ISR.
    pub fn register_broker(&mut self, mut registration: Registration) -> Result<i64, Refusal> {
        let id = registration.id;
        let (clean, copies) = (take(&mut registration.clean_directories), take(&mut registration.copies));
        let mut broker = registration.into_broker(self.image.next_broker_epoch());
        broker.endpoint(&broker.peer_listener).ok_or(Refusal::NoPeerEndpoint(id))?;
        if let Some(level) = self.image.feature_level(METADATA_VERSION) {
            broker.profile.check_level(level)?;
        }
        let mut kept = Vec::new();
        if let Some(last) = self.image.brokers.get(&id) {
            if last.incarnation == broker.incarnation {
                let epoch = last.epoch;
                self.unfence(id);
                return Ok(epoch);
            }
            for directory in broker.directories.iter().filter(|directory| last.directory(directory.id).is_some()) {
                let is_clean = clean.contains(&directory.id);
                kept.push((directory.id, if is_clean { Remains::Everything } else { Remains::Synced }));
                // What it lost depends on the file that it crashed with.
                broker.buffered |= last.buffered && !is_clean;
            }
        }
        apply_cordon(&self.image, &mut broker);
        let epoch = broker.epoch;
        self.change_broker(id, Some(&kept), |this| {
            this.record(Record::RegisterBroker(Box::new(broker)));
            this.recover_places(id, &copies);
        });
        self.choose_first_level();
        Ok(epoch)
    }

    /// For a broker that has gone silent or has stopped.
    pub fn fence(&mut self, id: BrokerId) {
        self.mark(id, |broker| broker.fenced = true);
    }

    pub fn unfence(&mut self, id: BrokerId) {
        self.mark(id, |broker| broker.fenced = false);
    }

    /// Hands over every leadership that another broker can take.
    pub fn begin_stop(&mut self, id: BrokerId) {
        self.mark(id, |broker| broker.stopping = true);
    }

    /// Its replicas stay assigned to it. If it registers again, it counts as having lost its data.
    pub(super) fn unregister_broker(&mut self, id: BrokerId) -> Result<(), Refusal> {
        if !self.image.brokers.get(&id).ok_or(Refusal::NotRegistered(id))?.fenced {
            return Err(Refusal::BrokerIsLive(id));
        }
        self.change_broker(id, Some(&[]), |this| this.record(Record::UnregisterBroker(id)));
        Ok(())
    }

    pub(super) fn mark(&mut self, id: BrokerId, edit: impl FnOnce(&mut Broker)) {
        let Some(current) = self.image.brokers.get(&id) else { return };
        let mut broker = Broker::clone(current);
        edit(&mut broker);
        if broker != **current {
            self.change_broker(id, None, |this| this.record(Record::RegisterBroker(Box::new(broker))));
        }
    }

    /// Brings the partitions into line with `change`. If that ends the broker's process, `kept` says what remains on
    /// each directory, and nothing remains on any other.
    fn change_broker(&mut self, id: BrokerId, kept: Option<&[(DirectoryId, Remains)]>, change: impl FnOnce(&mut Self)) {
        let (policy, before) = (Policy::of_cluster(&self.image), self.image.brokers.get(&id).cloned());
        change(self);
        let policy_changed = Policy::of_cluster(&self.image) != policy;
        if !policy_changed && self.image.load(id).replicas == 0 {
            return;
        }
        let after = self.image.brokers.get(&id).cloned();
        let standing = |broker: &Option<Arc<Broker>>, place: Place| {
            let broker = broker.as_ref()?;
            Some((broker.epoch, broker.fenced, broker.stopping, broker.directory(place.directory)?.is_online))
        };
        // A lost replica may have been waiting for a usable directory.
        let is_affected = |place| standing(&after, place).is_none_or(|now| standing(&before, place) != Some(now));
        let end_process = |draft: &mut Draft| {
            if let Some((kept, place)) = kept.zip(draft.partition.place(id)) {
                let kept = kept.iter().find(|(directory, _)| *directory == place.directory);
                draft.end_process(id, kept.map_or(Remains::Nothing, |(_, remains)| *remains));
            }
        };
        let affected = |partition: &Partition| policy_changed || partition.place(id).is_some_and(is_affected);
        self.revise(|revision| revision.sweep(affected, end_process));
    }
}
