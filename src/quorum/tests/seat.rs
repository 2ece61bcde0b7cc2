//! One host, and the controller that runs on it.

use super::rig::Ledger;
use super::*;
use crate::runtime::sim::{Host, Process};
use crate::runtime::sync::{Signal, oneshot};
use futures_util::future::{LocalBoxFuture, join, select};
use futures_util::{FutureExt, future::Either};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Weak;

pub const PORT: u16 = 9093;

type Running = (Rc<Process<QuorumError>>, Rc<Inside>);
type Job = Box<dyn FnOnce(Rc<Quorum>) -> LocalBoxFuture<'static, ()>>;

pub struct Seat {
    pub id: BrokerId,
    pub host: Host,
    ledger: Rc<Ledger>,
    settings: RefCell<BTreeMap<&'static str, String>>,
    running: RefCell<Option<Running>>,
}

#[derive(Default)]
struct Inside {
    quorum: RefCell<Weak<Quorum>>,
    jobs: RefCell<Vec<Job>>,
    queued: Signal,
}

impl Seat {
    pub fn new(id: BrokerId, host: Host, ledger: Rc<Ledger>) -> Self {
        let settings = RefCell::new([("node.id", id.to_string()), ("log.dirs", "/data".into())].into());
        Self { id, host, ledger, settings, running: RefCell::default() }
    }

    pub fn set(&self, key: &'static str, value: impl ToString) {
        self.settings.borrow_mut().insert(key, value.to_string());
    }

    /// Gives it a controller listener, and names `listed` under `controller.quorum.KEY`.
    pub fn list(&self, key: &'static str, listed: &[Rc<Seat>]) {
        let prefix = |seat: &Seat| if key == "voters" { format!("{}@", seat.id) } else { String::new() };
        let all: Vec<_> = listed.iter().map(|seat| format!("{}{}:{PORT}", prefix(seat), seat.host.ip())).collect();
        let key = if key == "voters" { "controller.quorum.voters" } else { "controller.quorum.bootstrap.servers" };
        self.set(key, all.join(","));
        self.set("listeners", format!("PLAINTEXT://{0}:9092,CONTROLLER://{0}:{PORT}", self.host.ip()));
        self.set("controller.listener.names", "CONTROLLER");
    }

    pub fn settings(&self) -> Settings {
        let pairs = self.settings.borrow();
        Settings::from_pairs(&pairs.iter().map(|(key, value)| (*key, value.as_str())).collect::<Vec<_>>()).unwrap()
    }

    pub fn start(&self) {
        assert!(!self.is_running());
        let (settings, ledger, inside) = (self.settings(), self.ledger.clone(), Rc::<Inside>::default());
        let shared = inside.clone();
        let process = self.host.start(async move { serve(settings, &ledger, &shared).await.unwrap_or_else(|it| it) });
        self.running.replace(Some((Rc::new(process), inside)));
    }

    pub fn process(&self) -> Rc<Process<QuorumError>> {
        self.running.borrow().as_ref().expect("it was started").0.clone()
    }

    pub fn is_running(&self) -> bool {
        self.running.borrow().as_ref().is_some_and(|(process, _)| process.is_running())
    }

    pub fn kill(&self) {
        self.process().kill();
    }

    pub async fn failure(&self) -> QuorumError {
        runtime::timeout(Duration::from_secs(60), self.process().exited()).await.expect("it stops").expect("by itself")
    }

    pub fn look<T>(&self, look: impl FnOnce(&Quorum) -> Option<T>) -> Option<T> {
        let quorum = self.running.borrow().as_ref()?.1.quorum.borrow().upgrade();
        look(&*quorum.filter(|_| self.is_running())?)
    }

    pub fn office(&self) -> Option<Term> {
        self.look(Quorum::office)
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.look(Quorum::cluster_id)
    }

    pub fn key(&self) -> Option<NodeKey> {
        self.look(|quorum| Some(quorum.node.key.get()))
    }

    /// Runs `job` inside the controller's process.
    pub async fn run<T: 'static>(&self, job: impl AsyncFnOnce(Rc<Quorum>) -> T + 'static) -> T {
        let (inside, (reply, replied)) = (self.running.borrow().as_ref().unwrap().1.clone(), oneshot());
        inside.jobs.borrow_mut().push(Box::new(|quorum| async { reply.send(job(quorum).await) }.boxed_local()));
        inside.queued.raise();
        replied.await.expect("the process outlives the job")
    }

    /// Runs `job` in a process of its own on this host.
    pub async fn beside<T: 'static>(&self, job: impl Future<Output = T> + 'static) -> T {
        self.host.drained().await;
        self.host.start(job).exited().await.unwrap()
    }

    pub async fn remove_file(&self, path: &'static str) {
        self.beside(async move { runtime::fs::remove(path.as_ref()).await.unwrap() }).await;
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.host.disk().files().iter().any(|path| path.ends_with(name))
    }
}

async fn serve(settings: Settings, ledger: &Ledger, inside: &Inside) -> Result<QuorumError, QuorumError> {
    let directories = Directories::open(&settings).await?;
    // There is no broker's session to do it.
    if !settings.quorum.is_empty() {
        directories.settle(&[]).await?;
    }
    let bind = |host: &str| Listener::bind(format!("{host}:{PORT}").parse().unwrap()).unwrap();
    let listener = settings.controller_listener.as_ref().map(|listener| bind(&listener.bind_host));
    let quorum = Quorum::open(&settings, directories, listener, drop).await?;
    inside.quorum.replace(Rc::downgrade(&quorum));
    let run_jobs = async {
        loop {
            inside.queued.raised().await;
            inside.jobs.take().into_iter().for_each(|job| runtime::spawn(job(quorum.clone())).detach());
        }
    };
    match select(pin!(quorum.failed()), pin!(join(run_jobs, ledger.hold_office(&quorum)))).await {
        Either::Left((error, _)) => Ok(error),
        Either::Right(_) => unreachable!(),
    }
}
