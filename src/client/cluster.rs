//! A view of a whole cluster: its brokers, and which of them leads each partition.
//!
//! Requests that any broker can answer share one connection, which moves to the next broker when it fails. The
//! bootstrap addresses are never forgotten, so the client finds a cluster again after all its brokers have moved.

use super::{Address, ClientError, Connection, Options, Retry};
use crate::types::{BrokerId, LeaderEpoch, TopicId};
use kafka_protocol::{
    messages::{ApiKey, MetadataRequest, MetadataResponse, metadata_request::MetadataRequestTopic},
    protocol::{Request, StrBytes},
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

pub struct Client {
    options: Options,
    bootstrap: Vec<Address>,
    brokers: RefCell<BTreeMap<BrokerId, Address>>,
    any: RefCell<Option<Rc<Connection>>>,
    /// Rises with each try, so that a broker that accepts connections but fails requests is not always first.
    turn: Cell<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: StrBytes,
    /// `None` on clusters older than Kafka 2.8.
    pub id: Option<TopicId>,
}

/// Where a topic's partitions are. Every one of them has a leader.
#[derive(Clone, Debug)]
pub struct Routes {
    pub topic: Topic,
    pub partitions: usize,
    pub leaders: Vec<Leader>,
}

#[derive(Clone, Debug)]
pub struct Leader {
    pub address: Address,
    /// In ascending order.
    pub partitions: Vec<Led>,
}

/// A partition under one leader.
#[derive(Clone, Copy, Debug)]
pub struct Led {
    pub index: i32,
    pub epoch: Option<LeaderEpoch>,
}

impl Client {
    /// Tries each bootstrap address once, so that a wrong one is reported at once.
    pub async fn connect(bootstrap: &[Address], options: Options) -> Result<Self, ClientError> {
        assert!(!bootstrap.is_empty(), "a client needs an address to start from");
        let (brokers, any, turn) = Default::default();
        let client = Self { options, bootstrap: bootstrap.to_vec(), brokers, any, turn };
        client.metadata(&[]).await?;
        Ok(client)
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Repeats `attempt` while it fails with retriable errors, up to the client's patience.
    pub async fn retrying<T>(&self, attempt: impl AsyncFn() -> Result<T, ClientError>) -> Result<T, ClientError> {
        let mut retry = Retry::new(self.options.patience);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => retry.failed(error)?.await,
            }
            self.distrust_metadata();
        }
    }

    /// One attempt at whichever broker can be reached.
    pub async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response, ClientError> {
        let known = self.any.borrow().clone();
        if let Some(connection) = known {
            match connection.call(request).await {
                Ok(response) => return Ok(response),
                Err(error) => {
                    self.any.take();
                    // A connection that lay idle may have been closed long ago, which says nothing about the cluster.
                    if !matches!(error, ClientError::Closed(_) | ClientError::Broken(..)) {
                        return Err(error);
                    }
                }
            }
        }
        let connection = Rc::new(self.connect_any().await?);
        let response = connection.call(request).await?;
        self.any.replace(Some(connection));
        Ok(response)
    }

    /// One attempt. Never creates a topic.
    pub async fn metadata(&self, topics: &[&str]) -> Result<MetadataResponse, ClientError> {
        let topic =
            |name: &&str| MetadataRequestTopic::default().with_name(Some(StrBytes::from(name.to_string()).into()));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call_any(&request).await?;
        ClientError::check(ApiKey::Metadata, response.error_code, None)?;
        let brokers = response.brokers.iter().filter_map(|broker| {
            let address = Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? };
            Some((BrokerId(broker.node_id.0), address))
        });
        self.brokers.replace(brokers.collect());
        Ok(response)
    }

    /// One attempt, with fresh metadata.
    pub async fn routes(&self, name: &str) -> Result<Routes, ClientError> {
        let response = self.metadata(&[name]).await?;
        let topic = response.topics.first().ok_or(ClientError::Incomplete(ApiKey::Metadata))?;
        ClientError::check(ApiKey::Metadata, topic.error_code, None)?;
        let mut partitions: Vec<_> = topic.partitions.iter().collect();
        partitions.sort_by_key(|partition| partition.partition_index);
        if partitions.is_empty() || (0..).zip(&partitions).any(|(index, found)| found.partition_index != index) {
            return Err(ClientError::Incomplete(ApiKey::Metadata));
        }
        let mut leaders = BTreeMap::new();
        for (partition, found) in (0..).zip(&partitions) {
            let id = BrokerId(found.leader_id.0);
            let address =
                self.address(id).ok_or_else(|| ClientError::NoLeader { topic: name.to_owned(), partition })?;
            let led = Led { index: partition, epoch: LeaderEpoch::from_wire(found.leader_epoch) };
            leaders.entry(id).or_insert(Leader { address, partitions: Vec::new() }).partitions.push(led);
        }
        let id = (!topic.topic_id.is_nil()).then(|| topic.topic_id.into());
        let topic = Topic { name: name.to_owned().into(), id };
        Ok(Routes { topic, partitions: partitions.len(), leaders: leaders.into_values().collect() })
    }

    /// Puts the next question to another broker. One that is cut off from its controller goes on naming old leaders.
    pub fn distrust_metadata(&self) {
        self.any.take();
    }

    /// A connection of the caller's own.
    pub async fn connect_to(&self, address: &Address) -> Result<Connection, ClientError> {
        Connection::connect(address.clone(), &self.options).await
    }

    pub(super) fn address(&self, broker: BrokerId) -> Option<Address> {
        self.brokers.borrow().get(&broker).cloned()
    }

    pub(super) async fn connect_any(&self) -> Result<Connection, ClientError> {
        let mut addresses = self.bootstrap.clone();
        addresses.extend(self.brokers.borrow().values().filter(|known| !self.bootstrap.contains(known)).cloned());
        let first = self.turn.replace(self.turn.get() + 1) % addresses.len();
        addresses.rotate_left(first);
        let mut failure = None;
        for address in &addresses {
            match self.connect_to(address).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("there is a bootstrap address"))
    }
}
