//! Nodes for the tests. A test and a node share plain data and poll it, since a waker may not leave its thread.

use crate::cluster::{Cluster, Seat, Shards, Unavailable};
use crate::config::{Overrides, Settings};
use crate::controller::{CreateTopics, Layout, LogEnd, NewTopic, Refusal, TopicSummary};
use crate::metadata::{Delta, Image, LogDir, Partition, Place};
use crate::runtime;
use crate::runtime::net::Listener;
use crate::runtime::sim::{self, Host, Process, Sim};
use crate::store::{Directories, DirectoryError};
use crate::types::{BrokerId, DirectoryId, PartitionKey};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, pending};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::{net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(40);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Returns how long it took.
pub async fn until(what: &str, mut condition: impl FnMut() -> bool) -> Duration {
    let began = runtime::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        runtime::sleep(POLL_INTERVAL).await;
    }
    began.elapsed()
}

/// The roles of nodes 0, 1 and so on.
#[derive(Clone, Copy)]
pub struct Shape(pub &'static [&'static str]);

pub const LONE: Shape = Shape(&["broker,controller"]);
pub const COMBINED: Shape = Shape(&["broker,controller"; 3]);
pub const SEPARATE: Shape = Shape(&["controller", "controller", "controller", "broker", "broker", "broker"]);
pub const ONE_CONTROLLER: Shape = Shape(&["controller", "broker", "broker", "broker"]);

/// Runs `test` on a cluster that has formed, once for each seed. `PENSTOCK_SESSION_SEEDS` gives their number.
pub fn on_clusters(shapes: &[Shape], test: impl AsyncFn(&mut Rig) + Copy + 'static) {
    let seeds = std::env::var("PENSTOCK_SESSION_SEEDS").map_or(2, |count| count.parse().unwrap());
    for (seed, &shape) in (0..seeds).flat_map(|seed| shapes.iter().map(move |shape| (seed, shape))) {
        sim::run(seed, async move |sim| test(&mut Rig::form(sim, shape).await).await);
    }
}

pub struct Rig {
    pub sim: Sim,
    pub nodes: Vec<Node>,
    shape: Shape,
    hosts: Vec<Host>,
}

impl Rig {
    pub async fn form(sim: Sim, shape: Shape) -> Self {
        let hosts: Vec<_> = shape.0.iter().map(|_| sim.add_host()).collect();
        let mut rig = Self { sim, nodes: Vec::new(), shape, hosts };
        rig.nodes = (0..shape.0.len()).map(|id| rig.start_on(id, &rig.hosts[id])).collect();
        rig.until_all_live().await;
        rig
    }

    pub fn start_on(&self, id: usize, host: &Host) -> Node {
        let is_voter = |id: &usize| self.shape.0[*id].contains("controller");
        let voters = (0..self.hosts.len()).filter(is_voter).map(|id| format!("{id}@{}:9093", self.hosts[id].ip()));
        let listeners = self.shape.0[id].split(',').map(|role| match role {
            "broker" => format!("PLAINTEXT://{}:9092", host.ip()),
            _ => format!("CONTROLLER://{}:9093", host.ip()),
        });
        let pairs = [
            ("node.id", id.to_string()),
            ("process.roles", self.shape.0[id].into()),
            ("listeners", listeners.collect::<Vec<_>>().join(",")),
            ("controller.listener.names", "CONTROLLER".into()),
            ("controller.quorum.voters", voters.collect::<Vec<_>>().join(",")),
            ("leader.imbalance.check.interval.seconds", "20".into()),
            ("log.dirs", "/var/penstock".into()),
        ];
        let settings = Settings::from_pairs(&pairs.each_ref().map(|(key, value)| (*key, value.as_str()))).unwrap();
        let state = Rc::new(State::default());
        let process = host.start(run(Arc::new(settings), host.clone(), state.clone()));
        Node {
            id: BrokerId(id as i32),
            is_broker: self.shape.0[id].contains("broker"),
            host: host.clone(),
            process,
            state,
        }
    }

    pub fn restart(&mut self, id: usize) {
        self.nodes[id].process.kill();
        self.nodes[id] = self.start_on(id, &self.hosts[id]);
    }

    pub fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_broker)
    }

    /// Some broker that is not `node`.
    pub fn other_than(&self, node: &Node) -> &Node {
        self.brokers().find(|other| other.id != node.id).unwrap()
    }

    pub async fn controller(&self) -> &Node {
        let in_office = || self.nodes.iter().filter(|node| node.process.is_running() && node.state.is_in_office.get());
        until("one node is in office", || in_office().count() == 1).await;
        in_office().next().unwrap()
    }

    /// The controller if it is a broker too, or else any broker.
    pub async fn hardest_to_lose(&self) -> &Node {
        let controller = self.controller().await;
        if controller.is_broker { controller } else { self.other_than(controller) }
    }

    pub async fn until_all_live(&self) -> Duration {
        let all_live = || self.brokers().all(|by| self.brokers().all(|node| by.sees_live(node)));
        until("all brokers are live", all_live).await
    }

    pub fn assert_nobody_was_fenced(&self) {
        self.brokers().for_each(|node| assert_eq!(*node.state.ever_fenced.borrow(), BTreeSet::new()));
    }
}

pub struct Node {
    pub id: BrokerId,
    pub is_broker: bool,
    pub host: Host,
    /// Returns why the node gave up.
    pub process: Process<String>,
    pub state: Rc<State>,
}

type Order = Box<dyn FnOnce(Roles) -> LocalBoxFuture<'static, ()>>;

#[derive(Clone)]
pub struct Roles {
    pub seat: Option<Rc<Seat>>,
    cluster: Option<Rc<Cluster>>,
}

impl Roles {
    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().unwrap()
    }

    pub async fn create(&self, name: &str) -> Result<Result<TopicSummary, Refusal>, Unavailable> {
        self.create_with(name, Overrides::new()).await
    }

    pub async fn create_with(
        &self,
        name: &str,
        config: Overrides,
    ) -> Result<Result<TopicSummary, Refusal>, Unavailable> {
        let layout = Layout::Counted { partitions: 3, replication_factor: None };
        let topics = vec![NewTopic { name: name.into(), layout, config }];
        Ok(self.cluster().ask(CreateTopics { topics, validate_only: false }).await?.remove(0))
    }
}

impl Node {
    /// Starts `work` inside the node. The future gives `None` if the node ends first.
    pub fn begin<T: 'static>(&self, work: impl AsyncFnOnce(Roles) -> T + 'static) -> impl Future<Output = Option<T>> {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let order = |roles| async move { drop(slot.replace(Some(work(roles).await))) }.boxed_local();
        self.state.orders.borrow_mut().push(Box::new(order));
        async move {
            until("a node has done its work", || result.borrow().is_some() || !self.process.is_running()).await;
            result.take()
        }
    }

    pub async fn run<T: 'static>(&self, work: impl AsyncFnOnce(Roles) -> T + 'static) -> T {
        self.begin(work).await.expect("the node ended")
    }

    pub async fn create(&self, name: &'static str) -> TopicSummary {
        self.run(async move |roles| roles.create(name).await).await.unwrap().unwrap()
    }

    pub async fn exit_message(&self) -> String {
        until("a node exits", || !self.process.is_running()).await;
        self.process.exited().await.unwrap()
    }

    pub fn image(&self) -> Arc<Image> {
        self.state.image.borrow().clone().expect("it has joined")
    }

    pub fn has_topic(&self, name: &str) -> bool {
        self.state.image.borrow().as_ref().is_some_and(|image| image.topic_named(name).is_some())
    }

    pub fn partitions(&self, topic: &str) -> Vec<Partition> {
        self.image().topic_named(topic).unwrap().partitions.iter().map(|partition| (**partition).clone()).collect()
    }

    /// Which of its directories has its replica.
    pub fn directory_position(&self, partition: &Partition) -> usize {
        let place = partition.place(self.id).unwrap();
        self.state.directories.borrow().iter().position(|directory| directory.id == place.directory).unwrap()
    }

    /// Whether this node's shards have that directory of `node` as online.
    pub fn sees_online(&self, node: &Node, position: usize) -> bool {
        self.image().brokers[&node.id].directories[position].is_online
    }

    /// Whether this node's shards have that very process as a live broker.
    pub fn sees_live(&self, node: &Node) -> bool {
        let entry = |of: &Node| of.state.image.borrow().as_ref()?.brokers.get(&node.id).cloned();
        entry(self).zip(entry(node)).is_some_and(|(seen, own)| seen.epoch == own.epoch && !seen.fenced)
    }

    pub async fn until_fenced(&self, node: &Node) -> Duration {
        until("a broker is fenced", || self.image().brokers[&node.id].fenced).await
    }
}

#[derive(Default)]
pub struct State {
    image: RefCell<Option<Arc<Image>>>,
    pub ever_fenced: RefCell<BTreeSet<BrokerId>>,
    /// How many images came with a delta that names every topic.
    pub whole_images: Cell<usize>,
    pub is_stuck: Cell<bool>,
    pub log_end: Cell<LogEnd>,
    /// It was asked for the end of a log that its shards might still have been writing.
    pub was_asked_too_soon: Cell<bool>,
    /// The node's own, and one more that comes and goes with it.
    pub directories: RefCell<Vec<LogDir>>,
    /// What each call to open them was told.
    pub remembered: RefCell<Vec<Vec<LogDir>>>,
    pub opening_time: Cell<Duration>,
    /// Its first directory goes offline when it is asked for log ends, and it does not say so at once.
    pub fails_when_asked: Cell<bool>,
    directories_changed: Cell<bool>,
    is_in_office: Cell<bool>,
    orders: RefCell<Vec<Order>>,
}

impl State {
    pub fn set_online(&self, position: usize, is_online: bool) {
        self.directories.borrow_mut()[position].is_online = is_online;
        self.directories_changed.set(true);
    }

    async fn unstuck(&self) {
        while self.is_stuck.get() {
            runtime::sleep(POLL_INTERVAL).await;
        }
    }
}

/// A shard that goes by the delta alone must miss nothing, and nothing may go backwards.
fn check_step(old: &Image, new: &Image, delta: &Delta) {
    assert!(new.next_producer_id() >= old.next_producer_id());
    for topic in old.topics() {
        assert_eq!(new.topic(&topic.id).is_none(), delta.deleted_topics.contains(&topic.id));
        assert!(new.topic(&topic.id).is_some() || new.was_deleted(&topic.id));
    }
    for topic in new.topics() {
        for (index, partition) in (0..).zip(&topic.partitions) {
            let key = PartitionKey { topic: topic.id, index };
            let is_named = delta.changed_topics.contains(&key.topic) || delta.changed_partitions.contains(&key);
            assert!(is_named || old.partition(key) == Some(partition));
            assert!(old.partition(key).is_none_or(|old| old.partition_epoch <= partition.partition_epoch));
        }
    }
}

impl Shards for State {
    fn publish(&self, image: Arc<Image>, delta: Delta) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.unstuck().map(move |()| {
            let old = self.image.replace(Some(image.clone()));
            check_step(&old.unwrap_or_else(|| Arc::new(Image::new(image.cluster_id))), &image, &delta);
            self.whole_images.update(|count| count + usize::from(delta.configs_changed && delta.brokers_changed));
            self.ever_fenced.borrow_mut().extend(image.brokers.values().filter(|it| it.fenced).map(|it| it.id));
        }))
    }

    fn log_ends(&self, keys: Vec<PartitionKey>) -> LocalBoxFuture<'_, Vec<LogEnd>> {
        self.directories.borrow_mut()[0].is_online &= !self.fails_when_asked.get();
        let image = self.image.borrow().clone();
        let is_leaderless =
            |key| image.as_ref().and_then(|image| image.partition(key)).is_some_and(|it| it.leader.is_none());
        self.was_asked_too_soon.update(|was| was || !keys.iter().copied().all(is_leaderless));
        Box::pin(self.unstuck().map(move |()| vec![self.log_end.get(); keys.len()]))
    }

    fn ping(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.unstuck())
    }

    fn open_directories(&self, remembered: Vec<LogDir>) -> LocalBoxFuture<'_, Result<(), DirectoryError>> {
        self.remembered.borrow_mut().push(remembered);
        Box::pin(runtime::sleep(self.opening_time.get()).map(Ok))
    }

    fn directories(&self) -> Vec<LogDir> {
        assert!(!self.remembered.borrow().is_empty(), "they are not open");
        self.directories.borrow().clone()
    }

    fn directories_changed(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            while !self.directories_changed.take() {
                runtime::sleep(POLL_INTERVAL).await;
            }
        })
    }

    fn clean_directories(&self) -> Vec<DirectoryId> {
        Vec::new()
    }

    fn stored_copies(&self) -> Vec<(PartitionKey, Place)> {
        Vec::new()
    }
}

async fn run(settings: Arc<Settings>, host: Host, state: Rc<State>) -> String {
    let directories = Directories::open(&settings).await.unwrap();
    directories.settle(&[]).await.unwrap();
    let own = directories.data().next().unwrap().id();
    let log_dir = |number: u128| LogDir {
        id: DirectoryId(own.0 + number),
        path: format!("/disk{number}/penstock"),
        mount_point: format!("/disk{number}"),
        is_online: true,
        is_cordoned: false,
    };
    state.directories.replace(vec![log_dir(0), log_dir(1)]);
    let listen = |port| Listener::bind(SocketAddr::new(host.ip(), port)).unwrap();
    let peers = listen(9092);
    let _accepting = runtime::spawn(async move {
        loop {
            _ = peers.accept().await;
        }
    });
    let mut roles = Roles { seat: None, cluster: None };
    if settings.is_controller {
        roles.seat = Some(Seat::open(settings.clone(), directories.clone(), Some(listen(9093))).await.unwrap());
    }
    let mut failed = pending().boxed_local();
    if settings.is_broker {
        let (cluster, failure) = Cluster::start(settings, directories, roles.seat.clone(), state.clone());
        (roles.cluster, failed) = (Some(cluster), failure.boxed_local());
    }
    loop {
        if let Some(failure) = runtime::timeout(POLL_INTERVAL, &mut failed).await {
            return failure.map(|error| error.to_string()).unwrap_or_default();
        }
        state.is_in_office.set(roles.seat.as_ref().is_some_and(|seat| seat.quorum().office().is_some()));
        state.orders.take().into_iter().for_each(|order| runtime::spawn(order(roles.clone())).detach());
    }
}
