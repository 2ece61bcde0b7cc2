//! Produce, versions 3 to 13.

use super::leader::{CurrentLeader, NodeEndpoint, write_endpoints};
use super::{Array, Element, ProtocolError, Reader, Topic, TopicRef, Writer, writer::set_size};
use crate::types::Offset;
use std::ops::RangeInclusive;

pub const VERSIONS: RangeInclusive<i16> = 3..=13;
const FLEXIBLE_SINCE: i16 = 9;
const LEADER_SINCE: i16 = 10;
const LEADER_TAG: u32 = 0;

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub transactional_id: Option<&'a str>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: Array<'a, Topic<'a, Partition<'a>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition<'a> {
    pub index: i32,
    pub records: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    /// Parses what follows the request header. Bytes after the last field are ignored, as Kafka does.
    #[inline]
    pub fn parse(body: &'a [u8], version: i16) -> Result<Self, ProtocolError> {
        if !VERSIONS.contains(&version) {
            return Err(ProtocolError::UnsupportedVersion(version));
        }
        Self::read(&mut Reader::new(body, version >= FLEXIBLE_SINCE), version).ok_or(ProtocolError::Malformed)
    }

    #[inline]
    fn read(reader: &mut Reader<'a>, version: i16) -> Option<Self> {
        let request = Self {
            transactional_id: reader.nullable_string()?,
            acks: reader.i16()?,
            timeout_ms: reader.i32()?,
            topics: Array::read(reader, version)?,
        };
        reader.skip_tags()?;
        Some(request)
    }
}

impl<'a> Element<'a> for Partition<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>, _version: i16) -> Option<Self> {
        let partition = Self { index: reader.i32()?, records: reader.nullable_bytes()? };
        reader.skip_tags()?;
        Some(partition)
    }
}

/// The answer for one partition. What a version cannot carry is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionResponse<'a> {
    pub index: i32,
    pub error_code: i16,
    pub base_offset: Option<Offset>,
    pub log_append_time: Option<i64>,
    pub log_start: Option<Offset>,
    /// The records at fault: each one's index in its batch, and why.
    pub record_errors: &'a [(u32, Option<&'a str>)],
    pub error_message: Option<&'a str>,
    pub current_leader: Option<CurrentLeader>,
}

/// Appends one response to a buffer. After [`begin`](Self::begin), call for each topic `topic`, `partition` as often
/// as announced, and `end_topic`; then `end`.
pub struct Response<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    version: i16,
}

impl<'a> Response<'a> {
    #[inline]
    pub fn begin(out: &'a mut Vec<u8>, version: i16, correlation_id: i32, topic_count: usize) -> Self {
        let mut response = Self { start: out.len(), out, version };
        let mut writer = response.writer();
        writer.response_header(correlation_id);
        writer.length(Some(topic_count));
        response
    }

    #[inline]
    pub fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        let mut writer = self.writer();
        writer.topic(topic);
        writer.length(Some(partition_count));
    }

    #[inline]
    pub fn partition(&mut self, partition: &PartitionResponse<'_>) {
        let version = self.version;
        let mut writer = self.writer();
        writer.i32(partition.index);
        writer.i16(partition.error_code);
        writer.i64(Offset::to_wire(partition.base_offset));
        writer.i64(partition.log_append_time.unwrap_or(-1));
        if version >= 5 {
            writer.i64(Offset::to_wire(partition.log_start));
        }
        if version >= 8 {
            writer.length(Some(partition.record_errors.len()));
            for &(index, message) in partition.record_errors {
                writer.i32(index as i32);
                writer.nullable_string(message);
                writer.no_tags();
            }
            writer.nullable_string(partition.error_message);
        }
        let leader = partition.current_leader.filter(|_| version >= LEADER_SINCE);
        writer.tag_count(leader.iter().len());
        if let Some(leader) = leader {
            leader.write(&mut writer, LEADER_TAG);
        }
    }

    #[inline]
    pub fn end_topic(&mut self) {
        self.writer().no_tags();
    }

    #[inline]
    pub fn end(mut self, throttle_time_ms: i32, endpoints: &[NodeEndpoint<'_>]) {
        let endpoints = if self.version >= LEADER_SINCE { endpoints } else { &[] };
        let mut writer = self.writer();
        writer.i32(throttle_time_ms);
        write_endpoints(&mut writer, endpoints);
        let total = self.out.len() - self.start;
        set_size(self.out, self.start, total);
    }

    #[inline]
    fn writer(&mut self) -> Writer<'_> {
        Writer::new(self.out, self.version >= FLEXIBLE_SINCE)
    }
}
