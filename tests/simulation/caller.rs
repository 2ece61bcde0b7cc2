//! How one client reaches the brokers: its connections, and what it believes about leaders.

use crate::{
    dice::{self, one_in, pick},
    run::{Run, succeeded},
};
use kafka_protocol::{messages::MetadataRequest, protocol::Request};
use penstock::{
    client::Connection,
    runtime,
    types::{BrokerId, PartitionKey},
};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

pub const RETRY_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(640);

pub struct Caller {
    pub run: Rc<Run>,
    /// Where its requests go.
    pub broker: BrokerId,
    /// How many requests it has sent.
    pub sent: u64,
    connections: BTreeMap<BrokerId, Connection>,
    routes: BTreeMap<PartitionKey, Route>,
    are_routes_stale: bool,
    pause: Duration,
}

#[derive(Clone)]
pub struct Route {
    pub leader: BrokerId,
    /// -1 asks for no check.
    pub epoch: i32,
    pub replicas: Vec<BrokerId>,
}

impl Caller {
    pub fn new(run: &Rc<Run>) -> Self {
        let (sent, connections, routes, are_routes_stale) = Default::default();
        let (run, broker) = (run.clone(), pick(&run.broker_ids()));
        Self { run, broker, sent, connections, routes, are_routes_stale, pause: RETRY_PAUSE }
    }

    /// Takes the connection to `self.broker`, which is lost unless it is given back with `keep`.
    pub async fn connection(&mut self) -> Option<Connection> {
        match self.connections.remove(&self.broker) {
            Some(connection) => Some(connection),
            None if self.run.is_cluster() => self.run.try_connect(self.broker).await,
            None => Some(self.run.connect().await),
        }
    }

    pub fn keep(&mut self, connection: Connection) {
        self.connections.insert(self.broker, connection);
    }

    /// `None` if the outcome is unknown. A lone broker has by then carried the request out, or never will. In a
    /// cluster it may still take effect at any time.
    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        let connection = self.connection().await?;
        connection.version::<R>().unwrap_or_else(|error| panic!("protocol: {error}"));
        let starts = self.run.starts();
        self.sent += 1;
        match async { connection.send_version(request, version)?.await }.await {
            Ok(response) => {
                self.keep(connection);
                return Some(response);
            }
            Err(error) => assert!(error.is_retriable(), "protocol: {error}"),
        }
        if !self.run.is_cluster() {
            self.run.settle(starts).await;
        }
        None
    }

    /// Asks one broker after another until `accept` makes something of the answer.
    pub async fn insist<R: Request, T>(
        &mut self,
        request: &R,
        version: i16,
        mut accept: impl FnMut(R::Response) -> Option<T>,
    ) -> T {
        loop {
            if let Some(accepted) = self.call(request, version).await.and_then(&mut accept) {
                self.progressed();
                return accepted;
            }
            self.back_off().await;
        }
    }

    /// After a failure: waits, longer each time, and turns to any broker for new routes.
    pub async fn back_off(&mut self) {
        if self.run.is_cluster() {
            dice::pause(self.pause).await;
            runtime::sleep(self.pause / 2).await;
            self.pause = RETRY_PAUSE_MAX.min(self.pause * 2);
        } else {
            runtime::sleep(RETRY_PAUSE / 2).await;
        }
        (self.broker, self.are_routes_stale) = (pick(&self.run.broker_ids()), true);
    }

    pub fn progressed(&mut self) {
        self.pause = RETRY_PAUSE;
    }

    /// Turns to the broker that it takes for the partition's leader, if it can find one.
    pub async fn turn_to_leader(&mut self, key: PartitionKey) -> Option<Route> {
        if self.run.is_cluster() && (self.are_routes_stale || !self.routes.contains_key(&key) || one_in(50)) {
            self.refresh_routes().await;
        }
        self.route(key).inspect(|route| self.broker = route.leader)
    }

    pub fn route(&self, key: PartitionKey) -> Option<Route> {
        if !self.run.is_cluster() {
            return Some(Route { leader: self.broker, epoch: -1, replicas: vec![self.broker] });
        }
        self.routes.get(&key).filter(|route| route.leader.0 >= 0).cloned()
    }

    /// Takes in the leader that came with an error (KIP-951). True if that was news.
    pub fn hinted(&mut self, key: PartitionKey, leader: i32, epoch: i32) -> bool {
        let Some(route) = self.routes.get_mut(&key).filter(|route| leader >= 0 && epoch > route.epoch) else {
            return false;
        };
        self.run.check_leader(key, BrokerId(leader), epoch);
        (route.leader, route.epoch) = (BrokerId(leader), epoch);
        self.run.count("leader hints followed", 1);
        true
    }

    /// As real clients do, it ignores what is older than what it knows.
    async fn refresh_routes(&mut self) {
        let Some(answer) = self.call(&MetadataRequest::default().with_topics(None), 12).await else { return };
        self.are_routes_stale = false;
        for topic in answer.topics.iter().filter(|topic| succeeded("Metadata", topic.error_code)) {
            for partition in &topic.partitions {
                let key = PartitionKey { topic: topic.topic_id.into(), index: partition.partition_index };
                let (leader, epoch) = (BrokerId(partition.leader_id.0), partition.leader_epoch);
                if leader.0 >= 0 {
                    self.run.check_leader(key, leader, epoch);
                }
                if self.routes.get(&key).is_none_or(|known| known.epoch <= epoch) {
                    let replicas = partition.replica_nodes.iter().map(|id| BrokerId(id.0)).collect();
                    self.routes.insert(key, Route { leader, epoch, replicas });
                }
            }
        }
    }
}
