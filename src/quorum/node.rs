//! What a controller knows for as long as its process lasts, also before it has a cluster and between two eras.

use super::identity::{Charter, Endpoint, NodeKey};
use super::member::Member;
use super::messages::{Addressee, Status};
use super::{QuorumError, pool::Pool};
use crate::config::{QuorumAddress, Settings};
use crate::metadata::Profile;
use crate::peer::Address;
use crate::runtime::sync::Notify;
use crate::types::{BrokerId, ClusterId};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

const PROFILES_MAX: usize = 256;

pub struct Node {
    pub id: BrokerId,
    pub profile: Profile,
    pub election_timeout: Duration,
    /// The controllers that the settings name.
    pub listed: Vec<QuorumAddress>,
    advertised: Endpoint,
    /// Where listed controllers have answered, or are said to be. It overrides the addresses in the log.
    addresses: RefCell<BTreeMap<BrokerId, Address>>,
    profiles: RefCell<BTreeMap<BrokerId, Profile>>,
    pub pool: Pool,

    // What others are told. Each is set only once it is durable, but for the key of a node that has yet to read its
    // log. That one is part of nothing, since the node names no founders.
    pub key: Cell<NodeKey>,
    pub cluster: Cell<Option<ClusterId>>,
    pub charter: RefCell<Option<Charter>>,
    pub founders: RefCell<Vec<BrokerId>>,

    pub member: RefCell<Option<Rc<Member>>>,
    /// Another node has a log of a later era.
    pub is_superseded: Cell<bool>,
    /// Why the quorum ends.
    pub failure: RefCell<Option<QuorumError>>,
    pub changed: Notify,
}

impl Node {
    pub fn new(settings: &Settings, bound_port: Option<u16>, cluster: Option<ClusterId>) -> Self {
        let advertised = settings.controller_listener.as_ref().map(|listener| {
            let port = Some(listener.advertised_port).filter(|&port| port != 0).or(bound_port).unwrap_or(0);
            Endpoint {
                listener: listener.name.clone(),
                address: Address { host: listener.advertised_host.clone(), port },
            }
        });
        let listed = if settings.is_alone() { Vec::new() } else { settings.quorum.clone() };
        let addresses = listed.iter().filter_map(|listed| Some((listed.id?, address_of(listed)))).collect();
        let (id, profile) = (settings.node_id, Profile::of(settings));
        Self {
            id,
            profile,
            election_timeout: settings.election_timeout,
            listed,
            advertised: advertised.unwrap_or_default(),
            addresses: RefCell::new(addresses),
            profiles: RefCell::default(),
            pool: Pool::default(),
            key: Cell::new(NodeKey::new(id)),
            cluster: Cell::new(cluster),
            charter: RefCell::default(),
            founders: RefCell::default(),
            member: RefCell::default(),
            is_superseded: Cell::new(false),
            failure: RefCell::default(),
            changed: Notify::default(),
        }
    }

    pub fn member(&self) -> Option<Rc<Member>> {
        self.member.borrow().clone()
    }

    /// Whether the settings name no other controller, as far as can be told without asking.
    pub fn lists_only_itself(&self) -> bool {
        self.listed.iter().all(|listed| self.is_own(listed))
    }

    pub fn is_own(&self, listed: &QuorumAddress) -> bool {
        listed.names(self.id, &self.advertised.address.host, self.advertised.address.port)
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { listener: self.advertised.listener.clone(), address: self.locate(self.id, &self.advertised.address) }
    }

    pub fn locate(&self, id: BrokerId, otherwise: &Address) -> Address {
        self.addresses.borrow().get(&id).unwrap_or(otherwise).clone()
    }

    pub fn found_at(&self, id: BrokerId, listed: Address) {
        let mut addresses = self.addresses.borrow_mut();
        addresses.retain(|_, address| *address != listed);
        addresses.insert(id, listed);
    }

    pub fn profile_of(&self, id: BrokerId) -> Option<Profile> {
        if id == self.id { Some(self.profile) } else { self.profiles.borrow().get(&id).copied() }
    }

    pub fn status(&self) -> Status {
        Status {
            key: self.key.get(),
            profile: self.profile,
            listener: self.advertised.listener.clone(),
            cluster: self.cluster.get(),
            charter: self.charter.borrow().clone(),
            founders: self.founders.borrow().clone(),
            leader: self.member().and_then(|member| member.leader()),
        }
    }

    /// Takes note of what another controller says about itself.
    pub fn hear(&self, status: &Status) {
        let mut profiles = self.profiles.borrow_mut();
        if profiles.len() >= PROFILES_MAX {
            profiles.pop_last();
        }
        if profiles.insert(status.key.id, status.profile) != Some(status.profile) {
            self.changed.notify_all();
        }
        if let Some(Charter { cluster, era, .. }) = status.charter {
            self.hear_of(Addressee { cluster, era, key: status.key });
        }
    }

    pub fn hear_of(&self, other: Addressee) {
        if self.addressee(other.key).is_some_and(|ours| ours.cluster == other.cluster && ours.era < other.era) {
            self.is_superseded.set(true);
            self.changed.notify_all();
        }
    }

    /// The member `key` of this node's own cluster and era.
    pub fn addressee(&self, key: NodeKey) -> Option<Addressee> {
        self.charter.borrow().as_ref().map(|charter| Addressee { cluster: charter.cluster, era: charter.era, key })
    }

    pub fn fail(&self, error: QuorumError) {
        self.failure.borrow_mut().get_or_insert(error);
        self.changed.notify_all();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }
}

pub fn address_of(listed: &QuorumAddress) -> Address {
    Address { host: listed.host.clone(), port: listed.port }
}
