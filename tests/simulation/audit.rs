//! Asks the brokers for everything that they should have, and lets the history judge.

use crate::{
    admin::{MESSAGE_BYTES_KEY, TOPIC_RESOURCE},
    caller::Caller,
    commits, consumer,
    history::LOSS,
    run::{Run, succeeded},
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
        caller.back_off().await;
    }
}

/// The id and partition count of each topic but the broker's own.
type Topics = BTreeMap<TopicName, (TopicId, usize)>;

pub async fn topics(caller: &mut Caller) -> Topics {
    let answer = caller.insist(&MetadataRequest::default().with_topics(None), 12, Some).await;
    let topics = answer.topics.into_iter().filter(|topic| !topic.is_internal);
    topics.map(|topic| (topic.name.unwrap(), (topic.topic_id.into(), topic.partitions.len()))).collect()
}

/// In a cluster a broker may be behind, so there it is the committed metadata that must be right.
pub async fn check_metadata(caller: &mut Caller) {
    let outcome = if caller.run.is_cluster() { compare_image(&caller.run) } else { compare_metadata(caller).await };
    outcome.unwrap_or_else(|difference| panic!("metadata: {difference}"));
}

/// Compares what a broker says with what was acknowledged.
pub async fn compare_metadata(caller: &mut Caller) -> Result<(), String> {
    let found = topics(caller).await;
    compare_topics(&caller.run, found.clone())?;
    for (name, (id, _)) in found {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.0)
            .with_configuration_keys(Some(vec![MESSAGE_BYTES_KEY.into()]));
        let answer = caller.insist(&DescribeConfigsRequest::default().with_resources(vec![resource]), 4, Some).await;
        compare_config(&caller.run, id, answer.results[0].configs.first().and_then(|config| config.value.as_deref()))?;
    }
    Ok(())
}

fn compare_image(run: &Run) -> Result<(), String> {
    let image = run.truth.borrow().image.clone().ok_or("nothing is committed")?;
    let topics = || image.topics().filter(|topic| !topic.is_internal());
    let name = |name: &str| TopicName(name.to_owned().into());
    compare_topics(run, topics().map(|topic| (name(&topic.name), (topic.id, topic.partitions.len()))).collect())?;
    topics()
        .try_for_each(|topic| compare_config(run, topic.id, topic.config.get(MESSAGE_BYTES_KEY).map(|value| &**value)))
}

fn compare_topics(run: &Run, mut found: Topics) -> Result<(), String> {
    let history = run.history.borrow();
    found.retain(|name, (id, _)| history.topics.contains_key(id) || !history.retired_names.contains(name));
    let expected: Topics =
        history.live_topics().map(|(id, topic)| (topic.name.clone(), (id, topic.partitions.len()))).collect();
    if found == expected {
        Ok(())
    } else {
        Err(format!("the topics are {found:?}, but {expected:?} were acknowledged"))
    }
}

fn compare_config(run: &Run, id: TopicId, value: Option<&str>) -> Result<(), String> {
    let is_right = run.history.borrow().topics.get(&id).is_none_or(|topic| topic.may_have_value(value));
    if is_right { Ok(()) } else { Err(format!("a config of {id} has changed, to {value:?}")) }
}

/// Returns the log start and the high watermark.
pub async fn check_marks(caller: &mut Caller, key: PartitionKey) -> Result<(i64, i64), Unavailable> {
    caller.turn_to_leader(key).await.ok_or(Unavailable)?;
    let asked = caller.run.as_of(key, caller.broker, -1);
    let (start, end) = (list_offset(caller, key, EARLIEST).await?, list_offset(caller, key, LATEST).await?);
    let mut history = caller.run.history.borrow_mut();
    if asked.is_none() && history.has_namesakes(key.topic) {
        return Err(Unavailable);
    }
    history.partition(key).told_high_watermark(end, asked);
    history.partition(key).told_log_start(start, asked, caller.run.clock_peak_ms());
    assert!(start <= end || history.forfeited.contains(&key), "marks: {key} starts at {start} and ends at {end}");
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
        let epoch = caller.route(key).ok_or(Unavailable)?.epoch;
        let (asked, from) = (caller.run.as_of(key, caller.broker, epoch), position);
        let wait_ms = runtime::millis(caller.run.request_timeout * 2 / 5) as i32;
        let request =
            consumer::request([(key, epoch, from)].into_iter(), 1 << 20).with_max_wait_ms(wait_ms).with_min_bytes(1);
        let answer = caller.call(&request, consumer::VERSION_MIN).await.ok_or(Unavailable)?;
        if !consumer::take_in(&caller.run, key, &mut position, &answer.responses[0].partitions[0], asked) {
            return Err(Unavailable);
        }
        assert!(position > from, "{LOSS}: {key} ends at {end}, but has nothing at {from}");
    }
    Ok(())
}
