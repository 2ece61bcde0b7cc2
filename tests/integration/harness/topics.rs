//! The requests that most tests need, at the newest versions that address topics by name.

use super::{Client, Record, batch, outcome, text, topic_name, wait_until};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        metadata_request::MetadataRequestTopic,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use uuid::Uuid;

/// One batch for one partition, with `acks=all`.
pub fn produce_request(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// Up to 1 MiB from one partition, without waiting.
pub fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let partition =
        FetchPartition::default().with_partition(partition).with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

impl Client {
    /// Creates a topic and waits until its partitions serve.
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, config: &[(&str, &str)]) {
        let config = config
            .iter()
            .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(config.collect());
        let reply = self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
        assert_eq!(outcome(reply.topics[0].error_code), Ok(()), "{:?}", reply.topics[0].error_message);
        wait_until("the new partitions", || (0..partitions).all(|index| self.list_offset(name, index, -1).is_ok()));
    }

    #[track_caller]
    pub fn topic_id(&mut self, name: &str) -> Uuid {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let topic = self.call(12, &request).topics.remove(0);
        assert_eq!(outcome(topic.error_code), Ok(()));
        topic.topic_id
    }

    /// Gives the batch's base offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, ResponseError> {
        let reply = self.call(12, &produce_request(topic, partition, batch));
        let partition = &reply.responses[0].partition_responses[0];
        outcome(partition.error_code).map(|()| partition.base_offset)
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        let mut reply = self.call(12, &fetch_request(topic, partition, offset));
        assert_eq!(outcome(reply.error_code), Ok(()));
        reply.responses.remove(0).partitions.remove(0)
    }

    /// The offset for a time: -1 is the end of the log, and -2 its start.
    #[track_caller]
    pub fn list_offset(&mut self, topic: &str, partition: i32, timestamp: i64) -> Result<i64, ResponseError> {
        let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
        let reply = self.call(7, &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]));
        let partition = &reply.topics[0].partitions[0];
        outcome(partition.error_code).map(|()| partition.offset)
    }

    /// Every record from `from` to the high watermark. Their offsets must have no gaps.
    #[track_caller]
    pub fn records(&mut self, topic: &str, partition: i32, from: i64) -> Vec<Record> {
        let mut records = Vec::new();
        let mut next = from;
        loop {
            let reply = self.fetch(topic, partition, next);
            assert_eq!(outcome(reply.error_code), Ok(()), "fetching {topic}-{partition} at {next}");
            if next == reply.high_watermark {
                return records;
            }
            let start = next;
            let batches = batch::decode(&reply.records.unwrap_or_default());
            for record in batches.into_iter().flat_map(|batch| batch.records).skip_while(|r| r.offset < start) {
                assert_eq!(record.offset, next, "offsets of {topic}-{partition}");
                next += 1;
                records.push(record);
            }
            assert!(next > start, "{topic}-{partition} gave nothing at {next}, below its high watermark");
        }
    }

    /// The value of every record from offset 0 on.
    #[track_caller]
    pub fn values(&mut self, topic: &str, partition: i32) -> Vec<Bytes> {
        self.records(topic, partition, 0).into_iter().map(|record| record.value.unwrap_or_default()).collect()
    }
}
