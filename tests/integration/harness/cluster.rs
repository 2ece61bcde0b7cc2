//! Several `penstock serve` processes that form a cluster. Node ids count from 1, and node `n` is in `rack-n`.

use super::{Broker, Client, Router, State, outcome, text, topic_name, wait_for, wait_until};
use kafka_protocol::{
    ResponseError,
    messages::{
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig},
        *,
    },
};
use rustix::process::{Signal, kill_process};
use std::net::{Ipv4Addr, SocketAddr};
use uuid::Uuid;

const CLIENT_PORT: u16 = 19092;
const CONTROLLER_PORT: u16 = 19093;
const DEFAULTS: &[&str] = &[
    "memory.bytes=134217728",
    "controller.listener.names=CONTROLLER",
    "auto.create.topics.enable=false",
    "auto.leader.rebalance.enable=false",
];

pub struct Cluster {
    /// Each cluster has loopback addresses of its own, so that nodes keep their ports and no other test takes them.
    network: [u8; 2],
    nodes: Vec<Broker>,
    brokers: Vec<i32>,
}

impl Cluster {
    /// Three nodes with both roles.
    #[track_caller]
    pub fn start(settings: &[&str]) -> Self {
        Self::prepare(&["broker,controller"; 3], settings).launched()
    }

    /// Brokers 1 to 3, and node 4 as the only controller, so that any number of brokers may fail.
    #[track_caller]
    pub fn start_apart(settings: &[&str]) -> Self {
        Self::prepare(&["broker", "broker", "broker", "controller"], settings).launched()
    }

    /// A node for each entry of `roles`. None runs yet.
    pub fn prepare(roles: &[&str], settings: &[&str]) -> Self {
        let having = |role| Vec::from_iter((1..).zip(roles).filter(|(_, it)| it.contains(role)).map(|(id, _)| id));
        let network = [fastrand::u8(1..255), fastrand::u8(..)];
        let mut cluster = Self { network, nodes: Vec::new(), brokers: having("broker") };
        let voters = having("controller").into_iter().map(|id| format!("{id}@{}", cluster.controller_address(id)));
        let voters = Vec::from_iter(voters).join(",");
        for (id, roles) in (1..).zip(roles) {
            let listener = |role| match role {
                "broker" => format!("PLAINTEXT://{}", cluster.address(id)),
                _ => format!("CONTROLLER://{}", cluster.controller_address(id)),
            };
            let own = [
                format!("node.id={id}"),
                format!("broker.rack=rack-{id}"),
                format!("process.roles={roles}"),
                format!("controller.quorum.voters={voters}"),
                format!("listeners={}", Vec::from_iter(roles.split(',').map(listener)).join(",")),
            ];
            let all = [DEFAULTS, &own.each_ref().map(String::as_str), settings].concat();
            cluster.nodes.push(Broker::prepare(&all));
        }
        cluster
    }

    #[track_caller]
    pub fn launched(mut self) -> Self {
        self.launch(&Vec::from_iter(1..=self.nodes.len() as i32));
        self
    }

    /// Starts these nodes, and waits until all brokers that run know of one another.
    #[track_caller]
    pub fn launch(&mut self, ids: &[i32]) {
        for &id in ids {
            let address = self.address(id);
            self.node(id).launch_at(address);
        }
        let running = self.running();
        let knows_all = |&id: &i32| {
            let request = MetadataRequest::default().with_topics(Some(Vec::new()));
            let reply = Client::try_connect(self.address(id)).and_then(|mut client| client.try_call(12, &request));
            reply.is_ok_and(|reply| running.iter().all(|id| reply.brokers.iter().any(|it| it.node_id == *id)))
        };
        wait_until("the brokers to register", || running.iter().all(knows_all));
    }

    /// Kills a node and starts it again with nothing on its disk.
    #[track_caller]
    pub fn wipe(&mut self, id: i32) {
        self.node(id).kill();
        std::fs::remove_dir_all(self.node(id).data_dir()).unwrap();
        self.launch(&[id]);
    }

    #[track_caller]
    pub fn signal(&mut self, ids: &[i32], signal: Signal) {
        ids.iter().for_each(|&id| kill_process(self.node(id).pid().expect("the node is running"), signal).unwrap());
    }

    pub fn node(&mut self, id: i32) -> &mut Broker {
        &mut self.nodes[id as usize - 1]
    }

    pub fn address(&self, id: i32) -> SocketAddr {
        (Ipv4Addr::new(127, self.network[0], self.network[1], id as u8), CLIENT_PORT).into()
    }

    pub fn controller_address(&self, id: i32) -> SocketAddr {
        SocketAddr::new(self.address(id).ip(), CONTROLLER_PORT)
    }

    /// Where a node serves HTTP by default.
    pub fn admin_address(&self, id: i32) -> SocketAddr {
        let first = if self.brokers.contains(&id) { self.address(id) } else { self.controller_address(id) };
        SocketAddr::new(first.ip(), first.port() + 808)
    }

    /// A new connection to one broker.
    #[track_caller]
    pub fn client(&self, id: i32) -> Client {
        Client::connect(self.address(id))
    }

    /// A new connection to some broker that runs.
    #[track_caller]
    pub fn any(&self) -> Client {
        self.client(*fastrand::choice(&self.running()).expect("a broker runs"))
    }

    pub fn router(&self) -> Router {
        Router::new(self.brokers.iter().map(|&id| (id, self.address(id))).collect())
    }

    /// Creates a topic with a partition for each list of replicas, and waits until all are in sync.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: &[&[i32]], config: &[(&str, &str)]) {
        let assignments = (0..).zip(partitions).map(|(index, replicas)| {
            let assignment = CreatableReplicaAssignment::default().with_partition_index(index);
            assignment.with_broker_ids(replicas.iter().map(|&id| id.into()).collect())
        });
        let config = config
            .iter()
            .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(config.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        wait_until("the topic's creation", || {
            let reply = self.any().call(7, &request).topics.remove(0);
            match outcome(reply.error_code) {
                Ok(()) | Err(ResponseError::TopicAlreadyExists) => true,
                Err(error) if error.is_retriable() => false,
                Err(error) => panic!("{error}: {:?}", reply.error_message),
            }
        });
        (0..partitions.len() as i32).for_each(|index| drop(self.await_in_sync(name, index)));
    }

    /// Waits until all brokers that run report the same state of a partition, and `holds` is true of it.
    #[track_caller]
    pub fn await_state(&self, topic: &str, index: i32, holds: impl Fn(&State) -> bool) -> State {
        let (router, mut last) = (self.router(), Vec::new());
        wait_for("a partition's state", || {
            let states = Vec::from_iter(self.running().into_iter().map(|id| router.state_at(id, topic, index)));
            if states != last {
                println!("{topic}-{index}: {states:?}");
                last.clone_from(&states);
            }
            states[0].clone().filter(|first| holds(first) && states.iter().all(|state| *state == states[0]))
        })
    }

    #[track_caller]
    pub fn await_in_sync(&self, topic: &str, index: i32) -> State {
        self.await_state(topic, index, |state| state.leader >= 0 && state.in_sync.len() == state.replicas.len())
    }

    /// The id of the active controller, and each voter's id and directory.
    #[track_caller]
    pub fn quorum(&self) -> (i32, Vec<(i32, Uuid)>) {
        let topic = describe_quorum_request::TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
        let request =
            DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![Default::default()])]);
        wait_for("an active controller", || {
            let reply = self.any().call(2, &request);
            let state = reply.topics.first()?.partitions.first().filter(|state| state.error_code == 0)?;
            Some((
                *state.leader_id,
                state.current_voters.iter().map(|voter| (*voter.replica_id, voter.replica_directory_id)).collect(),
            ))
        })
    }

    fn running(&self) -> Vec<i32> {
        self.brokers.iter().copied().filter(|&id| self.nodes[id as usize - 1].pid().is_some()).collect()
    }
}
