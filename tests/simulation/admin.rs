//! The one client that changes topics. It sees each change through, so it always knows what the metadata must be.

use crate::{
    audit,
    dice::{self, one_in, pick, within},
    history::{Retention, Topic},
    run::{Caller, Run, succeeded},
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
use penstock::{runtime, types::TopicId};
use std::rc::Rc;

pub const TOPIC_RESOURCE: i8 = 2;
pub const MESSAGE_BYTES_KEY: &str = "max.message.bytes";
const LASTING: &str = "lasting";
const TIMEOUT_MS: i32 = 3000;

pub async fn administer(run: Rc<Run>) {
    let caller = &mut Caller::new(&run);
    create(caller, LASTING).await;
    let pace = run.think_time * pick(&[4, 16]);
    while run.goes_on().await {
        let name = pick(&[LASTING, "second", "third"]);
        let found = run.history.borrow().live_topics().find(|(_, topic)| *topic.name == *name).map(|(id, _)| id);
        match (found, within(0..=11)) {
            (None, _) => create(caller, name).await,
            (Some(id), 0 | 1) if name != LASTING => delete(caller, id).await,
            (Some(id), 2) => grow(caller, id).await,
            (Some(id), 3) => configure(caller, id).await,
            (Some(id), 4..=8) => delete_records(caller, id).await,
            (Some(_), 9) => audit::check_metadata(caller).await,
            (Some(id), _) => {
                let count = run.history.borrow().topics[&id].partitions.len() as i64;
                let key = run.history.borrow().topics[&id].partitions[within(1..=count) as usize - 1].key;
                let _ = audit::check_marks(caller, key).await;
            }
        }
        dice::pause(pace).await;
    }
}

/// `already` is what a repeat is told if the first try got through.
fn is_done(what: &str, code: i16, already: ResponseError) -> Option<()> {
    (code == already.code() || succeeded(what, code)).then_some(())
}

fn name_of(caller: &Caller, id: TopicId) -> TopicName {
    caller.run.history.borrow().topics[&id].name.clone()
}

async fn create(caller: &mut Caller, name: &'static str) {
    let retention = Retention {
        ms: one_in(4).then(|| pick(&[150, 500, 2000])),
        bytes: one_in(4).then(|| pick(&[1000, 50_000, 200_000])),
    };
    let (lasting, name, partitions, message_bytes_max) =
        (name == LASTING, TopicName(name.into()), within(1..=4), 1 << 20);
    let configs = [
        ("retention.ms", retention.ms.unwrap_or(-1)),
        ("retention.bytes", retention.bytes.unwrap_or(-1)),
        (MESSAGE_BYTES_KEY, message_bytes_max),
    ];
    let configs = configs.map(|(key, value)| {
        CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.to_string().into()))
    });
    let topic = CreatableTopic::default()
        .with_name(name.clone())
        .with_num_partitions(partitions as i32)
        .with_replication_factor(-1)
        .with_configs(configs.into());
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let already = ResponseError::TopicAlreadyExists;
    caller.insist(&request, 7, |answer| is_done("CreateTopics", answer.topics[0].error_code, already)).await;

    let (id, _) = audit::topics(caller).await.remove(&name).expect("metadata: a created topic is missing");
    let mut history = caller.run.history.borrow_mut();
    let topic = Topic { name, retention, lasting, doomed: false, message_bytes_max, partitions: Vec::new() };
    assert!(history.topics.insert(id, topic).is_none(), "metadata: the deleted topic {id} is back");
    history.grow(id, partitions as usize);
    caller.run.count("topics created", 1);
}

async fn delete(caller: &mut Caller, id: TopicId) {
    caller.run.history.borrow_mut().topics.get_mut(&id).unwrap().doomed = true;
    let topic = DeleteTopicState::default().with_name(None).with_topic_id(id.into());
    let request = DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let already = ResponseError::UnknownTopicId;
    caller.insist(&request, 6, |answer| is_done("DeleteTopics", answer.responses[0].error_code, already)).await;
    caller.run.count("topics deleted", 1);
}

async fn grow(caller: &mut Caller, id: TopicId) {
    let count = caller.run.history.borrow().topics[&id].partitions.len() + 1;
    let topic =
        CreatePartitionsTopic::default().with_name(name_of(caller, id)).with_count(count as i32).with_assignments(None);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let already = ResponseError::InvalidPartitions;
    caller.insist(&request, 3, |answer| is_done("CreatePartitions", answer.results[0].error_code, already)).await;
    caller.run.history.borrow_mut().grow(id, count);
    caller.run.count("topics grown", 1);
}

async fn configure(caller: &mut Caller, id: TopicId) {
    let value = within(1 << 20..=2 << 20);
    let config =
        AlterableConfig::default().with_name(MESSAGE_BYTES_KEY.into()).with_value(Some(value.to_string().into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(name_of(caller, id).0)
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    caller.insist(&request, 1, |answer| succeeded("AlterConfigs", answer.responses[0].error_code).then_some(())).await;
    caller.run.history.borrow_mut().topics.get_mut(&id).unwrap().message_bytes_max = value;
}

/// Of all partitions at once, since an extent is recycled only when nothing in it is live.
async fn delete_records(caller: &mut Caller, id: TopicId) {
    let run = caller.run.clone();
    let mut wanted = Vec::new();
    for partition in &mut run.history.borrow_mut().topics.get_mut(&id).unwrap().partitions {
        let end = partition.high_watermark.known();
        let before = if one_in(2) { end } else { within(0..=end) };
        partition.deletable_before = partition.deletable_before.max(before);
        wanted.push(DeleteRecordsPartition::default().with_partition_index(partition.key.index).with_offset(before));
    }
    let topic = DeleteRecordsTopic::default().with_name(name_of(caller, id)).with_partitions(wanted.clone());
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let asked = runtime::now();
    let Some(response) = caller.call(&request, 2).await else { return };
    for answer in &response.topics[0].partitions {
        let (index, start) = (answer.partition_index as usize, answer.low_watermark);
        let mut history = run.history.borrow_mut();
        let partition = &mut history.topics.get_mut(&id).unwrap().partitions[index];
        let (key, before) = (partition.key, wanted[index].offset);
        let beyond_end = answer.error_code == ResponseError::OffsetOutOfRange.code();
        assert!(!beyond_end, "{}: {key} no longer reaches {before}", crate::history::LOSS);
        if succeeded("DeleteRecords", answer.error_code) {
            assert!(start >= before, "marks: {key} starts at {start}, after deleting up to {before}");
            partition.told_log_start(start, asked, run.clock_peak_ms());
        }
    }
    run.count("DeleteRecords", 1);
}
