//! Brokers with two disks each, and what an operator does to them.

use crate::seeds;
use kafka_protocol::{
    ResponseError,
    messages::{
        AlterReplicaLogDirsRequest, CreateTopicsRequest, DescribeLogDirsRequest, IncrementalAlterConfigsRequest,
        MetadataRequest, TopicName,
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig},
        describe_log_dirs_response::DescribeLogDirsPartition,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        metadata_response::MetadataResponsePartition,
    },
    protocol::Request,
};
use penstock::{
    client::{Connection, Options},
    config::Settings,
    runtime::{
        self,
        sim::{Disk, Host, Process, Sim},
    },
    server,
    shard::{Event, MoveStep},
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

pub const DIRS: [&str; 2] = ["/a/data", "/b/data"];
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Lone,
    /// So many brokers, and after them a controller.
    Apart(usize),
}

pub struct Site {
    pub sim: Sim,
    pub hosts: Vec<Host>,
    pub brokers: usize,
    /// They apply from a node's next start on.
    pub settings: RefCell<BTreeMap<&'static str, String>>,
    pub seen: Rc<Seen>,
    processes: RefCell<BTreeMap<usize, Process<()>>>,
}

#[derive(Default)]
pub struct Seen {
    pub steps: RefCell<Vec<MoveStep>>,
    pub truncations: Cell<u32>,
    awaited: Cell<Option<MoveStep>>,
}

pub fn topic() -> TopicName {
    TopicName("t".into())
}

pub fn seconds(count: u64) -> runtime::Sleep {
    runtime::sleep(Duration::from_secs(count))
}

/// Polls until `probe` gives a value.
pub async fn wait_for<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let (began, mut pause) = (runtime::now(), Duration::from_millis(5));
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "no progress: gave up waiting for {what}");
        runtime::sleep(pause).await;
        pause = Duration::from_secs(1).min(pause * 2);
    }
}

/// Tells a story, whose brokers have one to three shards by the seed.
pub fn tell(seed: u64, layout: Layout, settings: &[(&'static str, &str)], story: impl AsyncFnOnce(Rc<Site>) + 'static) {
    let mut all = BTreeMap::from([("shards", (1 + seed % 3).to_string())]);
    all.extend(settings.iter().map(|(key, value)| (*key, value.to_string())));
    seeds::show_log();
    let outcome = seeds::attempt(seed, async move |sim| story(Site::start(sim, layout, all).await).await);
    outcome.unwrap_or_else(|message| panic!("seed {seed}, {layout:?}: {message}"));
}

impl Site {
    async fn start(sim: Sim, layout: Layout, settings: BTreeMap<&'static str, String>) -> Rc<Self> {
        let (brokers, nodes) = if let Layout::Apart(brokers) = layout { (brokers, brokers + 1) } else { (1, 1) };
        let hosts: Vec<_> = (0..nodes).map(|_| sim.add_host()).collect();
        hosts.iter().for_each(|host| _ = [host.mount("/a"), host.mount("/b")]);
        let (seen, processes): (Rc<Seen>, _) = Default::default();
        let (witness, world) = (seen.clone(), sim.clone());
        runtime::set_witness(Some(Box::new(move |event| {
            if let Some(step) = event.downcast_ref::<MoveStep>() {
                witness.steps.borrow_mut().push(*step);
                if witness.awaited.get() == Some(*step) {
                    witness.awaited.take();
                    world.current_host().pause(Duration::from_millis(2));
                }
            } else if let Some(Event::Truncated { .. }) = event.downcast_ref() {
                witness.truncations.update(|count| count + 1);
            }
        })));
        let site = Rc::new(Self { sim, hosts, brokers, settings: settings.into(), seen, processes });
        (0..nodes).for_each(|id| site.launch(id));
        for id in 0..brokers {
            site.call(id, &MetadataRequest::default(), 9).await;
        }
        site
    }

    pub fn launch(&self, id: usize) {
        let (ip, last) = (self.hosts[id].ip(), self.hosts.len() - 1);
        let mut pairs = BTreeMap::from([
            ("node.id", id.to_string()),
            ("listeners", format!("PLAINTEXT://{ip}:9092")),
            ("log.dirs", DIRS.join(",")),
            ("metadata.log.dir", "/metadata".into()),
            ("store.extent.bytes", "65536".into()),
            ("store.spare.extents", "2".into()),
        ]);
        if last > 0 {
            pairs.insert("process.roles", if id == last { "controller" } else { "broker" }.into());
            pairs.insert("controller.listener.names", "CONTROLLER".into());
            pairs.insert("controller.quorum.voters", format!("{last}@{}:9093", self.hosts[last].ip()));
            pairs.extend((id == last).then(|| ("listeners", format!("CONTROLLER://{ip}:9093"))));
        }
        pairs.extend(self.settings.borrow().clone());
        let pairs: Vec<_> = pairs.iter().map(|(key, value)| (*key, value.as_str())).collect();
        let mut settings = Settings::from_pairs(&pairs).unwrap();
        // So little that a move reads from the disk, in many pieces.
        settings.memory_bytes = settings.shards * (4 << 20);
        let run = async { server::run(settings, std::future::pending()).await.expect("the node goes on") };
        self.processes.borrow_mut().insert(id, self.hosts[id].start(run));
    }

    pub fn kill(&self, id: usize) {
        self.processes.borrow()[&id].kill();
    }

    pub fn power_cycle(&self, id: usize) {
        self.hosts[id].cut_power();
        self.launch(id);
    }

    pub fn controller(&self) -> &Host {
        self.hosts.last().unwrap()
    }

    pub fn disk(&self, id: usize, dir: usize) -> Rc<Disk> {
        self.hosts[id].disk_at(DIRS[dir].as_ref())
    }

    pub async fn connect(&self, id: usize) -> Option<Connection> {
        let options = Options { request_timeout: Duration::from_secs(3), ..Options::default() };
        Connection::connect(SocketAddr::new(self.hosts[id].ip(), 9092), &options).await.ok()
    }

    pub async fn try_call<R: Request>(&self, id: usize, request: &R, version: i16) -> Option<R::Response> {
        self.connect(id).await?.send_version(request, version).ok()?.await.ok()
    }

    pub async fn call<R: Request>(&self, id: usize, request: &R, version: i16) -> R::Response {
        wait_for("an answer", async || self.try_call(id, request, version).await).await
    }

    /// Each partition is on every broker, and led by broker 0.
    pub async fn create_topic(&self, partitions: i32, config: &[(&'static str, &'static str)]) {
        let ids =
            CreatableReplicaAssignment::default().with_broker_ids((0..self.brokers as i32).map(Into::into).collect());
        let setting = |&(key, value): &(&'static str, &'static str)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        let created = CreatableTopic::default()
            .with_name(topic())
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments((0..partitions).map(|index| ids.clone().with_partition_index(index)).collect())
            .with_configs(config.iter().map(setting).collect());
        let answer = self.call(0, &CreateTopicsRequest::default().with_topics(vec![created]), 7).await;
        assert_eq!(answer.topics[0].error_code, 0);
    }

    /// As any one broker has it.
    pub async fn partition(&self, index: i32) -> Option<MetadataResponsePartition> {
        let id = runtime::random() as usize % self.brokers;
        let topics = self.try_call(id, &MetadataRequest::default().with_topics(None), 9).await?.topics;
        topics.into_iter().flat_map(|topic| topic.partitions).find(|partition| partition.partition_index == index)
    }

    pub async fn leader(&self, index: i32) -> Option<Connection> {
        self.connect(self.partition(index).await?.leader_id.0.try_into().ok()?).await
    }

    /// Sets a dynamic setting of broker 0.
    pub async fn configure(&self, key: &'static str, value: &str) {
        let setting = AlterableConfig::default().with_name(key.into()).with_value(Some(value.to_owned().into()));
        let broker = AlterConfigsResource::default().with_resource_type(4).with_resource_name("0".into());
        let request =
            IncrementalAlterConfigsRequest::default().with_resources(vec![broker.with_configs(vec![setting])]);
        assert_eq!(self.call(0, &request, 1).await.responses[0].error_code, 0);
    }

    pub async fn throttle(&self, bytes_per_second: u64) {
        self.configure("replica.alter.log.dirs.io.max.bytes.per.second", &bytes_per_second.to_string()).await;
    }

    pub async fn wish(&self, id: usize, index: i32, dir: usize) -> Option<ResponseError> {
        let listed = AlterReplicaLogDirTopic::default().with_name(topic()).with_partitions(vec![index]);
        let dir = AlterReplicaLogDir::default().with_path(DIRS[dir].into()).with_topics(vec![listed]);
        let answer = self.call(id, &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]), 2).await;
        ResponseError::try_from_code(answer.results[0].partitions[0].error_code)
    }

    /// What a broker lists, each with the number of its directory.
    pub async fn replicas(&self, id: usize) -> Vec<(usize, DescribeLogDirsPartition)> {
        let answer = self.call(id, &DescribeLogDirsRequest::default().with_topics(None), 5).await;
        let mut replicas = Vec::new();
        for result in answer.results {
            let dir = DIRS.iter().position(|dir| *dir == result.log_dir.as_str()).unwrap();
            replicas.extend(result.topics.into_iter().flat_map(|topic| topic.partitions).map(|it| (dir, it)));
        }
        replicas
    }

    pub async fn future(&self, id: usize) -> Option<DescribeLogDirsPartition> {
        self.replicas(id).await.into_iter().map(|(_, replica)| replica).find(|replica| replica.is_future_key)
    }

    /// The directory of a replica, once it has no future one.
    pub async fn settled_dir(&self, id: usize, index: i32) -> usize {
        wait_for("the end of the move", async || {
            let mut replicas = self.replicas(id).await;
            replicas.retain(|(_, replica)| replica.partition_index == index);
            if let [(dir, DescribeLogDirsPartition { is_future_key: false, .. })] = replicas[..] {
                Some(dir)
            } else {
                None
            }
        })
        .await
    }

    /// Moves partition 0, and gives the directories that it goes from and to. The broker stands at `step`.
    pub async fn move_until(&self, id: usize, step: MoveStep) -> (usize, usize) {
        let from = self.settled_dir(id, 0).await;
        self.seen.awaited.set(Some(step));
        let reached = async {
            while self.seen.awaited.get().is_some() {
                runtime::sleep(Duration::from_millis(1)).await;
            }
        };
        let asked = async {
            assert_eq!(self.wish(id, 0, 1 - from).await, None);
            std::future::pending::<()>().await
        };
        let either = futures_util::future::select(Box::pin(reached), Box::pin(asked));
        assert!(runtime::timeout(PATIENCE, either).await.is_some(), "no progress: the move never got to {step:?}");
        (from, 1 - from)
    }

    pub fn count(&self, step: MoveStep) -> usize {
        self.seen.steps.borrow().iter().filter(|seen| **seen == step).count()
    }

    /// Waits until a disk holds no more than an empty store does.
    pub async fn await_emptied(&self, id: usize, dir: usize) {
        let bytes_max = self.settings.borrow()["shards"].parse::<u64>().unwrap() * (320 << 10);
        wait_for("a copy to be deleted", async || (self.disk(id, dir).used_bytes() <= bytes_max).then_some(())).await;
    }
}
