//! What the other threads report when they are asked, and what that says of the node's health.

use super::{
    lag::{self, Lag},
    partitions::PartitionCounts,
    probe::{Probe, Reading},
};
use crate::{
    config::Settings,
    host,
    mailbox::{Address, Mailbox},
    metrics::{self, HoldTotals, Tally},
    runtime::{
        self,
        fs::{self, Space},
    },
    server::{Node, front::Front},
    shard::View,
    store::Figures,
    types::DirectoryId,
};
use futures_util::future::{join, join_all};
use std::{
    cell::RefCell,
    mem,
    path::PathBuf,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

/// A thread that takes longer to answer counts as stuck.
const THREAD_PATIENCE: Duration = Duration::from_secs(1);
/// For what a scrape can do without.
const EXTRA_PATIENCE: Duration = Duration::from_millis(100);
/// The lag takes work for each committed offset, so frequent scrapes share a measurement.
const LAG_INTERVAL: Duration = Duration::from_secs(1);
const STOPPING: &str = "the node is stopping";

pub(super) struct Reports {
    mailbox: Rc<Mailbox>,
    settings: Arc<Settings>,
    control: Rc<Probe<Option<NodeReport>>>,
    shards: Vec<Rc<Probe<ShardReport>>>,
    spaces: Vec<(PathBuf, Rc<SpaceProbe>)>,
    lag: Rc<Probe<Lag>>,
    pub holds: Rc<RefCell<HoldTotals>>,
}

type SpaceProbe = Probe<Option<Space>>;

pub(super) struct Survey {
    control: Reading<Option<NodeReport>>,
    pub shards: Vec<Reading<ShardReport>>,
}

pub(super) struct NodeReport {
    /// Why clients should not be sent here.
    obstacle: Option<&'static str>,
    /// `None` unless the node is a controller.
    pub is_active_controller: Option<bool>,
    /// `None` unless it is a broker.
    pub partitions: Option<PartitionCounts>,
    pub directories: Vec<DirectoryReport>,
}

pub(super) struct DirectoryReport {
    pub id: Option<DirectoryId>,
    pub path: PathBuf,
    pub is_online: bool,
}

pub(super) struct ShardReport {
    pub tally: Tally,
    pub cpu_time: Duration,
    pub connections: usize,
    pub replicas: usize,
    /// Each pool's name, the bytes in use, and its size.
    pub pools: [(&'static str, usize, usize); 4],
    pub stores: Vec<(DirectoryId, Figures)>,
}

impl Reports {
    pub fn new(mailbox: Rc<Mailbox>, settings: Arc<Settings>) -> Self {
        let paths = settings.log_dirs.iter().chain(&settings.metadata_dir);
        Self {
            control: Probe::new(THREAD_PATIENCE),
            shards: mailbox.shards().map(|_| Probe::new(THREAD_PATIENCE)).collect(),
            spaces: paths.map(|path| (path.clone(), Probe::new(EXTRA_PATIENCE))).collect(),
            lag: Probe::new(EXTRA_PATIENCE),
            holds: Rc::default(),
            mailbox,
            settings,
        }
    }

    pub async fn survey(&self) -> Survey {
        let (mailbox, node_id) = (self.mailbox.clone(), self.settings.node_id);
        let control = self.control.ask(async move {
            let ask = async |node: Rc<Weak<Node>>| node.upgrade().map(|node| (NodeReport::of(&node), view_of(&node)));
            let (report, view) = mailbox.call(Address::CONTROL, ask).await?;
            Some(NodeReport { partitions: view.map(|view| PartitionCounts::of(&view.image, node_id)), ..report })
        });
        let shards = self.mailbox.shards().zip(&self.shards).map(|(to, probe)| {
            let (mailbox, holds) = (self.mailbox.clone(), self.holds.clone());
            probe.ask(async move {
                let mut report = mailbox.call(to, async |front: Rc<Front>| ShardReport::of(&front)).await;
                holds.borrow_mut().add(runtime::now(), mem::take(&mut report.tally.held_lately));
                report
            })
        });
        let (control, shards) = join(control, join_all(shards)).await;
        Survey { control, shards }
    }

    /// Of the directories whose disks have said.
    pub async fn spaces(&self) -> Vec<(PathBuf, Space)> {
        let ask = self.spaces.iter().map(|(path, probe)| async move {
            let asked = path.clone();
            let reading = probe.ask(async move { fs::space_aside(asked).await.ok() }).await;
            Some((path.clone(), (*reading.answer?)?))
        });
        join_all(ask).await.into_iter().flatten().collect()
    }

    /// The newest measurement, and its age.
    pub async fn lag(&self) -> Option<(Duration, Rc<Lag>)> {
        if self.settings.is_broker && self.lag.last().is_none_or(|(age, _)| age >= LAG_INTERVAL) {
            let (mailbox, node_id) = (self.mailbox.clone(), self.settings.node_id);
            let measure = async move {
                let ask = async |node: Rc<Weak<Node>>| node.upgrade().and_then(|node| view_of(&node));
                match mailbox.call(Address::CONTROL, ask).await {
                    Some(view) => lag::measure(&mailbox, &view, node_id).await,
                    None => Lag::default(),
                }
            };
            self.lag.ask(measure).await;
        }
        self.lag.last()
    }
}

impl Survey {
    pub fn node(&self) -> Option<&NodeReport> {
        self.control.answer.as_deref()?.as_ref()
    }

    /// What is wrong with the process itself.
    pub fn ailment(&self) -> Option<String> {
        let shard = self.shards.iter().position(|shard| shard.is_late).map(|number| format!("shard {number}"));
        let stuck = shard.or_else(|| self.control.is_late.then(|| "the control thread".into()))?;
        Some(format!("{stuck} has not answered for {THREAD_PATIENCE:?}"))
    }

    /// Why clients should not be sent here.
    pub fn obstacle(&self) -> Option<String> {
        self.ailment().or_else(|| self.node().map_or(Some(STOPPING), |node| node.obstacle).map(String::from))
    }
}

impl NodeReport {
    /// Runs on the control thread, and so leaves the partitions to be counted.
    fn of(node: &Node) -> Self {
        let quorum = node.seat.as_ref().map(|seat| seat.quorum());
        let obstacle = match view_of(node) {
            _ if node.is_leaving.get() => Some(STOPPING),
            Some(view) => (!view.image.is_active(node.settings.node_id)).then_some("the broker is fenced"),
            None => quorum.and_then(|quorum| quorum.leader()).is_none().then_some("the quorum has no leader"),
        };
        let directories = node.directories.all().iter().map(|slot| DirectoryReport {
            id: node.directories.is_settled().then(|| slot.id()),
            path: slot.path.clone(),
            is_online: slot.is_online(),
        });
        Self {
            obstacle,
            is_active_controller: quorum.map(|quorum| quorum.office().is_some()),
            partitions: None,
            directories: directories.collect(),
        }
    }
}

fn view_of(node: &Node) -> Option<View> {
    node.broker.as_ref().map(|broker| broker.view())
}

impl ShardReport {
    /// Runs on the shard, and copies only counters.
    fn of(front: &Front) -> Self {
        let (shard, memory) = (&front.shard, &front.shard.memory);
        let pools = [
            ("input", &memory.input),
            ("appends", &memory.appends),
            ("requests", &memory.requests),
            ("output", &memory.output),
        ];
        Self {
            tally: metrics::read(),
            cpu_time: host::thread_cpu_time(),
            connections: front.connection_count(),
            replicas: shard.replica_count(),
            pools: pools.map(|(name, pool)| (name, pool.used(), pool.total())),
            stores: shard.store_figures(),
        }
    }
}
