//! The broker's end of the session: its way to the metadata and to the active controller, wherever that is.

mod calls;
mod directories;
mod finder;
mod images;
mod leave;
mod session;

use super::message::{Request, Response};
use super::{ClusterError, Seat, Unavailable};
use crate::config::Settings;
use crate::controller::{Ask, LogEnd, Registration, ReserveProducerIds};
use crate::metadata::{Delta, Image, LogDir, Place};
use crate::quorum::{NewVoter, QuorumState, VoterError};
use crate::runtime::sync::{Budget, Notify, Receiver, oneshot};
use crate::runtime::{self, Task};
use crate::store::{Directories, DirectoryError};
use crate::types::{BrokerId, DirectoryId, PartitionKey, ProducerId};
use calls::Calls;
use finder::Finder;
use futures_util::future::{LocalBoxFuture, join, select};
use images::Images;
use std::cell::{Cell, RefCell};
use std::{ops::Range, pin::pin, rc::Rc, sync::Arc, time::Duration};

/// How long a request may take, with the wait for a controller. It covers an election, and is below clients' limits.
const REQUEST_TIME_MAX: Duration = Duration::from_secs(10);

/// What a session needs of its broker's shards.
pub trait Shards {
    /// Resolves once every shard serves `image`. Calls do not overlap.
    fn publish(&self, image: Arc<Image>, delta: Delta) -> LocalBoxFuture<'_, ()>;
    fn log_ends(&self, keys: Vec<PartitionKey>) -> LocalBoxFuture<'_, Vec<LogEnd>>;
    /// Resolves once every shard's thread has shown that it is working.
    fn ping(&self) -> LocalBoxFuture<'_, ()>;
    /// Called once, before all the other methods but `ping`, with the directories that the controller remembers.
    fn open_directories(&self, remembered: Vec<LogDir>) -> LocalBoxFuture<'_, Result<(), DirectoryError>>;
    /// Offline ones too, so the ids are always the same. It does no I/O.
    fn directories(&self) -> Vec<LogDir>;
    /// Resolves once a directory has gone offline or come back since it last resolved. Dropping it loses nothing.
    fn directories_changed(&self) -> LocalBoxFuture<'_, ()>;
    /// Those that bore the mark of a clean stop at this start.
    fn clean_directories(&self) -> Vec<DirectoryId>;
    /// Every copy that the stores held at this start. Called only before `publish`.
    fn stored_copies(&self) -> Vec<(PartitionKey, Place)>;
}

/// A node's broker role, as a service of the control thread.
pub struct Cluster {
    settings: Arc<Settings>,
    registration: Registration,
    directories: Rc<Directories>,
    shards: Rc<dyn Shards>,
    finder: Finder,
    images: Images,
    calls: Calls,
    has_directories: Cell<bool>,
    is_registered: Cell<bool>,
    is_stuck: Cell<bool>,
    /// There is something to report before the next heartbeat is due.
    news: Notify,
    /// What is left of the block that this process reserved last.
    producer_ids: RefCell<Range<i64>>,
    reserving: Budget,
    tasks: RefCell<Vec<Task<()>>>,
}

impl Cluster {
    /// Starts to look for the controller, to register, and to feed `shards`. The receiver hears why it had to give up.
    pub fn start(
        settings: Arc<Settings>,
        directories: Rc<Directories>,
        seat: Option<Rc<Seat>>,
        shards: Rc<dyn Shards>,
    ) -> (Rc<Self>, Receiver<ClusterError>) {
        let cluster = Rc::new(Self {
            registration: Registration::new(&settings, runtime::random_u128()),
            finder: Finder::new(settings.clone(), directories.clone(), seat),
            settings,
            directories,
            shards,
            images: Images::default(),
            calls: Calls::default(),
            has_directories: false.into(),
            is_registered: false.into(),
            is_stuck: false.into(),
            news: Notify::default(),
            producer_ids: RefCell::default(),
            reserving: Budget::new(1),
            tasks: RefCell::default(),
        });
        let (report, failed) = oneshot();
        let (keeper, feeder) = (cluster.clone(), cluster.clone());
        cluster.tasks.replace(vec![
            runtime::spawn(async move {
                let (expelled, unreported) = (keeper.keep_session(), keeper.watch_directories());
                report.send(select(pin!(expelled), pin!(unreported)).await.factor_first().0);
            }),
            runtime::spawn(async move { _ = join(feeder.publish_images(), feeder.watch_shards()).await }),
        ]);
        (cluster, failed)
    }

    /// Resolves once the shards have their first image, which holds this process's registration.
    pub async fn joined(&self) {
        self.images.until_published(0).await;
    }

    /// Whether a controller has told this process that it is registered.
    pub fn is_registered(&self) -> bool {
        self.is_registered.get()
    }

    /// What became of the last attempt to reach each controller, for an operator.
    pub fn obstacles(&self) -> String {
        self.finder.obstacles()
    }

    /// Has the active controller decide, at most once. Returns when this broker's shards have the result.
    pub async fn ask<A: Ask>(&self, ask: A) -> Result<A::Answer, Unavailable> {
        match self.request(Request::Command(ask.into()), REQUEST_TIME_MAX).await? {
            Response::Reply(reply) => A::answer(reply).ok_or(Unavailable),
            _ => Err(Unavailable),
        }
    }

    /// An id that was never given before. Its block is committed first, and a restart abandons the rest of it.
    pub async fn next_producer_id(&self) -> Result<ProducerId, Unavailable> {
        let _turn = runtime::timeout(REQUEST_TIME_MAX, self.reserving.acquire(1)).await.ok_or(Unavailable)?;
        if self.producer_ids.borrow().is_empty() {
            self.producer_ids.replace(self.ask(ReserveProducerIds).await?);
        }
        self.producer_ids.borrow_mut().next().map(ProducerId).ok_or(Unavailable)
    }

    /// The quorum as its leader sees it, with the other brokers as observers.
    pub async fn describe_quorum(&self) -> Result<QuorumState, Unavailable> {
        match self.request(Request::DescribeQuorum, REQUEST_TIME_MAX).await? {
            Response::Quorum(state) => Ok(state),
            _ => Err(Unavailable),
        }
    }

    pub async fn add_voter(&self, voter: NewVoter) -> Result<Result<(), VoterError>, Unavailable> {
        let limit = REQUEST_TIME_MAX + Duration::from_millis(voter.timeout_ms.into());
        self.change_voters(Request::AddVoter(voter), limit).await
    }

    pub async fn remove_voter(
        &self,
        id: BrokerId,
        directory: DirectoryId,
    ) -> Result<Result<(), VoterError>, Unavailable> {
        self.change_voters(Request::RemoveVoter(id, directory), REQUEST_TIME_MAX).await
    }

    /// Ends the session. The shards get no further image.
    pub fn stop(&self) {
        self.tasks.take();
    }

    async fn change_voters(&self, request: Request, limit: Duration) -> Result<Result<(), VoterError>, Unavailable> {
        match self.request(request, limit).await? {
            Response::VotersChanged(result) => Ok(result),
            _ => Err(Unavailable),
        }
    }

    async fn request(&self, request: Request, limit: Duration) -> Result<Response, Unavailable> {
        let answered = async {
            let (response, index) = self.calls.call(request).await?;
            self.images.until_published(index).await;
            Ok(response)
        };
        runtime::timeout(limit, answered).await.ok_or(Unavailable)?
    }

    async fn publish_images(&self) {
        loop {
            self.images.publish_next(&*self.shards).await;
            self.news.notify_all();
        }
    }
}
