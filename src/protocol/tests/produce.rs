use super::*;
use crate::{
    protocol::produce::{Partition, PartitionResponse, Request, Response, VERSIONS},
    types::Offset,
};
use kafka_protocol::messages::{
    produce_request::*,
    produce_response::{self, *},
};

fn request(rng: &mut Rng, version: i16) -> ProduceRequest {
    let tags = |rng: &mut Rng| unknown_tags(rng, version >= 9);
    let partition = |rng: &mut Rng| {
        let partition = PartitionProduceData::default().with_index(rng.i32(..));
        partition.with_records(maybe(rng, blob)).with_unknown_tagged_fields(tags(rng))
    };
    let topics = several(rng, |rng| {
        let (name, id) = topic(rng, version);
        let topic = TopicProduceData::default().with_name(name).with_topic_id(id);
        topic.with_partition_data(several(rng, partition)).with_unknown_tagged_fields(tags(rng))
    });
    ProduceRequest::default()
        .with_transactional_id(maybe(rng, text).map(Into::into))
        .with_acks(rng.i16(..))
        .with_timeout_ms(rng.i32(..))
        .with_topic_data(topics)
        .with_unknown_tagged_fields(tags(rng))
}

#[test]
fn requests_parse_to_what_was_encoded() {
    for_each_case(VERSIONS, |rng, version| {
        let sent = request(rng, version);
        let bytes = encoded(&sent, version);
        let parsed = Request::parse(&bytes, version).unwrap();
        assert_eq!(parsed.transactional_id, sent.transactional_id.as_ref().map(|id| id.as_str()));
        assert_eq!((parsed.acks, parsed.timeout_ms), (sent.acks, sent.timeout_ms));
        assert_eq!(parsed.topics.len(), sent.topic_data.len());
        for (parsed, sent) in parsed.topics.zip(&sent.topic_data) {
            assert_eq!(parsed.topic, topic_ref(&sent.name, sent.topic_id));
            let sent = sent.partition_data.iter().map(|p| Partition { index: p.index, records: p.records.as_deref() });
            assert!(parsed.partitions.eq(sent));
        }
        check_damage(rng, &bytes, |bytes| Request::parse(bytes, version).map(|r| assert_yields_all(r.topics)).is_ok());
    });
}

#[test]
fn other_versions_and_impossible_counts_are_refused() {
    let body = [0xff, 0xff, 0, 1, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff];
    assert_eq!(Request::parse(&body, 3).err(), Some(ProtocolError::Malformed));
    assert_eq!(Request::parse(&body, 2).err(), Some(ProtocolError::UnsupportedVersion(2)));
    assert_eq!(Request::parse(&body, 14).err(), Some(ProtocolError::UnsupportedVersion(14)));
}

fn response(rng: &mut Rng, version: i16) -> ProduceResponse {
    let number = |rng: &mut Rng| maybe(rng, |rng| rng.i64(0..)).unwrap_or(-1);
    let record_error = |rng: &mut Rng| {
        let error = BatchIndexAndErrorMessage::default().with_batch_index(rng.i32(0..));
        error.with_batch_index_error_message(maybe(rng, text))
    };
    let partition = |rng: &mut Rng| {
        PartitionProduceResponse::default()
            .with_index(rng.i32(..))
            .with_error_code(rng.i16(..))
            .with_base_offset(number(rng))
            .with_log_append_time_ms(number(rng))
            .with_log_start_offset(number(rng))
            .with_record_errors(several(rng, record_error))
            .with_error_message(maybe(rng, text))
    };
    let topics = several(rng, |rng| {
        let (name, id) = topic(rng, version);
        let topic = TopicProduceResponse::default().with_name(name).with_topic_id(id);
        topic.with_partition_responses(several(rng, partition))
    });
    ProduceResponse::default().with_responses(topics).with_throttle_time_ms(rng.i32(..))
}

#[test]
fn responses_match_byte_for_byte() {
    for_each_case(VERSIONS, |rng, version| {
        let mut expected = response(rng, version);
        let mut out = vec![9];
        let mut response = Response::begin(&mut out, version, 77, expected.responses.len());
        for topic in &mut expected.responses {
            response.topic(topic_ref(&topic.name, topic.topic_id), topic.partition_responses.len());
            for partition in &mut topic.partition_responses {
                let current_leader = maybe(rng, leader);
                if let Some(CurrentLeader { id, epoch }) = current_leader.filter(|_| version >= 10) {
                    (partition.current_leader.leader_id, partition.current_leader.leader_epoch) =
                        (id.0.into(), epoch.0);
                }
                let errors = partition.record_errors.iter();
                let errors = errors.map(|error| (error.batch_index as u32, error.batch_index_error_message.as_deref()));
                response.partition(&PartitionResponse {
                    index: partition.index,
                    error_code: partition.error_code,
                    base_offset: Offset::from_wire(partition.base_offset),
                    log_append_time: Some(partition.log_append_time_ms).filter(|&time| time >= 0),
                    log_start: Offset::from_wire(partition.log_start_offset),
                    record_errors: &errors.collect::<Vec<_>>(),
                    error_message: partition.error_message.as_deref(),
                    current_leader,
                });
            }
            response.end_topic();
        }
        let endpoints = several(rng, endpoint);
        response.end(expected.throttle_time_ms, &endpoints);
        if version >= 10 {
            expected.node_endpoints = Vec::from_iter(endpoints.iter().map(|it| {
                let endpoint = produce_response::NodeEndpoint::default().with_node_id(it.id.0.into());
                endpoint.with_host(it.host.into()).with_port(it.port.into()).with_rack(it.rack.map(Into::into))
            }));
        }
        assert_eq!(out[1..], reference_frame(77, version, &expected));
    });
}
