//! `penstock bench`: a load generator for any Kafka-protocol cluster, which checks what it reads back. It runs on one
//! thread, and its cost is per batch, never per record. `docs/bench.md` is its manual.
//!
//! This file sets a run up and tidies after it. A topic is deleted only by the run that created it.

mod consumer;
mod drain;
mod ledger;
mod load;
mod meter;
mod payload;
mod producer;
mod report;
mod shared;
mod workload;

pub use drain::{Drain, Drained, drain};
pub use ledger::Faults;
pub use report::{Latency, Progress, Report, Stage};
pub use workload::{Acks, Compression, Workload, WorkloadError};

use crate::{
    client::{self, Address, Client, ClientError, NewTopic, Topic},
    runtime,
    types::{Offset, ProducerEpoch, ProducerId},
};
use futures_util::future::{Either, select};
use kafka_protocol::ResponseError;
use shared::Shared;
use std::{
    pin::{Pin, pin},
    rc::Rc,
    time::Duration,
};

/// After a failure the cluster may well be gone, and the user is waiting.
const TIDY_AFTER_FAILURE: Duration = Duration::from_secs(5);

type Listener = Rc<dyn Fn(Progress)>;

#[derive(Clone, Debug)]
pub struct Plan {
    pub bootstrap: Vec<Address>,
    /// `None` makes up a name. A topic that exists is used as it is.
    pub topic: Option<String>,
    pub replication_factor: Option<i16>,
    pub topic_configs: Vec<(String, String)>,
    pub keep_topic: bool,
    pub workload: Workload,
    pub warmup: Duration,
    pub duration: Duration,
    /// The run ends early once it has sent this many.
    pub records_max: Option<u64>,
    /// How long to go on without progress.
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error("{0}\nIs a broker running there? Start one with `penstock serve`, or name one with --bootstrap-server.")]
    Unreachable(ClientError),
    #[error("cannot set up topic {0}: {1}")]
    Topic(String, ClientError),
    #[error("there is no topic {0}")]
    NoSuchTopic(String),
    #[error("topic {0} has no partition {1}")]
    NoSuchPartition(String, usize),
    #[error("cannot get a producer id, which --acks all needs: {0}")]
    ProducerId(ClientError),
    #[error("a producer failed: {0}")]
    Producing(ClientError),
    #[error("a consumer failed: {0}")]
    Consuming(ClientError),
    #[error("a batch is larger than the topic takes: make it smaller, or raise max.message.bytes with --topic-config")]
    BatchTooLarge,
    #[error("the cluster has lost records, or retention deleted them before they were read: {0}")]
    Lost(ClientError),
    #[error("interrupted")]
    Interrupted,
}

/// Runs a load until its time is up or `stop` resolves. Once it has begun, a failure is part of the report.
pub async fn run(
    plan: &Plan,
    progress: impl Fn(Progress) + 'static,
    stop: impl Future<Output = ()>,
) -> Result<Report, BenchError> {
    plan.workload.validate()?;
    let progress: &Listener = &(Rc::new(progress) as _);
    let mut stop = pin!(stop);
    let client = Rc::new(unless(stop.as_mut(), connect(&plan.bootstrap, plan.timeout)).await?);

    let name = plan.topic.clone().unwrap_or_else(|| format!("penstock-bench-{:016x}", runtime::random()));
    // Not to be interrupted, or we would not know whether there is a topic to delete.
    let created = create_topic(&client, plan, &name).await.map_err(|error| BenchError::Topic(name.clone(), error))?;
    let result = match unless(stop.as_mut(), prepare(&client, plan, &name, progress)).await {
        Ok((shared, starts)) => {
            let outcome = unless(stop, load::drive(&shared, plan, &starts, progress)).await;
            Ok(load::report(&shared, outcome.err()))
        }
        Err(error) => Err(error),
    };

    if let Some(topic) = created.filter(|_| !plan.keep_topic) {
        let finished = result.as_ref().is_ok_and(|report| report.error.is_none());
        let limit = if finished { plan.timeout } else { plan.timeout.min(TIDY_AFTER_FAILURE) };
        match runtime::timeout(limit, client.delete_topic(&topic)).await {
            Some(Ok(())) => {}
            Some(Err(error)) => progress(Progress::TopicLeft { topic: name, reason: error.to_string() }),
            None => progress(Progress::TopicLeft { topic: name, reason: format!("no success within {limit:?}") }),
        }
    }
    result
}

async fn connect(bootstrap: &[Address], timeout: Duration) -> Result<Client, BenchError> {
    // A broker that hangs is left in time to try another.
    let options =
        client::Options { client_id: "penstock-bench".into(), request_timeout: timeout / 2, patience: timeout };
    Client::connect(bootstrap, options).await.map_err(BenchError::Unreachable)
}

/// Gives the topic if this run made it.
async fn create_topic(client: &Client, plan: &Plan, name: &str) -> Result<Option<Topic>, ClientError> {
    // Asking first lets someone who may not create topics use one.
    if plan.topic.is_some() && client.has_topic(name).await? {
        return Ok(None);
    }
    let topic = NewTopic {
        name: name.to_owned(),
        partitions: plan.workload.partitions as i32,
        replication_factor: plan.replication_factor,
        configs: plan.topic_configs.clone(),
    };
    // If a name that we made up exists, an attempt of ours created it and its answer was lost.
    let made_up = plan.topic.is_none().then(|| Topic { name: name.to_owned().into(), id: None });
    Ok(client.create_topic(&topic).await?.or(made_up))
}

/// Also gives the offsets at which the run's records will start.
async fn prepare(
    client: &Rc<Client>,
    plan: &Plan,
    name: &str,
    progress: &Listener,
) -> Result<(Rc<Shared>, Vec<Offset>), BenchError> {
    let (routes, starts) = client.end_offsets(name).await.map_err(|error| BenchError::Topic(name.to_owned(), error))?;
    let partitions = routes.partitions;
    let workload = Workload {
        partitions,
        consumers: plan.workload.consumers.min(partitions),
        request_batches: plan.workload.request_batches.min(partitions),
        ..plan.workload
    };
    workload.validate()?;
    let mut identities = Vec::new();
    for producer in 0..workload.producers {
        identities.push(match workload.acks {
            Acks::All => client.producer_id().await.map_err(BenchError::ProducerId)?,
            Acks::Leader | Acks::None => (ProducerId(-1), ProducerEpoch(producer as i16)),
        });
    }
    progress(Progress::Started { topic: name.to_owned(), workload, brokers: routes.leaders.len() });
    Ok((Rc::new(Shared::new(client.clone(), routes.topic, plan, workload, identities)), starts))
}

async fn unless<T>(
    stop: Pin<&mut impl Future<Output = ()>>,
    work: impl Future<Output = Result<T, BenchError>>,
) -> Result<T, BenchError> {
    match select(stop, pin!(work)).await {
        Either::Left(_) => Err(BenchError::Interrupted),
        Either::Right((result, _)) => result,
    }
}

impl BenchError {
    fn producing(error: ClientError) -> Self {
        match error.refusal() {
            Some(ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge) => Self::BatchTooLarge,
            Some(ResponseError::OutOfOrderSequenceNumber) => Self::Lost(error),
            _ => Self::Producing(error),
        }
    }

    fn consuming(error: ClientError) -> Self {
        match error.refusal() {
            Some(ResponseError::OffsetOutOfRange) => Self::Lost(error),
            _ => Self::Consuming(error),
        }
    }
}
