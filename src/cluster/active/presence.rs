//! Whether one incarnation of a broker is there. It is fenced on three grounds only:
//! - It has been silent for the session timeout.
//! - It has no session, and its peer listener refuses a connection.
//! - It says that one of its shards is stuck, or that none of its directories is online.

use super::session::Session;
use crate::cluster::absence::{self, Silence};
use crate::cluster::message::Progress;
use crate::controller::Controller;
use crate::metadata::{Broker, LogDir};
use crate::peer::Address;
use crate::runtime::sync::{Notify, Signal};
use crate::runtime::{self, Instant};
use crate::types::DirectoryId;
use futures_util::{FutureExt, future::select};
use std::cell::{Cell, RefCell};
use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

/// A killed process's listener accepts until the kernel has taken its rings apart, so one dial is not enough.
const REDIAL_PAUSE_MIN: Duration = Duration::from_millis(5);
const REDIAL_PAUSE_MAX: Duration = Duration::from_millis(100);

pub struct Bells {
    pub writer: Rc<Signal>,
    pub changed: Notify,
    /// A broker has reported its progress, or is no longer waited for.
    pub progressed: Notify,
}

pub struct Presence {
    /// As last committed.
    broker: RefCell<Arc<Broker>>,
    session: RefCell<Option<Rc<Session>>>,
    /// The number of the last session that it had.
    last_session: Cell<Option<u64>>,
    pub silence: Silence,
    is_gone: Cell<bool>,
    progress: Cell<Progress>,
    /// The directories that it has last called offline, if it has said so to this controller.
    offline: RefCell<Option<Vec<DirectoryId>>>,
    /// What its shards must have before it is unfenced.
    catch_up_to: Cell<u64>,
    bells: Rc<Bells>,
}

impl Presence {
    pub fn new(broker: Arc<Broker>, heard: Instant, bells: Rc<Bells>) -> Self {
        let (session, last_session, progress, offline, catch_up_to) = Default::default();
        let (is_gone, silence) = (broker.fenced.into(), Silence::since(heard));
        Self { broker: broker.into(), session, last_session, silence, is_gone, progress, offline, catch_up_to, bells }
    }

    pub fn broker(&self) -> Arc<Broker> {
        self.broker.borrow().clone()
    }

    pub fn address(&self) -> Address {
        let broker = self.broker();
        let endpoint = broker.peer_endpoint();
        Address { host: endpoint.host.clone(), port: endpoint.port }
    }

    pub fn session(&self) -> Option<Rc<Session>> {
        self.session.borrow().clone()
    }

    pub fn had_session_after(&self, number: u64) -> bool {
        self.last_session.get() > Some(number)
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.get()
    }

    pub fn published(&self) -> u64 {
        self.progress.get().published
    }

    /// Whether it is live, and its shards do not have the metadata up to `index`.
    pub fn lacks(&self, index: u64) -> bool {
        !self.broker.borrow().fenced && self.published() < index
    }

    pub fn follow(&self, index: u64, broker: &Arc<Broker>) {
        if !self.broker.replace(broker.clone()).fenced && broker.fenced {
            self.catch_up_to.set(index);
        }
    }

    /// `index` is where the committed metadata ends.
    pub fn attach(&self, session: &Rc<Session>, index: u64) {
        self.close_session();
        self.session.replace(Some(session.clone()));
        self.last_session.set(Some(session.number));
        self.catch_up_to.set(index);
        self.is_gone.set(false);
        self.silence.end();
        self.bells.changed.notify_all();
    }

    pub fn detach(&self, session: &Rc<Session>) {
        self.session.borrow_mut().take_if(|attached| Rc::ptr_eq(attached, session));
        self.bells.changed.notify_all();
    }

    pub fn close_session(&self) {
        self.session.take().inspect(|session| session.channel.close());
    }

    pub fn heard(&self, progress: Progress, offline: Option<Vec<DirectoryId>>) {
        self.silence.end();
        self.progress.set(progress);
        if offline.is_some() {
            self.offline.replace(offline);
        }
        self.bells.progressed.notify_all();
        if self.should_be_fenced() != self.broker.borrow().fenced || !self.misstated().is_empty() {
            self.bells.writer.raise();
        }
    }

    pub fn correct(&self, controller: &mut Controller) {
        let broker = self.broker();
        let misstated = self.misstated();
        for LogDir { path, is_online, .. } in &misstated {
            match is_online {
                true => tracing::warn!("Directory {path} of broker {} is offline", broker.id),
                false => tracing::info!("Directory {path} of broker {} is back", broker.id),
            }
        }
        if let Some(offline) = self.offline.borrow().as_ref().filter(|_| !misstated.is_empty()) {
            controller.set_offline(broker.id, offline);
        }
        match (broker.fenced, self.should_be_fenced()) {
            (false, true) => {
                if !self.is_gone() {
                    tracing::warn!("Fencing broker {}: one of its shards is stuck, or all its disks are", broker.id);
                }
                controller.fence(broker.id);
            }
            (true, false) => {
                tracing::info!("Broker {} is back", broker.id);
                controller.unfence(broker.id);
            }
            _ => {}
        }
    }

    /// The directories that the metadata calls online and the broker offline, or the reverse.
    fn misstated(&self) -> Vec<LogDir> {
        let Some(offline) = &*self.offline.borrow() else { return Vec::new() };
        self.broker.borrow().directories.iter().filter(|it| it.is_online == offline.contains(&it.id)).cloned().collect()
    }

    fn should_be_fenced(&self) -> bool {
        let broker = self.broker.borrow();
        let may_return = self.session.borrow().is_some() && self.published() >= self.catch_up_to.get();
        self.is_gone() || self.progress.get().is_stuck || (broker.fenced && (broker.stopping || !may_return))
    }

    /// This node's own listener says nothing about its earlier incarnation, so `is_here` turns the dialling off.
    pub async fn watch(self: Rc<Self>, timeout: Duration, is_here: bool) {
        loop {
            self.bells.changed.until(|| !self.is_gone()).await;
            let silent = self.silence.lasts(timeout).map(|()| "its heartbeats have run out");
            let refused = self.refuses(is_here).map(|()| "its listener refuses connections");
            let (reason, _) = select(pin!(silent), pin!(refused)).await.factor_first();
            match self.broker() {
                broker if broker.stopping => tracing::info!("Broker {} has stopped", broker.id),
                broker => tracing::warn!("Fencing broker {}: {reason}", broker.id),
            }
            self.is_gone.set(true);
            self.close_session();
            self.bells.changed.notify_all();
            self.bells.writer.raise();
        }
    }

    async fn refuses(&self, is_here: bool) {
        let (address, has_no_session) = (self.address(), || self.session.borrow().is_none());
        loop {
            self.bells.changed.until(|| !is_here && has_no_session()).await;
            let mut pause = REDIAL_PAUSE_MIN;
            while has_no_session() {
                if absence::refuses(&address).await && has_no_session() {
                    return;
                }
                runtime::sleep(pause).await;
                pause = REDIAL_PAUSE_MAX.min(pause * 2);
            }
        }
    }
}
