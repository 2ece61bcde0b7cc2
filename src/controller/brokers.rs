//! A broker's life: it registers, may be fenced and unfenced, stops, and may be unregistered.

use super::draft::Remains;
use super::{Controller, Policy, Refusal};
use crate::config::Settings;
use crate::metadata::{Broker, Endpoint, METADATA_VERSION, Profile, Record};
use crate::types::{BrokerId, DirectoryId};
use rkyv::{Archive, Deserialize, Serialize};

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
    pub directory: DirectoryId,
    /// Random, and new for each process.
    pub incarnation: u128,
    /// Every process since the last one that registered has synced all that it wrote.
    pub stopped_cleanly: bool,
    pub feature_levels: (i16, i16),
    pub min_in_sync: Option<u16>,
    pub buffered: bool,
    pub unclean_election: bool,
}

impl Registration {
    pub fn new(settings: &Settings, directory: DirectoryId, incarnation: u128, stopped_cleanly: bool) -> Self {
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
            directory,
            incarnation,
            stopped_cleanly,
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
            directory: self.directory,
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
    pub fn register_broker(&mut self, registration: Registration) -> Result<i64, Refusal> {
        let (id, stopped_cleanly) = (registration.id, registration.stopped_cleanly);
        let mut broker = registration.into_broker(self.image.next_broker_epoch());
        broker.endpoint(&broker.peer_listener).ok_or(Refusal::NoPeerEndpoint(id))?;
        if let Some(level) = self.image.feature_level(METADATA_VERSION) {
            broker.profile.check_level(level)?;
        }
        let remains = match self.image.brokers.get(&id).filter(|last| last.directory == broker.directory) {
            Some(last) if last.incarnation == broker.incarnation => {
                let epoch = last.epoch;
                self.unfence(id);
                return Ok(epoch);
            }
            Some(_) if stopped_cleanly => Remains::Everything,
            Some(last) => {
                // What it lost depends on the file that it crashed with.
                broker.buffered |= last.buffered;
                Remains::Synced
            }
            None => Remains::Nothing,
        };
        let epoch = broker.epoch;
        self.change_broker(id, Record::RegisterBroker(Box::new(broker)), Some(remains));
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
        self.change_broker(id, Record::UnregisterBroker(id), Some(Remains::Nothing));
        Ok(())
    }

    fn mark(&mut self, id: BrokerId, edit: impl FnOnce(&mut Broker)) {
        let Some(current) = self.image.brokers.get(&id) else { return };
        let mut broker = Broker::clone(current);
        edit(&mut broker);
        if broker != **current {
            self.change_broker(id, Record::RegisterBroker(Box::new(broker)), None);
        }
    }

    /// `remains` is `None` if the broker's process is the same.
    fn change_broker(&mut self, id: BrokerId, record: Record, remains: Option<Remains>) {
        let policy = Policy::of_cluster(&self.image);
        self.record(record);
        let policy_changed = Policy::of_cluster(&self.image) != policy;
        if policy_changed || self.image.load(id).replicas > 0 {
            self.revise(|revision| {
                revision.sweep(
                    |partition| policy_changed || partition.replicas.contains(&id),
                    |draft| remains.into_iter().for_each(|remains| draft.end_process(id, remains)),
                );
            });
        }
    }
}
