//! The registered brokers, as the active controller finds them. The writer brings the metadata into line with it.

use super::presence::{Bells, Presence};
use crate::config::Settings;
use crate::controller::Controller;
use crate::metadata::{Broker, Image};
use crate::runtime::sync::{Notify, Signal};
use crate::runtime::{self, Instant, Task};
use crate::types::BrokerId;
use std::cell::{Cell, RefCell};
use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

/// A broker, with the task that watches for its going.
type Watched = (Rc<Presence>, Task<()>);

pub struct Roster {
    settings: Arc<Settings>,
    brokers: RefCell<BTreeMap<BrokerId, Watched>>,
    /// The controller before this one and when it was last heard, until its broker is listed.
    predecessor: Cell<Option<(BrokerId, Instant)>>,
    sessions_begun: Cell<u64>,
    bells: Rc<Bells>,
}

impl Roster {
    pub fn new(settings: Arc<Settings>, predecessor: Option<(BrokerId, Instant)>, writer: Rc<Signal>) -> Self {
        let bells = Rc::new(Bells { writer, changed: Notify::default(), progressed: Notify::default() });
        Self { settings, brokers: RefCell::default(), predecessor: predecessor.into(), sessions_begun: 0.into(), bells }
    }

    pub fn get(&self, id: BrokerId) -> Option<Rc<Presence>> {
        self.brokers.borrow().get(&id).map(|(presence, _)| presence.clone())
    }

    pub fn all(&self) -> Vec<Rc<Presence>> {
        self.brokers.borrow().values().map(|(presence, _)| presence.clone()).collect()
    }

    /// Resolves at the next commit, or when a session begins or ends.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.bells.changed.notified()
    }

    pub fn number_session(&self) -> u64 {
        self.sessions_begun.replace(self.sessions_begun.get() + 1)
    }

    /// Takes in the committed metadata.
    pub fn follow(&self, index: u64, image: &Image) {
        let (mut brokers, predecessor) = (self.brokers.borrow_mut(), self.predecessor.take());
        let is_outdated = |id: &BrokerId, epoch| image.brokers.get(id).is_none_or(|broker| broker.epoch != epoch);
        for (_, (presence, _)) in brokers.extract_if(.., |id, (presence, _)| is_outdated(id, presence.broker().epoch)) {
            presence.close_session();
        }
        for broker in image.brokers.values() {
            let (presence, _) = brokers.entry(broker.id).or_insert_with(|| self.watch(broker, predecessor));
            presence.follow(index, broker);
        }
        self.bells.changed.notify_all();
        self.bells.progressed.notify_all();
    }

    fn watch(&self, broker: &Arc<Broker>, predecessor: Option<(BrokerId, Instant)>) -> Watched {
        let (now, timeout) = (runtime::now(), self.settings.session_timeout);
        let heard = match predecessor {
            // It may be this node that was cut off, so the predecessor still gets the time to call.
            Some((id, heard)) if id == broker.id => heard.max(now - timeout * 2 / 3),
            _ => now,
        };
        let presence = Rc::new(Presence::new(broker.clone(), heard, self.bells.clone()));
        (presence.clone(), runtime::spawn(presence.watch(timeout, broker.id == self.settings.node_id)))
    }

    /// Fences the brokers that are gone or stuck, unfences those that are back, and does the like for directories.
    pub fn correct(&self, controller: &mut Controller) {
        self.brokers.borrow().values().for_each(|(presence, _)| presence.correct(controller));
    }

    /// Waits until the shards of every live broker have the metadata up to `index`, or for `limit`.
    pub async fn spread(&self, index: u64, limit: Duration) {
        let all_have = || self.brokers.borrow().values().all(|(presence, _)| !presence.lacks(index));
        runtime::timeout(limit, self.bells.progressed.until(all_have)).await;
    }

    pub fn clear(&self) {
        self.brokers.take();
        self.bells.progressed.notify_all();
    }
}
