//! Seeded comparisons with `kafka-protocol`, at every version.

mod fetch;
mod header;
mod produce;

use super::*;
use crate::types::{BrokerId, LeaderEpoch, TopicId};
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::{
    messages::{ResponseHeader, TopicName},
    protocol::{Encodable, HeaderVersion, StrBytes},
};
use std::{collections::BTreeMap, ops::RangeInclusive};
use uuid::Uuid;

fn for_each_case(versions: RangeInclusive<i16>, mut check: impl FnMut(&mut Rng, i16)) {
    for version in versions {
        for seed in 0..40 {
            println!("version {version}, seed {seed}");
            check(&mut Rng::with_seed(seed), version);
        }
    }
}

fn several<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    rng.bool().then(|| make(rng))
}

/// Often long enough for a two-byte varint.
fn text(rng: &mut Rng) -> StrBytes {
    StrBytes::from_string("aé".repeat(rng.usize(..60)))
}

fn blob(rng: &mut Rng) -> Bytes {
    vec![rng.u8(..); rng.usize(..200)].into()
}

fn unknown_tags(rng: &mut Rng, flexible: bool) -> BTreeMap<i32, Bytes> {
    several(rng, |rng| (rng.i32(10..300), blob(rng))).into_iter().filter(|_| flexible).collect()
}

/// A name or an id, whichever the version carries; the other is left at its default.
fn topic(rng: &mut Rng, version: i16) -> (TopicName, Uuid) {
    if version >= 13 { (TopicName::default(), Uuid::from_u128(rng.u128(..))) } else { (text(rng).into(), Uuid::nil()) }
}

fn topic_ref(name: &TopicName, id: Uuid) -> TopicRef<'_> {
    if id.is_nil() { TopicRef::Name(name) } else { TopicRef::Id(TopicId::from(id)) }
}

fn leader(rng: &mut Rng) -> CurrentLeader {
    CurrentLeader { id: BrokerId(rng.i32(0..)), epoch: LeaderEpoch(rng.i32(0..)) }
}

fn endpoint(rng: &mut Rng) -> NodeEndpoint<'static> {
    let text = |rng: &mut Rng| &*text(rng).to_string().leak();
    NodeEndpoint { id: BrokerId(rng.i32(0..)), host: text(rng), port: rng.u16(..), rack: maybe(rng, text) }
}

fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes
}

fn reference_frame<R: Encodable + HeaderVersion>(correlation_id: i32, version: i16, response: &R) -> Vec<u8> {
    let header = encoded(&ResponseHeader::default().with_correlation_id(correlation_id), R::header_version(version));
    let body = encoded(response, version);
    [&((header.len() + body.len()) as u32).to_be_bytes()[..], &header, &body].concat()
}

/// No prefix of `good` parses, and nothing panics on damaged copies.
fn check_damage(rng: &mut Rng, good: &[u8], parses: impl Fn(&[u8]) -> bool) {
    for _ in 0..20 {
        let at = rng.usize(..good.len());
        assert!(!parses(&good[..at]), "the first {at} bytes parse");
        let mut damaged = good.to_vec();
        damaged[at] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
        parses(&damaged);
    }
}

fn assert_yields_all<'a, P: Element<'a>>(topics: Array<'a, Topic<'a, P>>) {
    let announced = topics.len();
    assert_eq!(topics.map(|topic| assert_eq!(topic.partitions.len(), topic.partitions.count())).count(), announced);
}
