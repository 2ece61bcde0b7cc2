//! Keeps one session with the active controller.
//!
//! A broker that doubts its controller looks for one of a later term, and keeps its session meanwhile. So doubt is
//! cheap and can come early, and the broker leaves a frozen controller as soon as there is another.

use super::{Cluster, finder::Offer};
use crate::cluster::message::{Application, Piece, Progress, ToBroker, ToController, Undecided, Welcome};
use crate::cluster::{ClusterError, Rejection, absence::Silence, channel::Channel};
use crate::controller::Registration;
use crate::metadata::{self, Record};
use crate::quorum::Term;
use crate::runtime::{self, Task};
use crate::types::PartitionKey;
use futures_util::FutureExt;
use futures_util::future::{Either, select, select_all};
use std::{pin::pin, rc::Rc, time::Duration};

/// Keeps a controller that ends each session at once from being called in a tight loop.
const SESSION_INTERVAL_MIN: Duration = Duration::from_millis(20);
/// A controller that handed over is about to tell what became of the requests under way.
const FAREWELL_PATIENCE: Duration = Duration::from_millis(50);
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// A shard that does not answer for this long is stuck, and no longer merely busy.
const STUCK_AFTER: Duration = Duration::from_secs(10);

/// How a session ended: with the offer of a later controller, or without.
type Ending = Result<Option<Offer>, ClusterError>;

struct Session {
    cluster: Rc<Cluster>,
    welcome: Welcome,
    channel: Rc<Channel<ToController, ToBroker>>,
    silence: Silence,
}

impl Cluster {
    pub(super) async fn keep_session(self: &Rc<Self>) -> ClusterError {
        let (mut term, mut next) = (Term(self.directories.term_floor()), None);
        loop {
            match self.hold_session(&mut term, next).await {
                Ok(offer) => next = offer,
                Err(error) => return error,
            }
        }
    }

    async fn hold_session(self: &Rc<Self>, term: &mut Term, offer: Option<Offer>) -> Ending {
        let Offer { welcome, channel } = match offer {
            Some(offer) => offer,
            None => self.finder.find(*term).await?,
        };
        *term = welcome.term;
        self.directories.adopt(welcome.cluster).await?;
        self.directories.note_term(welcome.term.0).await?;
        let Some(registration) = self.prepare_registration(&channel).await? else {
            runtime::sleep(SESSION_INTERVAL_MIN).await;
            return Ok(None);
        };
        let began = runtime::now();
        let session =
            Session { cluster: self.clone(), welcome, channel: Rc::new(channel), silence: Silence::since(began) };
        let next = session.run(registration).await?;
        drop(session);
        if next.is_none() {
            runtime::sleep_until(began + SESSION_INTERVAL_MIN).await;
        }
        Ok(next)
    }

    /// Notes for the heartbeats whether a shard is stuck.
    pub(super) async fn watch_shards(&self) {
        loop {
            runtime::sleep(PING_INTERVAL).await;
            let silence = Silence::since(runtime::now());
            if let Either::Right((_, ping)) = select(self.shards.ping(), pin!(silence.lasts(STUCK_AFTER))).await {
                tracing::warn!(
                    "A shard has been stuck for {STUCK_AFTER:?}; asking the controller to fence this broker"
                );
                self.is_stuck.set(true);
                ping.await;
                self.is_stuck.set(false);
            }
        }
    }
}

impl Session {
    async fn run(&self, registration: Registration) -> Ending {
        self.apply_for_it(registration);
        let silent = self.silence.lasts(self.cluster.settings.session_timeout).map(|()| Ok(None));
        let (listen, beat, doubt) = (self.listen(), self.beat(), self.doubt());
        select_all([listen.boxed_local(), beat.boxed_local(), doubt.boxed_local(), silent.boxed_local()]).await.0
    }

    fn apply_for_it(&self, registration: Registration) {
        let Cluster { images, finder, is_registered, .. } = &*self.cluster;
        // A voter's own log saves it the first snapshot, and the two images then share their memory.
        if !is_registered.get()
            && let Some(quorum) = finder.seat.as_ref().map(|seat| seat.quorum())
            && quorum.leader().is_some_and(|(leader, _)| leader == self.welcome.controller)
            && let Some((index, image)) = quorum.image()
        {
            images.replace(index, image);
        }
        let index = images.latest().map(|(index, _)| index);
        let application = Application { registration, is_resuming: is_registered.get(), index };
        self.channel.send(ToController::Register(Box::new(application)));
    }

    async fn listen(&self) -> Ending {
        let (cluster, mut records, mut _answering) = (&self.cluster, Vec::new(), None);
        while let Some(message) = self.channel.receive().await {
            self.silence.end();
            match message {
                ToBroker::Voters(voters) => cluster.finder.set_voters(voters),
                ToBroker::Registered => {
                    cluster.is_registered.set(true);
                    cluster.calls.connect(self.channel.clone());
                    cluster.news.notify_all();
                    self.release_image()?;
                }
                ToBroker::Rejected(rejection) => return Err(rejection.into()),
                ToBroker::Heard => {}
                ToBroker::Metadata(piece) => self.take_in(piece, &mut records)?,
                ToBroker::Outcome { request, outcome } => cluster.calls.finish(request, outcome),
                ToBroker::Probe => self.channel.send(ToController::Present),
                ToBroker::Question { question, index, keys } => _answering = Some(self.answer(question, index, keys)),
                ToBroker::Farewell => {
                    cluster.calls.disconnect(Undecided::NotTaken);
                    break;
                }
                ToBroker::Welcome(_) | ToBroker::Remembered(_) => break,
            }
        }
        Ok(None)
    }

    fn take_in(&self, piece: Piece, records: &mut Vec<Record>) -> Result<(), ClusterError> {
        metadata::check_readable(&piece.records, self.cluster.registration.feature_levels)?;
        records.extend(piece.records);
        let Some(update) = piece.last else { return Ok(()) };
        self.cluster.images.apply(self.welcome.cluster, update, &std::mem::take(records))?;
        self.release_image()
    }

    /// The shards act only on images in which this process is the broker.
    fn release_image(&self) -> Result<(), ClusterError> {
        let Cluster { images, registration: own, .. } = &*self.cluster;
        let Some((_, image)) = images.latest() else { return Ok(()) };
        if image.brokers.get(&own.id).is_some_and(|broker| broker.incarnation == own.incarnation) {
            images.release();
        } else if images.published().is_some() {
            return Err(Rejection::Superseded(own.id).into());
        }
        Ok(())
    }

    fn answer(&self, question: u64, index: u64, keys: Vec<PartitionKey>) -> Task<()> {
        let (cluster, channel) = (self.cluster.clone(), self.channel.clone());
        runtime::spawn(async move {
            cluster.images.until_published(index).await;
            channel.send(ToController::LogEnds { question, ends: cluster.online_log_ends(keys).await });
        })
    }

    async fn beat(&self) -> Ending {
        let Cluster { settings, images, is_stuck, news, .. } = &*self.cluster;
        loop {
            let offline = self.cluster.offline_directories();
            let is_stuck = is_stuck.get() || offline.is_none();
            let progress = Progress { published: images.published().unwrap_or(0), is_stuck };
            self.channel.send(ToController::Heartbeat { progress, offline });
            runtime::timeout(settings.heartbeat_interval, news.notified()).await;
        }
    }

    async fn doubt(&self) -> Ending {
        let Cluster { settings, finder, .. } = &*self.cluster;
        let patience = settings.heartbeat_interval * 3 / 2;
        loop {
            let overdue = async {
                while let Some(left) = patience.checked_sub(self.silence.length()).filter(|left| !left.is_zero()) {
                    runtime::sleep(left).await;
                }
            };
            select(pin!(overdue), pin!(finder.hears_of_other_than(self.welcome.controller))).await;
            let later = finder.find(Term(self.welcome.term.0.saturating_add(1)));
            if let Some(offer) = runtime::timeout(settings.session_timeout, later).await {
                if self.cluster.calls.are_under_way() {
                    runtime::sleep(FAREWELL_PATIENCE).await;
                }
                return offer.map(Some);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.channel.close();
        self.cluster.calls.disconnect(Undecided::Unknown);
    }
}
