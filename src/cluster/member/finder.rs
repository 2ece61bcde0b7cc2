//! Finds the active controller by calling every known one at once. Those that are not in office keep the call
//! waiting, so the winner of an election is found the moment that it takes office.

use crate::cluster::message::{ToBroker, ToController, Voters, Welcome};
use crate::cluster::{ClusterError, Seat, channel::Channel};
use crate::config::Settings;
use crate::peer::{Address, Hello, Kind, Link, LinkError};
use crate::quorum::Term;
use crate::runtime::{self, sync::Notify};
use crate::store::Directories;
use crate::types::BrokerId;
use futures_util::FutureExt;
use futures_util::future::{pending, select_all};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::{rc::Rc, sync::Arc, time::Duration};

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(10);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(200);

/// A controller in office, which waits for the broker to register.
pub struct Offer {
    pub welcome: Welcome,
    pub channel: Channel<ToController, ToBroker>,
}

pub struct Finder {
    settings: Arc<Settings>,
    directories: Rc<Directories>,
    pub seat: Option<Rc<Seat>>,
    /// As the active controller last gave them.
    voters: RefCell<Voters>,
    /// As each controller that was called gave them. One that was away may be out of date.
    hearsay: RefCell<BTreeMap<Option<Address>, Voters>>,
    learned: Notify,
    has_found: Cell<bool>,
    obstacles: RefCell<BTreeMap<Address, String>>,
}

impl Finder {
    pub fn new(settings: Arc<Settings>, directories: Rc<Directories>, seat: Option<Rc<Seat>>) -> Self {
        let (voters, hearsay, learned, has_found, obstacles) = Default::default();
        Self { settings, directories, seat, voters, hearsay, learned, has_found, obstacles }
    }

    pub fn voters(&self) -> Voters {
        self.voters.borrow().clone()
    }

    pub fn set_voters(&self, voters: Voters) {
        self.voters.replace(voters);
        self.hearsay.take();
        self.obstacles.take();
    }

    pub fn obstacles(&self) -> String {
        let obstacles = self.obstacles.borrow();
        if obstacles.is_empty() {
            return "the controller has not registered this broker yet".into();
        }
        obstacles.iter().map(|(address, why)| format!("{address}: {why}")).collect::<Vec<_>>().join("; ")
    }

    /// Waits for a controller whose term is at least `term_min`.
    pub async fn find(&self, term_min: Term) -> Result<Offer, ClusterError> {
        loop {
            let addresses = self.addresses();
            let places = self.seat.iter().map(|_| None).chain(addresses.iter().map(Some));
            let mut calls: Vec<_> = places.map(|at| self.keep_calling(at, term_min).map(Some).boxed_local()).collect();
            let learned = self.learned.until(|| !self.addresses().is_subset(&addresses));
            calls.push(learned.map(|()| None).boxed_local());
            if let Some(found) = select_all(calls).await.0 {
                self.has_found.set(true);
                return found;
            }
        }
    }

    /// Resolves when this node's own part of the quorum knows of a leader other than `controller`.
    pub async fn hears_of_other_than(&self, controller: BrokerId) {
        let Some(quorum) = self.seat.as_ref().map(|seat| seat.quorum()) else { return pending().await };
        while quorum.leader().is_none_or(|(leader, _)| leader == controller) {
            quorum.changed().await;
        }
    }

    fn addresses(&self) -> BTreeSet<Address> {
        let is_here = |id| self.seat.is_some() && id == Some(self.settings.node_id);
        let configured =
            self.settings.quorum.iter().map(|at| (at.id, Address { host: at.host.clone(), port: at.port }));
        let (voters, hearsay) = (self.voters.borrow(), self.hearsay.borrow());
        let learned = voters.iter().chain(hearsay.values().flatten()).map(|(id, address)| (Some(*id), address.clone()));
        configured.chain(learned).filter(|(id, _)| !is_here(*id)).map(|(_, address)| address).collect()
    }

    /// `None` is this node's own seat.
    async fn keep_calling(&self, at: Option<&Address>, term_min: Term) -> Result<Offer, ClusterError> {
        let mut pause = RETRY_PAUSE_MIN;
        loop {
            match (runtime::timeout(self.settings.session_timeout, self.call(at)).await, at) {
                (Some(Ok(offer)), _) if offer.welcome.term >= term_min => return Ok(offer),
                // Later on, a stranger at one address is no reason to stop serving.
                (Some(Err(source @ LinkError::OtherCluster { .. })), Some(address))
                    if self.seat.is_none() && !self.has_found.get() =>
                {
                    return Err(ClusterError::Foreign { address: address.clone(), source });
                }
                (Some(Err(error)), _) => self.note(at, &error.to_string()),
                (Some(Ok(_)), _) => {}
                (None, _) => continue,
            }
            runtime::sleep(pause).await;
            pause = RETRY_PAUSE_MAX.min(pause * 2);
        }
    }

    async fn call(&self, at: Option<&Address>) -> Result<Offer, LinkError> {
        let channel = match (at, &self.seat) {
            (Some(address), _) => {
                self.obstacles.borrow_mut().entry(address.clone()).or_insert_with(|| "no answer".into());
                let hello =
                    Hello { kind: Kind::Session, cluster: self.directories.cluster_id(), node: self.settings.node_id };
                Channel::over(Link::connect(address, hello).await?)
            }
            (None, seat) => seat.as_ref().expect("only a node with a seat calls it").connect(),
        };
        self.note(at, "not the active controller");
        loop {
            match channel.receive().await.ok_or(LinkError::Closed)? {
                ToBroker::Voters(voters) => {
                    self.hearsay.borrow_mut().insert(at.cloned(), voters);
                    self.learned.notify_all();
                }
                ToBroker::Welcome(welcome) => return Ok(Offer { welcome, channel }),
                _ => return Err(LinkError::Malformed),
            }
        }
    }

    fn note(&self, at: Option<&Address>, obstacle: &str) {
        self.obstacles.borrow_mut().extend(at.map(|address| (address.clone(), obstacle.into())));
    }
}
