//! Asks the broker for everything that it should have, and lets the history judge.

use crate::{
    admin::{MESSAGE_BYTES_KEY, TOPIC_RESOURCE},
    commits, consumer,
    history::LOSS,
    run::{Caller, succeeded},
};
use kafka_protocol::messages::{
    DescribeConfigsRequest, ListOffsetsRequest, MetadataRequest, TopicName,
    describe_configs_request::DescribeConfigsResource,
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};
use penstock::{
    runtime,
    types::{PartitionKey, TopicId},
};
use std::{collections::BTreeMap, time::Duration};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

/// The broker answered with an error, or not at all.
pub struct Unavailable;

/// Checks all that can be read, and returns whether that was everything.
pub async fn check_everything(caller: &mut Caller) -> bool {
    check_metadata(caller).await;
    let keys = caller.run.history.borrow().live_partitions();
    let mut all = commits::check_all(caller).await;
    for key in keys {
        all &= read_whole(caller, key).await.is_ok();
    }
    all
}

pub async fn insist_on_everything(caller: &mut Caller) {
    while !check_everything(caller).await {
        runtime::sleep(Duration::from_millis(500)).await;
    }
}

/// The id and partition count of each topic but the broker's own.
pub async fn topics(caller: &mut Caller) -> BTreeMap<TopicName, (TopicId, usize)> {
    let answer = caller.insist(&MetadataRequest::default().with_topics(None), 12, Some).await;
    let topics = answer.topics.into_iter().filter(|topic| !topic.is_internal);
    topics.map(|topic| (topic.name.unwrap(), (topic.topic_id.into(), topic.partitions.len()))).collect()
}

pub async fn check_metadata(caller: &mut Caller) {
    let (mut expected, mut configs) = (BTreeMap::new(), Vec::new());
    for (id, topic) in caller.run.history.borrow().live_topics() {
        expected.insert(topic.name.clone(), (id, topic.partitions.len()));
        configs.push((topic.name.0.clone(), topic.message_bytes_max.to_string()));
    }
    assert_eq!(topics(caller).await, expected, "metadata: the topics are not those that were acknowledged");
    for (name, value) in configs {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name)
            .with_configuration_keys(Some(vec![MESSAGE_BYTES_KEY.into()]));
        let answer = caller.insist(&DescribeConfigsRequest::default().with_resources(vec![resource]), 4, Some).await;
        assert_eq!(answer.results[0].configs[0].value.as_deref(), Some(&*value), "metadata: a config has changed");
    }
}

/// Returns the log start and the high watermark.
pub async fn check_marks(caller: &mut Caller, key: PartitionKey) -> Result<(i64, i64), Unavailable> {
    let asked = runtime::now();
    let (start, end) = (list_offset(caller, key, EARLIEST).await?, list_offset(caller, key, LATEST).await?);
    let mut history = caller.run.history.borrow_mut();
    history.partition(key).told_high_watermark(end, asked);
    history.partition(key).told_log_start(start, asked, caller.run.clock_peak_ms());
    assert!(start <= end, "marks: {key} starts at {start} and ends at {end}");
    Ok((start, end))
}

async fn list_offset(caller: &mut Caller, key: PartitionKey, timestamp: i64) -> Result<i64, Unavailable> {
    let partition = ListOffsetsPartition::default().with_partition_index(key.index).with_timestamp(timestamp);
    let name = caller.run.history.borrow().topics[&key.topic].name.clone();
    let topic = ListOffsetsTopic::default().with_name(name).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let answer = caller.call(&request, 7).await.ok_or(Unavailable)?;
    let answer = &answer.topics[0].partitions[0];
    succeeded("ListOffsets", answer.error_code).then_some(answer.offset).ok_or(Unavailable)
}

async fn read_whole(caller: &mut Caller, key: PartitionKey) -> Result<(), Unavailable> {
    let (mut position, end) = check_marks(caller, key).await?;
    while position < end {
        let (asked, from) = (runtime::now(), position);
        let request = consumer::request([(key, from)].into_iter(), 1 << 20).with_max_wait_ms(2000).with_min_bytes(1);
        let answer = caller.call(&request, consumer::VERSION_MIN).await.ok_or(Unavailable)?;
        if !consumer::take_in(&caller.run, key, &mut position, &answer.responses[0].partitions[0], asked) {
            return Err(Unavailable);
        }
        assert!(position > from, "{LOSS}: {key} ends at {end}, but has nothing at {from}");
    }
    Ok(())
}
