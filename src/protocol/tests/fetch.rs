use super::*;
use crate::{
    protocol::fetch::{Partition, PartitionResponse, Request, Response, ResponseHead, VERSIONS},
    types::{BrokerId, LeaderEpoch, Offset, ProducerId},
};
use kafka_protocol::messages::{
    fetch_request::*,
    fetch_response::{self, *},
};

/// -1, or from version `since` on sometimes another number.
fn optional(rng: &mut Rng, version: i16, since: i16) -> i32 {
    if version >= since && rng.bool() { rng.i32(0..) } else { -1 }
}

fn request(rng: &mut Rng, version: i16) -> FetchRequest {
    let tags = |rng: &mut Rng| unknown_tags(rng, version >= 12);
    let partition = |rng: &mut Rng| {
        FetchPartition::default()
            .with_partition(rng.i32(..))
            .with_current_leader_epoch(optional(rng, version, 9))
            .with_fetch_offset(rng.i64(..))
            .with_last_fetched_epoch(optional(rng, version, 12))
            .with_log_start_offset(rng.i64(..))
            .with_partition_max_bytes(rng.i32(..))
            .with_replica_directory_id(Uuid::from_u128(rng.u128(..2)))
            .with_high_watermark(rng.i64(..))
            .with_unknown_tagged_fields(tags(rng))
    };
    let topics = several(rng, |rng| {
        let (name, id) = topic(rng, version);
        let topic = FetchTopic::default().with_topic(name).with_topic_id(id);
        topic.with_partitions(several(rng, partition)).with_unknown_tagged_fields(tags(rng))
    });
    let mut request = FetchRequest::default()
        .with_cluster_id(maybe(rng, text))
        .with_max_wait_ms(rng.i32(..))
        .with_min_bytes(rng.i32(..))
        .with_max_bytes(rng.i32(..))
        .with_isolation_level(rng.i8(0..2))
        .with_topics(topics)
        .with_unknown_tagged_fields(tags(rng));
    let replica_id = optional(rng, version, 0).into();
    *if version >= 15 { &mut request.replica_state.replica_id } else { &mut request.replica_id } = replica_id;
    if version >= 7 {
        (request.session_id, request.session_epoch) = (rng.i32(..), rng.i32(..));
        request.forgotten_topics_data = several(rng, |rng| {
            let (name, id) = topic(rng, version);
            let topic = ForgottenTopic::default().with_topic(name).with_topic_id(id);
            topic.with_partitions(several(rng, |rng| rng.i32(..))).with_unknown_tagged_fields(tags(rng))
        });
    }
    if version >= 11 {
        request.rack_id = text(rng);
    }
    request
}

#[test]
fn requests_parse_to_what_was_encoded() {
    for_each_case(VERSIONS, |rng, version| {
        let sent = request(rng, version);
        let bytes = encoded(&sent, version);
        let got = Request::parse(&bytes, version).unwrap();
        assert_eq!(BrokerId::to_wire(got.replica_id), sent.replica_id.0.max(sent.replica_state.replica_id.0));
        assert_eq!((got.max_wait_ms, got.min_bytes, got.max_bytes), (sent.max_wait_ms, sent.min_bytes, sent.max_bytes));
        assert_eq!((got.session_id, got.session_epoch), (sent.session_id, sent.session_epoch));
        assert_eq!((got.read_committed, got.rack_id), (sent.isolation_level == 1, sent.rack_id.as_str()));
        assert_eq!((got.topics.len(), got.forgotten.len()), (sent.topics.len(), sent.forgotten_topics_data.len()));
        for (got, sent) in got.topics.zip(&sent.topics) {
            assert_eq!(got.topic, topic_ref(&sent.topic, sent.topic_id));
            assert!(got.partitions.eq(sent.partitions.iter().map(|partition| Partition {
                index: partition.partition,
                current_leader_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
                fetch_offset: Offset(partition.fetch_offset),
                last_fetched_epoch: LeaderEpoch::from_wire(partition.last_fetched_epoch),
                max_bytes: partition.partition_max_bytes,
            })));
        }
        for (got, sent) in got.forgotten.zip(&sent.forgotten_topics_data) {
            assert_eq!(got.topic, topic_ref(&sent.topic, sent.topic_id));
            assert_eq!(got.partitions.collect::<Vec<_>>(), sent.partitions);
        }
        check_damage(rng, &bytes, |bytes| Request::parse(bytes, version).map(|r| assert_yields_all(r.topics)).is_ok());
    });
}

fn response(rng: &mut Rng, version: i16) -> FetchResponse {
    let aborted = |rng: &mut Rng| {
        AbortedTransaction::default().with_producer_id(rng.i64(..).into()).with_first_offset(rng.i64(..))
    };
    let partition = |rng: &mut Rng| {
        PartitionData::default()
            .with_partition_index(rng.i32(..))
            .with_error_code(rng.i16(..))
            .with_high_watermark(optional(rng, version, 0).into())
            .with_last_stable_offset(optional(rng, version, 0).into())
            .with_log_start_offset(optional(rng, version, 0).into())
            .with_aborted_transactions(maybe(rng, |rng| several(rng, aborted)))
            .with_preferred_read_replica(optional(rng, version, 11).into())
            .with_records(Some(blob(rng)))
    };
    let topics = several(rng, |rng| {
        let (name, id) = topic(rng, version);
        FetchableTopicResponse::default().with_topic(name).with_topic_id(id).with_partitions(several(rng, partition))
    });
    FetchResponse::default()
        .with_throttle_time_ms(rng.i32(..))
        .with_error_code(rng.i16(..))
        .with_session_id(if version >= 7 { rng.i32(..) } else { 0 })
        .with_responses(topics)
}

#[test]
fn responses_match_byte_for_byte_with_records_copied_or_referenced() {
    for_each_case(VERSIONS, |rng, version| {
        let mut expected = response(rng, version);
        let FetchResponse { throttle_time_ms, error_code, session_id, .. } = expected;
        let topic_count = expected.responses.len();
        let head = ResponseHead { correlation_id: 77, error_code, session_id, topic_count };
        let (mut out, mut referenced) = (vec![9], Vec::new());
        let mut response = Response::begin(&mut out, version, &head);
        crate::protocol::fetch::set_throttle_time(&mut out[1..], version, throttle_time_ms);
        for topic in &mut expected.responses {
            response.topic(&mut out, topic_ref(&topic.topic, topic.topic_id), topic.partitions.len());
            for partition in &mut topic.partitions {
                let current_leader = maybe(rng, leader);
                if let Some(CurrentLeader { id, epoch }) = current_leader.filter(|_| version >= 12) {
                    (partition.current_leader.leader_id, partition.current_leader.leader_epoch) =
                        (id.0.into(), epoch.0);
                }
                let diverging_epoch = maybe(rng, |rng| (LeaderEpoch(rng.i32(0..)), Offset(rng.i64(0..))));
                if let Some((epoch, end)) = diverging_epoch.filter(|_| version >= 12) {
                    partition.diverging_epoch = EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(end.0);
                }
                let records = partition.records.clone().unwrap();
                let pair =
                    |aborted: &AbortedTransaction| (ProducerId(*aborted.producer_id), Offset(aborted.first_offset));
                let aborted =
                    partition.aborted_transactions.as_ref().map(|all| all.iter().map(pair).collect::<Vec<_>>());
                let head = PartitionResponse {
                    index: partition.partition_index,
                    error_code: partition.error_code,
                    high_watermark: Offset::from_wire(partition.high_watermark),
                    last_stable: Offset::from_wire(partition.last_stable_offset),
                    log_start: Offset::from_wire(partition.log_start_offset),
                    aborted: aborted.as_deref(),
                    preferred_replica: BrokerId::from_wire(*partition.preferred_read_replica),
                    records_bytes: records.len(),
                    diverging_epoch,
                    current_leader,
                };
                response.partition_head(&mut out, &head);
                if rng.bool() {
                    out.extend_from_slice(&records)
                } else {
                    referenced.push((out.len(), records))
                }
                response.partition_tail(&mut out, &head);
            }
            response.end_topic(&mut out);
        }
        let endpoints = several(rng, endpoint);
        response.end(&mut out, &endpoints);
        if version >= 16 {
            expected.node_endpoints = Vec::from_iter(endpoints.iter().map(|it| {
                let endpoint = fetch_response::NodeEndpoint::default().with_node_id(it.id.0.into());
                endpoint.with_host(it.host.into()).with_port(it.port.into()).with_rack(it.rack.map(Into::into))
            }));
        }
        for (at, records) in referenced.into_iter().rev() {
            out.splice(at..at, records.iter().copied());
        }
        assert_eq!(out[1..], reference_frame(77, version, &expected));
    });
}
