//! The controller's end of the sessions, and the driver of the active controller.

mod admission;
mod elections;
mod feed;
mod office;
mod presence;
mod requests;
mod roster;
mod session;
mod writer;

use super::absence::quorum_is_down;
use super::channel::Channel;
use super::message::{ToBroker, ToController, Welcome};
use crate::config::Settings;
use crate::peer::Link;
use crate::quorum::{Quorum, QuorumError};
use crate::runtime::sync::{Budget, Notify};
use crate::runtime::{self, Task, net::Listener};
use crate::store::Directories;
use futures_util::future::select;
use office::Office;
use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::{pin::pin, sync::Arc};

/// Links from brokers, in session or waiting for one. Further ones are closed.
const LINKS_MAX: usize = 4096;

/// A node's controller role.
pub struct Seat {
    settings: Arc<Settings>,
    quorum: Rc<Quorum>,
    office: RefCell<Option<Rc<Office>>>,
    took_office: Notify,
    links: Budget,
    serving: RefCell<Option<Task<()>>>,
}

impl Seat {
    /// Returns once the metadata log is recovered. Founding, joining and elections go on behind.
    pub async fn open(
        settings: Arc<Settings>,
        directories: Rc<Directories>,
        listener: Option<Listener>,
    ) -> Result<Rc<Self>, QuorumError> {
        let opened = Rc::new(OnceCell::<Weak<Self>>::new());
        let serve_session = {
            let opened = opened.clone();
            move |link: Link| {
                if let Some(seat) = opened.get().and_then(Weak::upgrade) {
                    seat.receive(Channel::over(link));
                }
            }
        };
        let quorum = Quorum::open(&settings, directories, listener, serve_session).await?;
        let (office, took_office, serving) = Default::default();
        let seat = Rc::new(Self { settings, quorum, office, took_office, links: Budget::new(LINKS_MAX), serving });
        opened.get_or_init(|| Rc::downgrade(&seat));
        seat.serving.replace(Some(runtime::spawn(seat.clone().hold_offices())));
        Ok(seat)
    }

    pub fn quorum(&self) -> &Quorum {
        &self.quorum
    }

    /// Has another voter take over, if this node is the active controller. It returns in bounded time.
    pub async fn hand_over(&self) {
        let Some(office) = self.office.borrow().clone() else { return };
        let hand_over = async {
            // With no commit under way, every request has a known outcome and can move on to the successor.
            let _idle = runtime::timeout(self.settings.election_timeout, office.writer.hold()).await;
            self.quorum.hand_over().await;
        };
        select(pin!(hand_over), pin!(quorum_is_down(|| self.quorum.voters()))).await;
    }

    /// Once it returns, the metadata log is no longer written.
    pub async fn stop(&self) {
        self.serving.take();
        self.office.take().inspect(|office| office.end());
        self.quorum.stop().await;
    }

    /// A channel to this seat for the node's own broker.
    pub(super) fn connect(self: &Rc<Self>) -> Channel<ToController, ToBroker> {
        let (broker, controller) = Channel::pair();
        self.receive(controller);
        broker
    }

    async fn hold_offices(self: Rc<Self>) {
        loop {
            let Some(term) = self.quorum.office() else {
                self.quorum.changed().await;
                continue;
            };
            let office = Office::new(self.settings.clone(), self.quorum.clone(), term);
            self.office.replace(Some(office.clone()));
            self.took_office.notify_all();
            office.run().await;
            self.office.take();
        }
    }

    fn receive(self: &Rc<Self>, channel: Channel<ToBroker, ToController>) {
        let (seat, Some(grant)) = (self.clone(), self.links.try_acquire(1)) else { return };
        let serve = async move {
            let _grant = grant;
            let limit = 2 * seat.settings.session_timeout;
            if let Some(Some(office)) = runtime::timeout(limit, seat.keep_waiting(&channel)).await
                && let Some(cluster) = seat.quorum.cluster_id()
            {
                let welcome = Welcome { cluster, controller: seat.settings.node_id, term: office.term };
                channel.send(ToBroker::Welcome(welcome));
                session::serve(office, channel).await;
            }
        };
        runtime::spawn(serve).detach();
    }

    /// Holds a broker until this node takes office, so that it hears of that without asking again.
    async fn keep_waiting(&self, channel: &Channel<ToBroker, ToController>) -> Option<Rc<Office>> {
        let took_office = self.took_office.until(|| self.office.borrow().is_some());
        let left = channel.receive();
        select(pin!(feed::voters(&self.quorum, channel)), select(pin!(took_office), pin!(left))).await;
        self.office.borrow().clone()
    }
}
