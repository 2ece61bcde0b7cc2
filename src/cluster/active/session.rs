//! The controller's end of one session, from the welcome to the farewell.

use super::{admission, feed, office::Office, presence::Presence, requests};
use crate::cluster::channel::Channel;
use crate::cluster::message::{Application, Memory, REQUESTS_MAX, Request, ToBroker, ToController};
use crate::controller::{LogEnd, doubts_places};
use crate::runtime;
use crate::runtime::sync::{Budget, Notify};
use crate::types::{BrokerId, PartitionKey};
use futures_util::future::{join, select};
use std::cell::{Cell, OnceCell, RefCell};
use std::{pin::pin, rc::Rc, time::Duration};

const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Session {
    /// Rises with each session of an office.
    pub number: u64,
    pub channel: Channel<ToBroker, ToController>,
    /// Set once the broker is admitted.
    presence: OnceCell<Rc<Presence>>,
    requests: Budget,
    probes_sent: Cell<u64>,
    probes_answered: Cell<u64>,
    question: Cell<u64>,
    log_ends: RefCell<Option<Vec<Option<LogEnd>>>>,
    is_over: Cell<bool>,
    answered: Notify,
}

pub async fn serve(office: Rc<Office>, channel: Channel<ToBroker, ToController>) {
    let (presence, probes_sent, probes_answered, question, log_ends, is_over, answered) = Default::default();
    let session = Rc::new(Session {
        number: office.roster.number_session(),
        channel,
        presence,
        requests: Budget::new(REQUESTS_MAX),
        probes_sent,
        probes_answered,
        question,
        log_ends,
        is_over,
        answered,
    });
    let is_deposed = office.while_held(session.run(&office)).await.is_none();
    session.presence.get().inspect(|presence| presence.detach(&session));
    session.is_over.set(true);
    session.answered.notify_all();
    if is_deposed {
        runtime::timeout(FAREWELL_TIME_MAX, session.take_leave()).await;
    }
    session.channel.close();
}

/// A deposed controller might not know of a disk, and the broker would then write to its bare mount point.
async fn recall(office: &Office, id: BrokerId) -> Option<Memory> {
    office.quorum.confirm(office.term).await.ok()?;
    let (_, image) = office.committed();
    let directories = image.brokers.get(&id).map(|broker| broker.directories.clone()).unwrap_or_default();
    Some(Memory { directories, doubts_places: doubts_places(&image, id) })
}

impl Session {
    /// Whether the broker answers before this session ends.
    pub async fn probe(&self) -> bool {
        let earlier = self.probes_sent.replace(self.probes_sent.get() + 1);
        self.channel.send(ToBroker::Probe);
        self.answered.until(|| self.is_over.get() || self.probes_answered.get() > earlier).await;
        self.probes_answered.get() > earlier
    }

    /// The broker's log ends once it has the metadata up to `index`. Only one caller may wait at a time.
    pub async fn log_ends(&self, index: u64, keys: Vec<PartitionKey>) -> Option<Vec<Option<LogEnd>>> {
        self.question.update(|question| question + 1);
        self.log_ends.take();
        self.channel.send(ToBroker::Question { question: self.question.get(), index, keys });
        self.answered.until(|| self.is_over.get() || self.log_ends.borrow().is_some()).await;
        self.log_ends.take()
    }

    async fn run(self: &Rc<Self>, office: &Rc<Office>) {
        if let Some(application) = self.await_application(office).await {
            select(pin!(self.listen(office)), pin!(self.admit_and_feed(office, application))).await;
        }
    }

    async fn await_application(&self, office: &Office) -> Option<Application> {
        let next = async || runtime::timeout(office.settings.session_timeout, self.channel.receive()).await?;
        let mut message = next().await?;
        if let ToController::Recall(id) = message {
            self.channel.send(ToBroker::Remembered(recall(office, id).await?));
            message = next().await?;
        }
        if let ToController::Register(application) = message { Some(*application) } else { None }
    }

    async fn admit_and_feed(self: &Rc<Self>, office: &Office, application: Application) {
        let index = application.index;
        match admission::admit(office, self.number, application).await {
            Some(Ok(presence)) => {
                presence.attach(self, office.committed().0);
                self.presence.get_or_init(|| presence);
                self.channel.send(ToBroker::Registered);
                let (quorum, channel) = (&office.quorum, &self.channel);
                join(feed::metadata(quorum, channel, index), feed::voters(quorum, channel)).await;
            }
            Some(Err(rejection)) => {
                tracing::warn!("Turned a broker away: {rejection}");
                self.channel.send(ToBroker::Rejected(rejection));
                // The broker closes first: a reset could overtake the reason.
                runtime::sleep(FAREWELL_TIME_MAX).await;
            }
            None => {}
        }
    }

    /// Returns when the channel closes, or the broker breaks the protocol.
    async fn listen(self: &Rc<Self>, office: &Rc<Office>) -> Option<()> {
        loop {
            match self.channel.receive().await? {
                ToController::Recall(_) | ToController::Register(_) => return None,
                ToController::Heartbeat { progress, offline } => {
                    self.presence.get().inspect(|presence| presence.heard(progress, offline));
                    self.channel.send(ToBroker::Heard);
                }
                ToController::Request { request, what } => self.begin(office, request, what)?,
                ToController::Present => {
                    self.probes_answered.update(|count| count + 1);
                    self.answered.notify_all();
                }
                ToController::LogEnds { question, ends } if question == self.question.get() => {
                    self.log_ends.replace(Some(ends));
                    self.answered.notify_all();
                }
                ToController::LogEnds { .. } => {}
            }
        }
    }

    fn begin(self: &Rc<Self>, office: &Rc<Office>, request: u64, what: Request) -> Option<()> {
        let (session, office) = (self.clone(), office.clone());
        let (from, grant) = (self.presence.get()?.broker(), self.requests.try_acquire(1)?);
        let answer = async move {
            let outcome = requests::perform(&office, &from, what).await;
            session.channel.send(ToBroker::Outcome { request, outcome });
            drop(grant);
        };
        runtime::spawn(answer).detach();
        Some(())
    }

    async fn take_leave(&self) {
        let _all_answered = self.requests.acquire(REQUESTS_MAX).await;
        self.channel.send(ToBroker::Farewell);
        while self.channel.receive().await.is_some() {}
    }
}
