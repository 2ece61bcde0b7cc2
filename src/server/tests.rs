//! Whole nodes of every role start and stop, in the simulator.

use super::*;
use crate::runtime::sim::{self, Host, Process, Sim};
use crate::runtime::sync::{Sender, oneshot};
use futures_util::future::join_all;
use std::time::Duration;

const DATA: &str = "/var/penstock";
const COMBINED: &[&str] = &["broker,controller"; 3];
const SEPARATE: &[&str] = &["controller", "controller", "controller", "broker", "broker"];
const TIME_TO_FORM: Duration = Duration::from_secs(3);

struct Site {
    roles: &'static [&'static str],
    hosts: Vec<Host>,
}

struct Running {
    process: Process<Result<(), ServeError>>,
    stop: Sender<()>,
}

impl Site {
    fn new(sim: &Sim, roles: &'static [&'static str]) -> Self {
        Self { roles, hosts: roles.iter().map(|_| sim.add_host()).collect() }
    }

    fn start(&self, id: usize) -> Running {
        let voters = (0..self.hosts.len()).filter(|id| self.roles[*id].contains("controller"));
        let voters: Vec<_> = voters.map(|id| format!("{id}@{}:9093", self.hosts[id].ip())).collect();
        let listeners = self.roles[id].split(',').map(|role| match role {
            "broker" => format!("PLAINTEXT://{}:9092", self.hosts[id].ip()),
            _ => format!("CONTROLLER://{}:9093", self.hosts[id].ip()),
        });
        let settings = Settings::from_pairs(&[
            ("node.id", &id.to_string()),
            ("process.roles", self.roles[id]),
            ("listeners", &listeners.collect::<Vec<_>>().join(",")),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters.join(",")),
            ("log.dirs", DATA),
            ("shards", "2"),
            ("store.extent.bytes", "65536"),
        ]);
        let (stop, stopped) = oneshot();
        Running { process: self.hosts[id].start(run(settings.unwrap(), stopped.map(drop))), stop }
    }

    async fn form(&self) -> Vec<Running> {
        let nodes = (0..self.hosts.len()).map(|id| self.start(id)).collect();
        runtime::sleep(TIME_TO_FORM).await;
        nodes
    }

    /// Whether the directory is marked as stopped cleanly, and its number of stores.
    async fn inspect(&self, id: usize) -> (bool, usize) {
        let look = async move {
            let settings = Settings::from_pairs(&[("node.id", &id.to_string()), ("log.dirs", DATA)]).unwrap();
            let directories = Directories::open(&settings).await.unwrap();
            let directory = directories.data().next().unwrap().directory().unwrap();
            (directory.stopped_cleanly(), directory.stores())
        };
        self.hosts[id].start(look).exited().await.unwrap()
    }
}

impl Running {
    async fn stop_within(self, limit: Duration) {
        self.stop.send(());
        runtime::timeout(limit, self.process.exited()).await.expect("it stops in time").unwrap().unwrap();
    }
}

#[test]
fn a_whole_cluster_stops_quickly_and_cleanly() {
    for (seed, roles) in (0..12).zip([COMBINED, SEPARATE, &["broker,controller"]].into_iter().cycle()) {
        sim::run(seed, async move |sim| {
            let site = Site::new(&sim, roles);
            let stop_soon = async |node: Running| {
                runtime::sleep(Duration::from_millis(runtime::random() % [1, 20, 400][seed as usize / 4])).await;
                node.stop_within(Duration::from_millis(if roles.len() == 1 { 200 } else { 2000 })).await;
            };
            join_all(site.form().await.into_iter().map(stop_soon)).await;
            for (id, roles) in roles.iter().enumerate() {
                assert_eq!(site.inspect(id).await, if roles.contains("broker") { (true, 2) } else { (false, 0) });
            }
        });
    }
}

#[test]
fn a_node_that_waits_for_its_cluster_obeys_a_stop() {
    for (roles, id) in [(COMBINED, 0), (SEPARATE, 0), (SEPARATE, 3)] {
        sim::run(0, async move |sim| {
            let node = Site::new(&sim, roles).start(id);
            runtime::sleep(TIME_TO_FORM).await;
            assert!(node.process.is_running());
            node.stop_within(Duration::from_millis(200)).await;
        });
    }
}

#[test]
fn a_clean_stop_does_not_hide_a_crash_that_no_controller_has_heard_of() {
    for crashes in [false, true] {
        sim::run(0, async move |sim| {
            let site = Site::new(&sim, &["controller", "broker"]);
            let [controller, broker] = site.form().await.try_into().ok().unwrap();
            controller.process.kill();
            match crashes {
                true => site.hosts[1].cut_power(),
                false => broker.stop_within(TIME_TO_FORM).await,
            }
            let unregistered = site.start(1);
            runtime::sleep(TIME_TO_FORM).await;
            unregistered.stop_within(TIME_TO_FORM).await;
            assert_eq!(site.inspect(1).await.0, !crashes);
        });
    }
}
