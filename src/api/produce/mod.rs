//! Produce, 3 to 13. A request is validated and handed to the owners at once, and answered when all have committed.
//!
//! Departures: `acks=1` waits for the commit like `acks=all`, unless the topic is buffered; a timeout counts as at least
//! a second; a transactional batch is refused; of several records at fault, only the first is named.

mod first_batches;

pub use first_batches::FirstBatches;

use super::{
    error::{batch_code, partition_code, partition_code_for, unknown_topic_code},
    leaders::Hints,
};
use crate::{
    batch::{self, BatchError, Flags, Rules},
    metrics,
    protocol::{
        ProtocolError, RequestHeader, TopicRef,
        produce::{Partition, PartitionResponse, Request, Response},
    },
    runtime::{
        self, Instant,
        sync::{Grant, Signal},
    },
    shard::{Acks, Appends, Route, Shard},
    types::{PartitionKey, TopicId},
};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use std::{ops::Range, rc::Rc, time::Duration};

/// Topics and partitions in one request.
const ITEMS_MAX: usize = 200_000;
/// What a topic or partition may take in the outline and the answer, where a refusal has its message.
const ITEM_BYTES: usize = 256;
/// An answer that may be larger waits for the memory of replies, and is charged to it from the start.
const UNCHARGED_BYTES_MAX: usize = 256 << 10;
/// Below this size, a request is validated too quickly to be worth a look at the clock.
const PACED_BYTES_MIN: usize = 128 << 10;
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
const STORAGE_ERROR_SINCE: i16 = 4;
const ZSTD_SINCE: i16 = 7;

/// A request that awaits its answer.
pub struct Pending {
    appends: Appends,
    correlation_id: i32,
    version: i16,
    wants_reply: bool,
    timeout: Duration,
    /// When it was first seen waiting. Most requests are answered before anybody looks.
    waits_since: Option<Instant>,
    has_timed_out: bool,
    outline: Outline,
    _charge: Option<Grant>,
}

/// What the answer repeats of the request. A connection uses these again.
#[derive(Default)]
pub struct Outline {
    names: String,
    topics: Vec<(Topic, usize)>,
    /// Those that were not refused have an outcome in `appends`.
    partitions: Vec<(i32, Option<Refusal>)>,
}

enum Topic {
    Name(Range<usize>),
    Id(TopicId),
}

#[derive(Clone, Copy)]
enum Refusal {
    Code(ResponseError),
    Batch(BatchError),
}

/// With `acks=0`, closing the connection is the only way to report a failure.
#[derive(Debug, thiserror::Error)]
#[error("a write with acks=0 failed")]
pub struct Unacknowledged;

/// `done` is raised when the request may be ready.
pub async fn begin(
    shard: &Rc<Shard>,
    header: &RequestHeader<'_>,
    (frame, body): (&Bytes, &[u8]),
    (mut outline, first_batches): (Outline, &mut FirstBatches),
    done: &Rc<Signal>,
) -> Result<Pending, ProtocolError> {
    let request = Request::parse(body, header.version)?;
    if frame.len() > ITEMS_MAX
        && request.topics.clone().map(|topic| 1 + topic.partitions.len()).sum::<usize>() > ITEMS_MAX
    {
        return Err(ProtocolError::Undecodable(format!("it names over {ITEMS_MAX} partitions").into()));
    }
    let acks = if request.acks == -1 { Acks::All } else { Acks::Leader };
    let (view, now_ms, appends) = (shard.view(), runtime::wall_clock_ms(), Appends::new(shard, acks, done.clone()));
    let (mut unpaced_bytes, mut answer_bytes, mut charge) = (0, 0, None);
    for topic in request.topics.clone() {
        answer_bytes += topic_answer_bytes(topic.topic, topic.partitions.len());
        if answer_bytes > UNCHARGED_BYTES_MAX && charge.is_none() {
            let bytes = request.topics.clone().map(|topic| topic_answer_bytes(topic.topic, topic.partitions.len()));
            shard.memory.output.has_room().await;
            charge = Some(shard.memory.output.force(bytes.sum()));
        }
        outline.add_topic(topic.topic, topic.partitions.len());
        let route = match view.route(topic.topic) {
            None => Err(unknown_topic_code(topic.topic)),
            _ if !matches!(request.acks, -1..=1) => Err(ResponseError::InvalidRequiredAcks),
            Some(route) if route.is_internal => Err(ResponseError::InvalidTopicException),
            Some(route) => Ok((route, rules(route, header.version, now_ms))),
        };
        for Partition { index, records } in topic.partitions {
            let submit = async {
                let records = records.unwrap_or_default();
                let found = route.as_ref().map_err(|code| *code).and_then(|(route, rules)| {
                    Ok((route.id, rules, route.owner(index).ok_or_else(|| partition_code(route.missing(index)))?))
                });
                let (id, rules, owner) = found.map_err(|code| {
                    first_batches.refuse(topic.topic, index, records, now_ms);
                    Refusal::Code(code)
                })?;
                let batch = batch::validate(frame.slice_ref(records), rules).await.map_err(Refusal::Batch)?;
                if batch.header().flags.contains(Flags::TRANSACTIONAL) {
                    return Err(Refusal::Code(ResponseError::InvalidTxnState));
                }
                // Compressed bytes may stand for many times as much work.
                unpaced_bytes += batch.len() * if batch.header().codec == batch::Codec::None { 1 } else { 16 };
                let key = PartitionKey { topic: id, index };
                if let Some(refused) = first_batches.before(topic.topic, index, batch.header(), now_ms) {
                    appends.await_retry(owner, key, refused);
                }
                appends.submit(owner, key, batch, now_ms);
                Ok(())
            };
            let refusal = submit.await.err();
            outline.partitions.push((index, refusal));
            if unpaced_bytes >= PACED_BYTES_MIN || refusal.is_some() {
                unpaced_bytes = 0;
                runtime::pace().await;
            }
        }
    }
    let (correlation_id, version) = (header.correlation_id, header.version);
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64).max(TIMEOUT_MIN);
    Ok(Pending {
        appends,
        correlation_id,
        version,
        wants_reply: request.acks != 0,
        timeout,
        waits_since: None,
        has_timed_out: false,
        outline,
        _charge: charge,
    })
}

fn topic_answer_bytes(topic: TopicRef<'_>, partitions: usize) -> usize {
    let name_bytes = if let TopicRef::Name(name) = topic { name.len() } else { 0 };
    2 * name_bytes + (1 + partitions) * ITEM_BYTES
}

fn rules(route: &Route, version: i16, now_ms: i64) -> Rules {
    let config = &route.config;
    Rules {
        now_ms,
        message_bytes_max: config.message_bytes_max,
        decompressed_bytes_max: config.decompressed_bytes_max,
        compacted: config.cleanup_compact,
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        zstd_allowed: version >= ZSTD_SINCE,
    }
}

impl Pending {
    pub fn is_ready(&self) -> bool {
        self.has_timed_out || self.appends.is_done()
    }

    /// Makes it ready, with what has not been committed as timed out, if it has waited too long. A producer that takes
    /// no reply has no use for that.
    pub fn expire(&mut self, now: Instant) {
        self.has_timed_out = self.wants_reply && now - *self.waits_since.get_or_insert(now) >= self.timeout;
    }

    /// How many partitions the answer lists.
    pub fn size(&self) -> usize {
        self.outline.topics.len() + self.outline.partitions.len()
    }

    /// Appends the answer to `out`, once it is ready.
    pub fn finish(
        mut self,
        shard: &Shard,
        listener: &str,
        throttle_time_ms: i32,
        out: &mut Vec<u8>,
    ) -> Result<Outline, Unacknowledged> {
        assert!(self.is_ready(), "a write would be acknowledged before its commit");
        if self.wants_reply {
            self.reply(Hints::new(shard, listener), throttle_time_ms, out);
        } else if self.outline.partitions.iter().any(|(_, refusal)| refusal.is_some())
            || self.appends.outcomes().iter().any(Result::is_err)
        {
            return Err(Unacknowledged);
        }
        self.outline.clear();
        Ok(self.outline)
    }

    fn reply(&self, mut hints: Hints<'_>, throttle_time_ms: i32, out: &mut Vec<u8>) {
        let Outline { names, topics, partitions } = &self.outline;
        let outcomes = self.appends.outcomes();
        let (mut partitions, mut outcomes) = (partitions.iter(), outcomes.iter());
        let mut response = Response::begin(out, self.version, self.correlation_id, topics.len());
        for (topic, count) in topics {
            let topic = match topic {
                Topic::Name(range) => TopicRef::Name(&names[range.clone()]),
                Topic::Id(id) => TopicRef::Id(*id),
            };
            response.topic(topic, *count);
            for &(index, refusal) in partitions.by_ref().take(*count) {
                let mut failure = |code: ResponseError| {
                    metrics::record(|tally| *tally.produce_errors.entry(code.code()).or_default() += 1);
                    let current_leader = hints.leader(code, topic, index);
                    PartitionResponse { index, error_code: code.code(), current_leader, ..Default::default() }
                };
                match refusal.ok_or_else(|| outcomes.next().expect("an outcome for each batch submitted")) {
                    Err(Ok(appended)) => response.partition(&PartitionResponse {
                        index,
                        base_offset: Some(appended.base_offset),
                        log_append_time: appended.log_append_time,
                        log_start: Some(appended.log_start),
                        ..Default::default()
                    }),
                    Err(Err(error)) => {
                        response.partition(&failure(partition_code_for(*error, self.version >= STORAGE_ERROR_SINCE)))
                    }
                    Ok(Refusal::Code(code)) => response.partition(&failure(code)),
                    Ok(Refusal::Batch(error)) => {
                        let message = error.to_string();
                        let record = error.record_index().map(|index| (index, Some(&*message)));
                        let (record_errors, error_message) = (record.as_slice(), Some(&*message));
                        response.partition(&PartitionResponse {
                            record_errors,
                            error_message,
                            ..failure(batch_code(error))
                        });
                    }
                }
            }
            response.end_topic();
        }
        response.end(throttle_time_ms, &hints.endpoints());
    }
}

impl Outline {
    fn add_topic(&mut self, topic: TopicRef<'_>, partitions: usize) {
        let topic = match topic {
            TopicRef::Id(id) => Topic::Id(id),
            TopicRef::Name(name) => {
                self.names.push_str(name);
                Topic::Name(self.names.len() - name.len()..self.names.len())
            }
        };
        self.topics.push((topic, partitions));
    }

    /// Keeps no more than a usual request needs.
    fn clear(&mut self) {
        self.names.clear();
        self.names.shrink_to(256);
        self.topics.clear();
        self.topics.shrink_to(8);
        self.partitions.clear();
        self.partitions.shrink_to(128);
    }
}
