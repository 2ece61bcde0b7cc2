//! What the clients of one seed share, and how they reach the broker.

use crate::{
    admin,
    broker::{Broker, PORT},
    commits::{self, Commits},
    consumer,
    dice::{self, one_in, pick, within},
    history::History,
    producer,
    seeds::Tally,
};
use futures_util::future::{Either, join_all, select};
use kafka_protocol::{ResponseError, protocol::Request};
use penstock::{
    client::{Connection, Options},
    runtime::{self, Task, sim::Host, sync::Notify},
};
use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    pin::pin,
    rc::Rc,
    time::Duration,
};

/// With no faults, anything is done within this time.
const PROGRESS_TIME_MAX: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// A request whose answer was lost has by then taken effect, or never will.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub struct Run {
    pub host: Host,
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
        let (history, commits, starts, changed, clock_peak_ms, tally) = Default::default();
        let batch_bytes_max = pick(&[300, 10_000, 40_000, 100_000, 300_000]);
        let (think_time, phase) = (Duration::from_millis(pick(&[1, 8, 30])), Cell::new(Phase::Busy));
        Rc::new(Self {
            host,
            history,
            commits,
            batch_bytes_max,
            think_time,
            phase,
            starts,
            changed,
            clock_peak_ms,
            tally,
        })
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

    /// The latest time that the broker's wall clock has shown. Call it before turning that clock back.
    pub fn clock_peak_ms(&self) -> i64 {
        self.clock_peak_ms.update(|peak| peak.max(self.host.wall_clock_ms()));
        self.clock_peak_ms.get()
    }

    pub fn count(&self, what: &'static str, times: u64) {
        *self.tally.borrow_mut().entry(what).or_default() += times;
    }

    pub fn take_tally(&self) -> Tally {
        self.tally.take()
    }

    pub async fn connect(&self) -> Connection {
        let options = Options { request_timeout: Duration::from_secs(5), ..Options::default() };
        loop {
            match Connection::connect(SocketAddr::new(self.host.ip(), PORT), &options).await {
                Ok(connection) => return connection,
                Err(error) => assert!(error.is_retriable(), "protocol: {error}"),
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

/// Makes one request at a time, and never lets one overtake an earlier one whose answer was lost.
pub struct Caller {
    pub run: Rc<Run>,
    connection: Option<(Connection, u64)>,
}

impl Caller {
    pub fn new(run: &Rc<Run>) -> Self {
        Self { run: run.clone(), connection: None }
    }

    /// `None` if the outcome is unknown.
    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        let run = &self.run;
        let (connection, starts) = match self.connection.take() {
            Some(connected) => connected,
            None => (run.connect().await, run.starts.get()),
        };
        match async { connection.send_version(request, version)?.await }.await {
            Ok(response) => {
                self.connection = Some((connection, starts));
                return Some(response);
            }
            Err(error) => assert!(error.is_retriable(), "protocol: {error}"),
        }
        runtime::timeout(SETTLING_TIME, run.changed.until(|| run.starts.get() != starts)).await;
        None
    }

    /// Asks until `accept` makes something of the answer.
    pub async fn insist<R: Request, T>(
        &mut self,
        request: &R,
        version: i16,
        mut accept: impl FnMut(R::Response) -> Option<T>,
    ) -> T {
        loop {
            if let Some(accepted) = self.call(request, version).await.and_then(&mut accept) {
                return accepted;
            }
            runtime::sleep(RETRY_PAUSE).await;
        }
    }
}
