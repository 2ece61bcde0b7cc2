//! What the clients of one seed share.

use crate::{
    admin,
    broker::{Broker, PORT},
    caller::RETRY_PAUSE,
    commits::{self, Commits},
    consumer,
    dice::{self, one_in, pick, within},
    history::History,
    producer,
    seeds::Tally,
    truth::{AsOf, Truth},
};
use futures_util::future::{Either, join_all, select};
use kafka_protocol::ResponseError;
use penstock::{
    client::{Connection, Options},
    runtime::{self, Task, sim::Host, sync::Notify},
    types::{BrokerId, LeaderEpoch, PartitionKey},
};
use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    pin::pin,
    rc::Rc,
    time::Duration,
};

/// With no faults, anything is done within this time.
pub const PROGRESS_TIME_MAX: Duration = Duration::from_secs(60);
/// A request to a lone broker whose answer was lost has by then taken effect, or never will.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub struct Run {
    /// Of the brokers, whose ids count from 1.
    pub hosts: Vec<Host>,
    /// Of each broker of a cluster.
    pub log_dirs: Vec<Vec<String>>,
    pub truth: RefCell<Truth>,
    /// Every partition is to have two copies at all times, so that a disk may be lost.
    pub is_redundant: bool,
    /// Bits may flip, so no replica is reassigned: it might be the last good copy.
    pub has_rot: bool,
    pub request_timeout: Duration,
    pub history: RefCell<History>,
    pub commits: RefCell<Commits>,
    /// The largest batch of this seed, and the longest that a producer waits between requests.
    pub batch_bytes_max: i64,
    pub think_time: Duration,
    phase: Cell<Phase>,
    starts: Cell<u64>,
    changed: Notify,
    clock_peak_ms: Cell<i64>,
    tally: RefCell<Tally>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Busy,
    /// Clients begin nothing new.
    Quiet,
    Finishing,
}

impl Run {
    pub fn new(host: Host) -> Rc<Self> {
        Rc::new(Self::on(vec![host], Duration::from_secs(5)))
    }

    pub fn on(hosts: Vec<Host>, request_timeout: Duration) -> Self {
        let (truth, history, commits, starts, changed, clock_peak_ms, tally) = Default::default();
        let sizes =
            if hosts.len() > 1 { [300, 300, 5000, 20_000, 80_000] } else { [300, 10_000, 40_000, 100_000, 300_000] };
        let batch_bytes_max = pick(&sizes);
        let (think_time, phase) = (Duration::from_millis(pick(&[1, 8, 30])), Cell::new(Phase::Busy));
        Self {
            hosts,
            log_dirs: Vec::new(),
            truth,
            is_redundant: false,
            has_rot: false,
            request_timeout,
            history,
            commits,
            batch_bytes_max,
            think_time,
            phase,
            starts,
            changed,
            clock_peak_ms,
            tally,
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.hosts.len() > 1
    }

    /// Of a lone broker.
    pub fn host(&self) -> &Host {
        &self.hosts[0]
    }

    pub fn broker_ids(&self) -> Vec<BrokerId> {
        (1..=self.hosts.len() as i32).map(BrokerId).collect()
    }

    /// For a request that is sent to `broker` now. `epoch` is the one that the request insists on, or -1.
    pub fn as_of(&self, key: PartitionKey, broker: BrokerId, epoch: i32) -> AsOf {
        let is_acting =
            |(leader, acting): (BrokerId, LeaderEpoch)| leader == broker && (epoch < 0 || epoch == acting.0);
        (!self.is_cluster() || self.truth.borrow().acting_leader(key).is_some_and(is_acting)).then(runtime::now)
    }

    /// A client has been told of a leader.
    pub fn check_leader(&self, key: PartitionKey, leader: BrokerId, epoch: i32) {
        let elected = self.truth.borrow().reigns.get(&(key, LeaderEpoch(epoch))).and_then(|reign| reign.leader);
        assert_eq!(Some(leader), elected, "leadership: a client was told of another leader of {key} in epoch {epoch}");
    }

    pub fn start_clients(self: &Rc<Self>) -> Vec<Task<()>> {
        let mut clients = vec![runtime::spawn(admin::administer(self.clone()))];
        clients.extend((0..within(1..=3)).map(|_| runtime::spawn(producer::produce(self.clone(), !one_in(3)))));
        clients.extend((0..pick(&[0, 1, 2, 2])).map(|_| runtime::spawn(consumer::consume(self.clone()))));
        clients.extend((!one_in(3)).then(|| runtime::spawn(commits::commit(self.clone()))));
        clients
    }

    /// Lets the clients see through what they have begun.
    pub async fn finish_clients(&self, broker: &Broker, clients: Vec<Task<()>>) {
        self.enter(Phase::Finishing);
        expect_progress(broker, "the clients to finish", join_all(clients)).await;
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        self.changed.notify_all();
    }

    pub fn is_busy(&self) -> bool {
        self.phase.get() == Phase::Busy
    }

    /// Waits out a quiet spell. False when it is time to finish.
    pub async fn goes_on(&self) -> bool {
        self.changed.until(|| self.phase.get() != Phase::Quiet).await;
        self.is_busy()
    }

    /// Tells the clients that no request to an earlier process can still take effect.
    pub fn restarted(&self) {
        self.starts.update(|starts| starts + 1);
        self.changed.notify_all();
    }

    pub fn starts(&self) -> u64 {
        self.starts.get()
    }

    /// Waits until a request that was sent after that many starts can no longer take effect.
    pub async fn settle(&self, starts: u64) {
        runtime::timeout(SETTLING_TIME, self.changed.until(|| self.starts.get() != starts)).await;
    }

    /// The latest time that a broker's wall clock has shown. Call it before turning that clock back.
    pub fn clock_peak_ms(&self) -> i64 {
        self.clock_peak_ms.update(|peak| self.hosts.iter().map(Host::wall_clock_ms).fold(peak, i64::max));
        self.clock_peak_ms.get()
    }

    pub fn count(&self, what: &'static str, times: u64) {
        *self.tally.borrow_mut().entry(what).or_default() += times;
    }

    pub fn take_tally(&self) -> Tally {
        self.tally.take()
    }

    pub async fn try_connect(&self, broker: BrokerId) -> Option<Connection> {
        let options = Options { request_timeout: self.request_timeout, ..Options::default() };
        let connected =
            Connection::connect(SocketAddr::new(self.hosts[broker.0 as usize - 1].ip(), PORT), &options).await;
        connected.inspect_err(|error| assert!(error.is_retriable(), "protocol: {error}")).ok()
    }

    /// To a lone broker, once it is up.
    pub async fn connect(&self) -> Connection {
        loop {
            if let Some(connection) = self.try_connect(BrokerId(1)).await {
                return connection;
            }
            dice::pause(RETRY_PAUSE).await;
            runtime::sleep(RETRY_PAUSE).await;
        }
    }
}

/// Fails if the broker exits before `work` is done, or if that takes too long.
pub async fn expect_progress<T>(broker: &Broker, what: &str, work: impl Future<Output = T>) -> T {
    let outcome = unless_it_exits(broker, what, work).await;
    outcome.unwrap_or_else(|exit| panic!("no progress: waiting for {what}, the broker exited with {exit:?}"))
}

/// The result of `work`, or else how the broker exited.
pub async fn unless_it_exits<T>(
    broker: &Broker,
    what: &str,
    work: impl Future<Output = T>,
) -> Result<T, Result<(), String>> {
    match select(pin!(runtime::timeout(PROGRESS_TIME_MAX, work)), pin!(broker.process.exited())).await {
        Either::Left((output, _)) => Ok(output.unwrap_or_else(|| panic!("no progress: still waiting for {what}"))),
        Either::Right((exit, _)) => Err(exit.expect("it was not killed")),
    }
}

/// True for success, false for an error that asking again may cure.
pub fn succeeded(what: &str, code: i16) -> bool {
    let error = ResponseError::try_from_code(code);
    assert!(error.is_none_or(|error| error.is_retriable()), "protocol: {what} failed with {error:?}");
    error.is_none()
}
