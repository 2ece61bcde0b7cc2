//! Simulated hosts, each of which can run a node.

use crate::{
    config::Settings,
    runtime::{
        self,
        sim::{Host, Process, Sim},
        sync::{Sender, oneshot},
    },
    server::{ServeError, run},
    store::Directories,
};
use futures_util::FutureExt;
use std::{cell::RefCell, time::Duration};

pub const COMBINED: &[&str] = &["broker,controller"; 3];
pub const SEPARATE: &[&str] = &["controller", "controller", "controller", "broker", "broker"];
pub const TIME_TO_FORM: Duration = Duration::from_secs(3);

pub struct Site {
    pub roles: &'static [&'static str],
    pub hosts: Vec<Host>,
    /// For every node that starts from now on. Later ones win.
    settings: RefCell<Vec<(&'static str, &'static str)>>,
}

pub struct Running {
    pub process: Process<Result<(), ServeError>>,
    stop: Sender<()>,
}

impl Site {
    pub fn new(sim: &Sim, roles: &'static [&'static str]) -> Self {
        let settings = vec![("log.dirs", "/var/penstock"), ("shards", "2"), ("store.extent.bytes", "65536")].into();
        Self { roles, hosts: roles.iter().map(|_| sim.add_host()).collect(), settings }
    }

    pub fn set(&self, key: &'static str, value: &'static str) {
        self.settings.borrow_mut().push((key, value));
    }

    fn settings(&self, id: usize) -> Settings {
        let voters = (0..self.hosts.len()).filter(|id| self.roles[*id].contains("controller"));
        let voters: Vec<_> = voters.map(|id| format!("{id}@{}:9093", self.hosts[id].ip())).collect();
        let listeners = self.roles[id].split(',').map(|role| match role {
            "broker" => format!("PLAINTEXT://{}:9092", self.hosts[id].ip()),
            _ => format!("CONTROLLER://{}:9093", self.hosts[id].ip()),
        });
        let own = [
            ("node.id", &*id.to_string()),
            ("process.roles", self.roles[id]),
            ("listeners", &listeners.collect::<Vec<_>>().join(",")),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters.join(",")),
        ];
        Settings::from_pairs(&[&own[..], &self.settings.borrow()].concat()).unwrap()
    }

    pub fn start(&self, id: usize) -> Running {
        let (stop, stopped) = oneshot();
        Running { process: self.hosts[id].start(run(self.settings(id), stopped.map(drop))), stop }
    }

    pub async fn form(&self) -> Vec<Running> {
        let nodes = (0..self.hosts.len()).map(|id| self.start(id)).collect();
        runtime::sleep(TIME_TO_FORM).await;
        nodes
    }

    /// Whether the first directory is marked as stopped cleanly, and its number of stores.
    pub async fn inspect(&self, id: usize) -> (bool, usize) {
        let settings = self.settings(id);
        let look = async move {
            let directories = Directories::open(&settings).await.unwrap();
            let directory = directories.data().next().unwrap().directory().unwrap();
            (directory.stopped_cleanly(), directory.stores())
        };
        self.hosts[id].start(look).exited().await.unwrap()
    }
}

impl Running {
    pub async fn stop_within(self, limit: Duration) {
        self.stop.send(());
        runtime::timeout(limit, self.process.exited()).await.expect("it stops in time").unwrap().unwrap();
    }

    /// The error with which it exits.
    pub async fn failure(self) -> String {
        let exited = runtime::timeout(Duration::from_secs(30), self.process.exited()).await;
        exited.expect("it exits in time").unwrap().unwrap_err().to_string()
    }
}
