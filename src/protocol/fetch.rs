//! Fetch, versions 4 to 18. Fields that only Kafka's own replicas send are skipped.

use super::leader::{CurrentLeader, NodeEndpoint, write_endpoints};
use super::{Array, Element, ProtocolError, Reader, Topic, TopicRef, Writer, writer::set_size};
use crate::types::{BrokerId, LeaderEpoch, Offset, ProducerId};
use std::ops::RangeInclusive;

pub const VERSIONS: RangeInclusive<i16> = 4..=18;
const FLEXIBLE_SINCE: i16 = 12;
const ENDPOINTS_SINCE: i16 = 16;
const DIVERGING_EPOCH_TAG: u32 = 0;
const LEADER_TAG: u32 = 1;

/// From version 15 the replica id lies in this tagged field (KIP-903).
const REPLICA_STATE_TAG: u32 = 1;

#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// `None` from a consumer.
    pub replica_id: Option<BrokerId>,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub read_committed: bool,
    /// Before version 7 the id is 0 and the epoch -1, which ask for no session.
    pub session_id: i32,
    pub session_epoch: i32,
    pub topics: Array<'a, Topic<'a, Partition>>,
    /// Partitions to take out of the session.
    pub forgotten: Array<'a, Topic<'a, i32>>,
    pub rack_id: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub current_leader_epoch: Option<LeaderEpoch>,
    /// May be negative, which is out of range.
    pub fetch_offset: Offset,
    pub last_fetched_epoch: Option<LeaderEpoch>,
    pub max_bytes: i32,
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
        let mut request = Self {
            replica_id: if version < 15 { BrokerId::from_wire(reader.i32()?) } else { None },
            max_wait_ms: reader.i32()?,
            min_bytes: reader.i32()?,
            max_bytes: reader.i32()?,
            read_committed: reader.i8()?.try_into().ok()?,
            session_id: if version >= 7 { reader.i32()? } else { 0 },
            session_epoch: if version >= 7 { reader.i32()? } else { -1 },
            topics: Array::read(reader, version)?,
            forgotten: if version >= 7 { Array::read(reader, version)? } else { Array::empty() },
            rack_id: if version >= 11 { reader.string()? } else { "" },
        };
        reader.tags(|tag, mut field| {
            if tag == REPLICA_STATE_TAG && version >= 15 {
                request.replica_id = BrokerId::from_wire(field.i32()?);
            }
            Some(())
        })?;
        Some(request)
    }
}

impl Element<'_> for Partition {
    #[inline]
    fn read(reader: &mut Reader<'_>, version: i16) -> Option<Self> {
        let index = reader.i32()?;
        let current_leader_epoch = if version >= 9 { LeaderEpoch::from_wire(reader.i32()?) } else { None };
        let fetch_offset = Offset(reader.i64()?);
        let last_fetched_epoch = if version >= 12 { LeaderEpoch::from_wire(reader.i32()?) } else { None };
        if version >= 5 {
            let _follower_log_start = reader.i64()?;
        }
        let max_bytes = reader.i32()?;
        reader.skip_tags()?;
        Some(Self { index, current_leader_epoch, fetch_offset, last_fetched_epoch, max_bytes })
    }
}

/// What comes before the topics. What a version cannot carry is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResponseHead {
    pub correlation_id: i32,
    pub error_code: i16,
    pub session_id: i32,
    pub topic_count: usize,
}

/// Fills in the throttle time of the response that starts `out`. It depends on the response's size, so it comes last.
#[inline]
pub fn set_throttle_time(out: &mut [u8], version: i16, throttle_time_ms: i32) {
    // After the size, the correlation id and the header's empty tags.
    let at = 8 + usize::from(version >= FLEXIBLE_SINCE);
    out[at..at + 4].copy_from_slice(&throttle_time_ms.to_be_bytes());
}

/// The answer for one partition, but for its records. What a version cannot carry is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionResponse<'a> {
    pub index: i32,
    pub error_code: i16,
    pub high_watermark: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub log_start: Option<Offset>,
    /// Each aborted transaction's producer and first offset. `None` unless the request was `read_committed`.
    pub aborted: Option<&'a [(ProducerId, Offset)]>,
    pub preferred_replica: Option<BrokerId>,
    pub records_bytes: usize,
    /// The last epoch that the log shares with the consumer, and its end.
    pub diverging_epoch: Option<(LeaderEpoch, Offset)>,
    pub current_leader: Option<CurrentLeader>,
}

/// Appends one response to a buffer, which every call must be given. After [`begin`](Self::begin), call for each topic
/// `topic`, then `partition_head` and `partition_tail` as often as announced, then `end_topic`; last, `end`.
///
/// The records belong between head and tail. The caller may copy them into the buffer or send them by reference: the
/// size prefix counts `records_bytes` either way.
#[derive(Debug)]
pub struct Response {
    start: usize,
    total: usize,
    version: i16,
}

impl Response {
    #[inline]
    pub fn begin(out: &mut Vec<u8>, version: i16, head: &ResponseHead) -> Self {
        let mut response = Self { start: out.len(), total: 0, version };
        response.write(out, |writer| {
            writer.response_header(head.correlation_id);
            writer.i32(0); // the throttle time
            if version >= 7 {
                writer.i16(head.error_code);
                writer.i32(head.session_id);
            }
            writer.length(Some(head.topic_count));
        });
        response
    }

    #[inline]
    pub fn topic(&mut self, out: &mut Vec<u8>, topic: TopicRef<'_>, partition_count: usize) {
        self.write(out, |writer| {
            writer.topic(topic);
            writer.length(Some(partition_count));
        });
    }

    #[inline]
    pub fn partition_head(&mut self, out: &mut Vec<u8>, partition: &PartitionResponse<'_>) {
        let version = self.version;
        self.total += partition.records_bytes;
        self.write(out, |writer| {
            writer.i32(partition.index);
            writer.i16(partition.error_code);
            writer.i64(Offset::to_wire(partition.high_watermark));
            writer.i64(Offset::to_wire(partition.last_stable));
            if version >= 5 {
                writer.i64(Offset::to_wire(partition.log_start));
            }
            writer.length(partition.aborted.map(<[_]>::len));
            for (producer, first_offset) in partition.aborted.unwrap_or_default() {
                writer.i64(producer.0);
                writer.i64(first_offset.0);
                writer.no_tags();
            }
            if version >= 11 {
                writer.i32(BrokerId::to_wire(partition.preferred_replica));
            }
            // Never null, which librdkafka takes for a malformed response.
            writer.length(Some(partition.records_bytes));
        });
    }

    #[inline]
    pub fn partition_tail(&mut self, out: &mut Vec<u8>, partition: &PartitionResponse<'_>) {
        if self.version < FLEXIBLE_SINCE {
            return;
        }
        self.write(out, |writer| {
            writer.tag_count(partition.diverging_epoch.iter().len() + partition.current_leader.iter().len());
            if let Some((epoch, end)) = partition.diverging_epoch {
                writer.tagged(DIVERGING_EPOCH_TAG, |field| {
                    field.i32(epoch.0);
                    field.i64(end.0);
                    field.no_tags();
                });
            }
            if let Some(leader) = partition.current_leader {
                leader.write(writer, LEADER_TAG);
            }
        });
    }

    #[inline]
    pub fn end_topic(&mut self, out: &mut Vec<u8>) {
        self.write(out, |writer| writer.no_tags());
    }

    #[inline]
    pub fn end(mut self, out: &mut Vec<u8>, endpoints: &[NodeEndpoint<'_>]) {
        let endpoints = if self.version >= ENDPOINTS_SINCE { endpoints } else { &[] };
        self.write(out, |writer| write_endpoints(writer, endpoints));
        set_size(out, self.start, self.total);
    }

    #[inline]
    fn write(&mut self, out: &mut Vec<u8>, fields: impl FnOnce(&mut Writer<'_>)) {
        let before = out.len();
        fields(&mut Writer::new(out, self.version >= FLEXIBLE_SINCE));
        self.total += out.len() - before;
    }
}
