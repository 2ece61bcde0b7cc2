//! The one client that changes topics. It sees each change through, so it always knows what the metadata must be.
//! In a cluster a request that was repeated may still arrive after later ones, and the history allows for that.

use crate::{
    audit,
    caller::Caller,
    cluster::moves,
    dice::{self, one_in, pick, within},
    history::{Retention, Topic},
    run::{Run, succeeded},
};
use kafka_protocol::{
    ResponseError,
    messages::{
        CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
        IncrementalAlterConfigsRequest, TopicName,
        create_partitions_request::CreatePartitionsTopic,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        delete_topics_request::DeleteTopicState,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
};
use penstock::types::{PartitionKey, TopicId};
use std::rc::Rc;

pub const TOPIC_RESOURCE: i8 = 2;
pub const MESSAGE_BYTES_KEY: &str = "max.message.bytes";
const LASTING: &str = "lasting";
pub const TIMEOUT_MS: i32 = 3000;

pub async fn administer(run: Rc<Run>) {
    let caller = &mut Caller::new(&run);
    create(caller, TopicName(LASTING.into())).await;
    let pace = run.think_time * pick(&[4, 16]);
    while run.goes_on().await {
        let mut name = TopicName(pick(&[LASTING, "second", "third"]).into());
        while run.history.borrow().retired_names.contains(&name) {
            name = TopicName(format!("{}-again", *name).into());
        }
        let found = run.history.borrow().live_topics().find(|(_, topic)| topic.name == name).map(|(id, _)| id);
        match (found, within(0..=if run.is_cluster() { 20 } else { 11 })) {
            (None, _) => create(caller, name).await,
            (Some(id), 0 | 1) if *name != *LASTING => delete(caller, id).await,
            (Some(id), 2) => grow(caller, id).await,
            (Some(id), 3) => configure(caller, id).await,
            (Some(id), 4..=8) if run.history.borrow().topics[&id].retention.deletes => delete_records(caller, id).await,
            (Some(_), 9) => audit::check_metadata(caller).await,
            (Some(id), 12..=14) if !run.has_rot => moves::reassign(caller, name, any_partition(&run, id).index).await,
            (Some(_), 15) => moves::elect_preferred_leaders(caller).await,
            (Some(id), 18..) => moves::move_to_any_dir(caller, name, any_partition(&run, id)).await,
            (Some(id), _) => {
                if audit::check_marks(caller, any_partition(&run, id)).await.is_err() {
                    caller.back_off().await;
                }
            }
        }
        dice::pause(pace).await;
    }
}

fn any_partition(run: &Run, topic: TopicId) -> PartitionKey {
    let count = run.history.borrow().topics[&topic].partitions.len() as i64;
    PartitionKey { topic, index: within(0..=count - 1) as i32 }
}

/// Whether a request may still be on its way, if all since the count was `sent` went into one that succeeded.
fn has_strays(caller: &Caller, sent: u64) -> bool {
    caller.run.is_cluster() && caller.sent > sent + 1
}

/// `already` is what a repeat is told if the first try got through.
fn is_done(run: &Run, what: &str, code: i16, already: ResponseError) -> Option<()> {
    let lacks_brokers = run.is_cluster() && code == ResponseError::InvalidReplicationFactor.code();
    (code == already.code() || !lacks_brokers && succeeded(what, code)).then_some(())
}

fn change<T>(run: &Run, id: TopicId, change: impl FnOnce(&mut Topic) -> T) -> T {
    change(run.history.borrow_mut().topics.get_mut(&id).expect("a known topic"))
}

fn name_of(caller: &Caller, id: TopicId) -> TopicName {
    caller.run.history.borrow().topics[&id].name.clone()
}

async fn create(caller: &mut Caller, name: TopicName) {
    let (run, sent) = (caller.run.clone(), caller.sent);
    let policy = pick(&["delete", "delete", "delete", "delete", "compact", "compact,delete"]);
    let deletes = policy.contains("delete");
    let retention = Retention {
        deletes,
        ms: (deletes && one_in(4)).then(|| pick(&[150, 500, 2000])),
        bytes: (deletes && one_in(4)).then(|| pick(&[1000, 50_000, 200_000])),
        compaction_lag_ms: policy.contains("compact").then(|| pick(&[0, 0, 100, 1000])),
    };
    let (lasting, partitions, message_bytes_max) = (*name == *LASTING, within(1..=4), 1 << 20);
    let mut configs = vec![
        ("retention.ms", retention.ms.unwrap_or(-1).to_string()),
        ("retention.bytes", retention.bytes.unwrap_or(-1).to_string()),
        (MESSAGE_BYTES_KEY, message_bytes_max.to_string()),
    ];
    if let Some(lag_ms) = retention.compaction_lag_ms {
        configs.extend([
            ("cleanup.policy", policy.into()),
            ("min.compaction.lag.ms", lag_ms.to_string()),
            ("max.compaction.lag.ms", pick(&[lag_ms + 100, lag_ms + 1000, i64::MAX]).to_string()),
            ("delete.retention.ms", pick(&[0, 100, 1000]).to_string()),
            ("min.cleanable.dirty.ratio", pick(&["0", "0.1", "0.5"]).into()),
        ]);
    }
    let (mut replicas, is_buffered) = (-1, run.is_cluster() && one_in(6));
    if run.is_cluster() && (run.is_redundant || !one_in(4)) {
        replicas = moves::any_replica_count(&run) as i16;
        configs.push(("min.insync.replicas", pick(&[if run.is_redundant { 2 } else { 1 }, 2, 2, 2, 3]).to_string()));
    }
    // Several jumps of a broker's clock can add up to more than the hour that a record may be ahead.
    configs.extend(run.is_cluster().then(|| ("message.timestamp.after.max.ms", i64::MAX.to_string())));
    configs.extend(is_buffered.then(|| ("durability", "buffered".into())));
    if run.is_cluster() && one_in(10) {
        configs.push(("unclean.leader.election.enable", "true".into()));
    }
    if run.is_cluster() && one_in(5) {
        configs.push((
            pick(&["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"]),
            "*".into(),
        ));
    }
    let configs = configs
        .into_iter()
        .map(|(key, value)| CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into())));
    let topic = CreatableTopic::default()
        .with_name(name.clone())
        .with_num_partitions(partitions as i32)
        .with_replication_factor(replicas)
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let already = ResponseError::TopicAlreadyExists;
    caller.insist(&request, 7, |answer| is_done(&run, "CreateTopics", answer.topics[0].error_code, already)).await;
    let has_strays = has_strays(caller, sent);

    let id = if run.is_cluster() {
        run.truth.borrow().image.as_ref().and_then(|image| image.topic_named(&name)).map(|topic| topic.id)
    } else {
        audit::topics(caller).await.remove(&name).map(|(id, _)| id)
    };
    let (id, mut history) = (id.expect("metadata: a created topic is missing"), run.history.borrow_mut());
    let topic = Topic {
        name,
        retention,
        lasting,
        doomed: false,
        message_bytes_max,
        stray_values: Vec::new(),
        has_strays,
        is_buffered,
        partitions: Vec::new(),
    };
    assert!(history.topics.insert(id, topic).is_none(), "metadata: the deleted topic {id} is back");
    history.grow(id, partitions as usize);
    caller.run.count("topics created", 1);
}

async fn delete(caller: &mut Caller, id: TopicId) {
    let run = caller.run.clone();
    if change(&run, id, |topic| {
        topic.doomed = true;
        topic.has_strays
    }) {
        let name = name_of(caller, id);
        run.history.borrow_mut().retired_names.insert(name);
    }
    let topic = DeleteTopicState::default().with_name(None).with_topic_id(id.into());
    let request = DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let already = ResponseError::UnknownTopicId;
    caller.insist(&request, 6, |answer| is_done(&run, "DeleteTopics", answer.responses[0].error_code, already)).await;
    caller.run.count("topics deleted", 1);
}

async fn grow(caller: &mut Caller, id: TopicId) {
    let (run, sent) = (caller.run.clone(), caller.sent);
    let count = caller.run.history.borrow().topics[&id].partitions.len() + 1;
    let topic =
        CreatePartitionsTopic::default().with_name(name_of(caller, id)).with_count(count as i32).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let already = ResponseError::InvalidPartitions;
    caller.insist(&request, 3, |answer| is_done(&run, "CreatePartitions", answer.results[0].error_code, already)).await;
    change(&run, id, |topic| topic.has_strays |= has_strays(caller, sent));
    caller.run.history.borrow_mut().grow(id, count);
    caller.run.count("topics grown", 1);
}

async fn configure(caller: &mut Caller, id: TopicId) {
    let (value, sent) = (within(1 << 20..=2 << 20), caller.sent);
    let config =
        AlterableConfig::default().with_name(MESSAGE_BYTES_KEY.into()).with_value(Some(value.to_string().into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(name_of(caller, id).0)
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    caller.insist(&request, 1, |answer| succeeded("AlterConfigs", answer.responses[0].error_code).then_some(())).await;
    change(&caller.run, id, |topic| {
        topic.message_bytes_max = value;
        topic.stray_values.extend(has_strays(caller, sent).then_some(value));
        topic.has_strays |= has_strays(caller, sent);
    });
}

/// Of all partitions at once, so that whole extents die too.
async fn delete_records(caller: &mut Caller, id: TopicId) {
    let run = caller.run.clone();
    if caller.turn_to_leader(any_partition(&run, id)).await.is_none() {
        return caller.back_off().await;
    }
    let (mut wanted, mut asked) = (Vec::new(), Vec::new());
    for partition in &mut run.history.borrow_mut().topics.get_mut(&id).unwrap().partitions {
        let end = partition.high_watermark.known();
        let before = if one_in(2) { end } else { within(0..=end) };
        partition.deletable_before = partition.deletable_before.max(before);
        asked.push(run.as_of(partition.key, caller.broker, -1));
        wanted.push(DeleteRecordsPartition::default().with_partition_index(partition.key.index).with_offset(before));
    }
    let topic = DeleteRecordsTopic::default().with_name(name_of(caller, id)).with_partitions(wanted.clone());
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let Some(response) = caller.call(&request, 2).await else {
        change(&run, id, |topic| topic.has_strays |= run.is_cluster());
        return caller.back_off().await;
    };
    for answer in &response.topics[0].partitions {
        let (index, start) = (answer.partition_index as usize, answer.low_watermark);
        let mut history = run.history.borrow_mut();
        let key = PartitionKey { topic: id, index: answer.partition_index };
        let may_be_earlier = asked[index].is_none() && history.has_namesakes(id);
        let (partition, before, asked) = (history.partition(key), wanted[index].offset, asked[index]);
        if answer.error_code == ResponseError::OffsetOutOfRange.code() {
            assert!(
                asked.is_none() || partition.is_forfeited,
                "{}: {key} no longer reaches {before}",
                crate::history::LOSS
            );
        } else if answer.error_code == ResponseError::PolicyViolation.code() {
            // A broker that is behind may know the name as that of a compacted topic, since deleted.
            let is_namesake = |it: &Topic| it.name == history.topics[&id].name && !it.retention.deletes;
            assert!(run.is_cluster() && history.topics.values().any(is_namesake), "protocol: {key} refuses deletion");
        } else if succeeded("DeleteRecords", answer.error_code) && !may_be_earlier {
            assert!(start >= before, "marks: {key} starts at {start}, after deleting up to {before}");
            partition.told_log_start(start, asked, run.clock_peak_ms());
        }
    }
    run.count("DeleteRecords", 1);
}
