//! Version negotiation, and the page that documents its outcome.

use crate::harness::{Broker, Client, outcome, text};
use bytes::{Buf, BufMut};
use kafka_protocol::{
    ResponseError,
    messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse},
    protocol::Decodable,
};
use std::{collections::BTreeMap, ops::RangeInclusive};

fn request() -> ApiVersionsRequest {
    ApiVersionsRequest::default().with_client_software_name(text("test")).with_client_software_version(text("1.0"))
}

fn ranges(reply: &ApiVersionsResponse) -> BTreeMap<i16, RangeInclusive<i16>> {
    reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect()
}

fn advertised(client: &mut Client) -> BTreeMap<i16, RangeInclusive<i16>> {
    ranges(&client.call(3, &request()))
}

#[test]
fn every_version_gives_the_same_table() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let table = advertised(&mut client);
    for version in table[&(ApiKey::ApiVersions as i16)].clone() {
        let reply = client.call(version, &if version < 3 { ApiVersionsRequest::default() } else { request() });
        assert_eq!((outcome(reply.error_code), ranges(&reply)), (Ok(()), table.clone()), "version {version}");
    }
}

#[test]
fn a_newer_version_is_answered_in_the_oldest_layout_and_keeps_its_connection() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let mut future = Client::frame(7, 3, &request()).split_off(4);
    future[2..4].copy_from_slice(&99i16.to_be_bytes());
    future.put_slice(b"fields that are yet to be invented");
    client.send_bytes(&Client::framed(&future)).unwrap();

    let mut frame = client.receive_frame().unwrap();
    assert_eq!(frame.get_i32(), 7);
    let reply = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert!(frame.is_empty());
    assert_eq!(outcome(reply.error_code), Err(ResponseError::UnsupportedVersion));
    let key = ApiKey::ApiVersions as i16;
    assert_eq!(ranges(&reply)[&key], advertised(&mut client)[&key]);
}

#[test]
fn a_null_client_id_and_unknown_tags_are_accepted() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let key_version_and_correlation = [0, 18, 0, 3, 0, 0, 0, 7];
    let (null_client_id, unknown_tag, software) = ([0xff, 0xff], [1, 99, 2, 0xaa, 0xbb], [2, b'a', 2, b'1']);
    let payload = [&key_version_and_correlation[..], &null_client_id, &unknown_tag, &software, &unknown_tag].concat();
    client.send_bytes(&Client::framed(&payload)).unwrap();

    let mut frame = client.receive_frame().unwrap();
    assert_eq!(frame.get_i32(), 7);
    assert_eq!(outcome(ApiVersionsResponse::decode(&mut frame, 3).unwrap().error_code), Ok(()));
}

/// librdkafka before 2.11.1 turns a feature off unless the broker's range contains one particular old version.
#[test]
fn the_ranges_contain_the_versions_that_librdkafka_looks_for() {
    use ApiKey::*;
    let table = advertised(&mut Broker::start(&[]).client());
    let from_zero =
        [Produce, ApiVersions, FindCoordinator, JoinGroup, SyncGroup, Heartbeat, LeaveGroup, InitProducerId];
    let others =
        [(Produce, 3), (Produce, 7), (Fetch, 4), (Fetch, 10), (ListOffsets, 1), (OffsetCommit, 2), (OffsetFetch, 1)];
    for (api, version) in from_zero.map(|api| (api, 0)).into_iter().chain(others) {
        assert!(table[&(api as i16)].contains(&version), "{api:?} {version}");
    }
}

#[test]
fn the_compatibility_page_lists_what_the_broker_advertises() {
    let served: Vec<_> = advertised(&mut Broker::start(&[]).client())
        .into_iter()
        .map(|(key, range)| {
            format!("| {key} | {:?} | {}-{} |", ApiKey::try_from(key).unwrap(), range.start(), range.end())
        })
        .collect();
    let documented: Vec<_> = include_str!("../../docs/compatibility.md")
        .lines()
        .filter(|line| line.strip_prefix("| ").is_some_and(|row| row.starts_with(|c: char| c.is_ascii_digit())))
        .collect();
    assert!(documented == served, "the table in docs/compatibility.md should read:\n{}", served.join("\n"));
}
