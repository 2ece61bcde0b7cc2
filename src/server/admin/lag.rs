//! How far the groups that this broker coordinates are behind. The shards give their part in short slices.

use crate::{
    client::{self, ClientError, Connection},
    coordinator::Coordinator,
    group::Position,
    mailbox::Mailbox,
    metadata::Image,
    metrics, runtime,
    shard::View,
    types::{BrokerId, Offset, PartitionKey},
};
use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::{
    messages::{
        ListOffsetsRequest,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
    protocol::StrBytes,
};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, cmp::Reverse, collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

const SERIES_MAX: usize = 5000;
/// Their connections are among the descriptors that `host` sets aside for this thread.
const LEADERS_AT_ONCE: usize = 4;
/// A leader answers a request in one go.
const PARTITIONS_PER_REQUEST: usize = 256;
const LEADER_PATIENCE: Duration = Duration::from_secs(2);
const LATEST: i64 = -1;

#[derive(Default)]
pub(super) struct Lag {
    /// By group and topic, the largest first.
    pub series: Vec<((String, Arc<str>), Behind)>,
    /// Committed offsets that are in no series.
    pub omitted: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Behind {
    pub records: u64,
    partitions: u64,
}

type Ends = FxHashMap<PartitionKey, Offset>;

pub(super) async fn measure(mailbox: &Mailbox, view: &View, broker: BrokerId) -> Lag {
    let ask = |to| mailbox.call(to, async |coordinator: Rc<Coordinator>| coordinator.positions().await);
    let slices = Vec::from_iter(join_all(mailbox.shards().map(ask)).await.into_iter().flatten());
    let runs = || {
        let runs = slices.iter().flat_map(|slice| slice.chunk_by(|a, b| a.group == b.group && a.topic == b.topic));
        runs.filter_map(|run| Some((view.image.topic_named(&run[0].topic)?.id, run)))
    };
    let mut keys = Vec::new();
    for (topic, run) in runs() {
        keys.extend(run.iter().map(|position| PartitionKey { topic, index: position.partition }));
        runtime::pace().await;
    }
    keys.sort_unstable();
    keys.dedup();
    let ends = find_ends(mailbox, view, broker, keys).await;

    let mut sums = BTreeMap::<_, Behind>::new();
    for (topic, run) in runs() {
        let behind = |position: &Position| {
            let end = ends.get(&PartitionKey { topic, index: position.partition })?;
            Some(end.0.saturating_sub(position.offset.0).max(0) as u64)
        };
        let sum = sums.entry((metrics::label(run[0].group.as_bytes()), run[0].topic.clone())).or_default();
        for records in run.iter().filter_map(behind) {
            *sum = Behind { records: sum.records.saturating_add(records), partitions: sum.partitions + 1 };
        }
        runtime::pace().await;
    }
    let mut series = Vec::from_iter(sums.into_iter().filter(|(_, sum)| sum.partitions > 0));
    series.sort_by_key(|(_, sum)| Reverse(sum.records));
    series.truncate(SERIES_MAX);
    let counted: u64 = series.iter().map(|(_, sum)| sum.partitions).sum();
    Lag { series, omitted: slices.iter().map(|slice| slice.len() as u64).sum::<u64>() - counted }
}

/// The high watermarks: from this broker's replicas that are in sync, and else from the leaders. `keys` is sorted.
async fn find_ends(mailbox: &Mailbox, view: &View, broker: BrokerId, keys: Vec<PartitionKey>) -> Ends {
    let ends = Ends::from_iter(view.high_watermarks(mailbox, keys.iter().copied()).await);
    let mut elsewhere = BTreeMap::<BrokerId, Vec<PartitionKey>>::new();
    for key in keys.into_iter().filter(|key| !ends.contains_key(key)) {
        if let Some(leader) = view.image.partition(key).and_then(|it| it.leader).filter(|leader| *leader != broker) {
            elsewhere.entry(leader).or_default().push(key);
        }
        runtime::pace().await;
    }
    let ends = RefCell::new(ends);
    let ask = async |(leader, keys): (BrokerId, Vec<PartitionKey>)| {
        if let Err(error) = ask_leader(&view.image, leader, &keys, &ends).await {
            tracing::debug!("The consumer lag leaves out partitions that broker {leader} leads: {error}");
        }
    };
    stream::iter(elsewhere).for_each_concurrent(LEADERS_AT_ONCE, ask).await;
    ends.into_inner()
}

async fn ask_leader(
    image: &Image,
    leader: BrokerId,
    keys: &[PartitionKey],
    ends: &RefCell<Ends>,
) -> Result<(), ClientError> {
    let Some(endpoint) = image.brokers.get(&leader).map(|broker| broker.peer_endpoint()) else { return Ok(()) };
    let options = client::Options {
        client_id: "penstock-lag".into(),
        request_timeout: LEADER_PATIENCE,
        patience: Duration::ZERO,
    };
    let address = client::Address { host: endpoint.host.clone(), port: endpoint.port };
    let connection = Connection::connect(address, &options).await?;
    for some in keys.chunks(PARTITIONS_PER_REQUEST) {
        for topic in connection.call(&request_for(image, some)).await?.topics {
            let Some(id) = image.topic_named(&topic.name).map(|topic| topic.id) else { continue };
            let found = topic.partitions.iter().filter(|partition| partition.error_code == 0);
            let found = found.map(|it| (PartitionKey { topic: id, index: it.partition_index }, Offset(it.offset)));
            ends.borrow_mut().extend(found);
        }
    }
    Ok(())
}

fn request_for(image: &Image, keys: &[PartitionKey]) -> ListOffsetsRequest {
    let partition =
        |key: &PartitionKey| ListOffsetsPartition::default().with_partition_index(key.index).with_timestamp(LATEST);
    let topics = keys.chunk_by(|a, b| a.topic == b.topic).filter_map(|keys| {
        let name = StrBytes::from_string(image.topic(&keys[0].topic)?.name.to_string());
        Some(ListOffsetsTopic::default().with_name(name.into()).with_partitions(keys.iter().map(partition).collect()))
    });
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect())
}
