//! A producer whose record number n must be at offset n.

use super::site::{Site, topic, wait_for};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, ProduceRequest,
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use penstock::{
    batch::{self, Builder, Producer},
    client::Connection,
    runtime::{self, Task},
    types::{ProducerEpoch, ProducerId},
};
use std::{cell::Cell, rc::Rc, time::Duration};

const VALUE_BYTES: usize = 1000;
const FILL_VALUE_BYTES: usize = 20_000;
/// These come first, and are large, so that there is more to move than empty stores take.
pub const FILL: i64 = 60;
const IN_FLIGHT: i64 = 3;

pub struct Writer {
    pub acknowledged: Rc<Cell<i64>>,
    pub pause: Rc<Cell<Duration>>,
    index: i32,
    is_over: Rc<Cell<bool>>,
    task: Task<()>,
}

pub fn request(index: i32, sequence: Option<i64>, key: Option<&[u8]>, value: Option<&[u8]>) -> ProduceRequest {
    let mut builder = Builder::default();
    let producer = |sequence| Producer { id: ProducerId(7), epoch: ProducerEpoch(0), base_sequence: sequence as i32 };
    builder.set_producer(sequence.map(producer));
    builder.push(runtime::wall_clock_ms(), key, value);
    let records = Some(builder.finish().bytes().clone());
    let partition = PartitionProduceData::default().with_index(index).with_records(records);
    let topic = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(2000).with_topic_data(vec![topic])
}

pub fn value(number: i64) -> Vec<u8> {
    number.to_be_bytes().repeat(if number < FILL { FILL_VALUE_BYTES } else { VALUE_BYTES } / 8)
}

impl Site {
    pub async fn produce(&self, id: usize, request: &ProduceRequest) -> Result<i64, ResponseError> {
        let answer = &self.call(id, request, 9).await.responses[0].partition_responses[0];
        ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
    }

    /// The records from `from` to `end` at one broker, which may be a follower: each one's offset, key and value.
    pub async fn records(
        &self,
        id: usize,
        index: i32,
        from: i64,
        end: i64,
    ) -> Vec<(i64, Option<Bytes>, Option<Bytes>)> {
        let (mut records, mut next) = (Vec::new(), from);
        while next < end {
            let partition = FetchPartition::default().with_partition(index).with_partition_max_bytes(1 << 20);
            let listed =
                FetchTopic::default().with_topic(topic()).with_partitions(vec![partition.with_fetch_offset(next)]);
            let request = FetchRequest::default().with_topics(vec![listed]);
            let fetch = async || {
                let answer = self.try_call(id, &request, 12).await?.responses.pop()?.partitions.pop()?;
                let error = ResponseError::try_from_code(answer.error_code);
                assert!(error.is_none_or(|error| error.is_retriable()), "loss: {error:?} at offset {next}");
                answer.records.filter(|bytes| !bytes.is_empty())
            };
            for (header, bytes) in batch::split(&wait_for("records", fetch).await) {
                for record in batch::records(bytes).unwrap().iter() {
                    let (key, value) =
                        (record.key.map(Bytes::copy_from_slice), record.value.map(Bytes::copy_from_slice));
                    records.push((record.offset.0, key, value));
                }
                next = header.end().0;
            }
        }
        records
    }

    pub async fn check(&self, index: i32, from: i64, end: i64) {
        for id in 0..self.brokers {
            let found = self.records(id, index, from, end).await;
            let expected = (from..end).map(|number| (number, None, Some(Bytes::from(value(number)))));
            assert!(found.into_iter().eq(expected), "loss: broker {id} does not have the records {from}..{end}");
        }
    }
}

impl Writer {
    /// An idempotent one with several batches in flight. Returns when the large records are written.
    pub async fn start(site: &Rc<Site>, index: i32) -> Self {
        Self::start_as(site, index, true).await
    }

    /// One that is not idempotent has one batch in flight, and sends it again after any error.
    pub async fn start_as(site: &Rc<Site>, index: i32, is_idempotent: bool) -> Self {
        let (acknowledged, is_over): (Rc<Cell<i64>>, Rc<Cell<bool>>) = Default::default();
        let pause = Rc::new(Cell::new(Duration::ZERO));
        let (site, count, stop, rest) = (site.clone(), acknowledged.clone(), is_over.clone(), pause.clone());
        let task = runtime::spawn(async move {
            loop {
                if let Some(leader) = site.leader(index).await {
                    while write(&leader, index, &count, is_idempotent).await.is_some() {
                        if stop.get() {
                            return;
                        }
                        runtime::sleep(rest.get()).await;
                    }
                }
                runtime::sleep(Duration::from_millis(50)).await;
            }
        });
        let writer = Self { acknowledged, pause, index, is_over, task };
        writer.await_count(FILL).await;
        writer.pause.set(Duration::from_millis(5));
        writer
    }

    pub async fn await_progress(&self) {
        self.await_count(self.acknowledged.get() + 2 * IN_FLIGHT).await;
    }

    /// Stops with no batch in doubt, and gives the number of records.
    pub async fn stop(self) -> i64 {
        self.await_progress().await;
        self.is_over.set(true);
        self.task.await;
        self.acknowledged.get()
    }

    /// Stops, and checks that every broker has every record.
    pub async fn finish(self, site: &Site) -> i64 {
        let (index, end) = (self.index, self.stop().await);
        site.check(index, 0, end).await;
        end
    }

    async fn await_count(&self, count: i64) {
        wait_for("writes", async || (self.acknowledged.get() >= count).then_some(())).await;
    }
}

async fn write(leader: &Connection, index: i32, acknowledged: &Cell<i64>, is_idempotent: bool) -> Option<()> {
    let first = acknowledged.get();
    let send =
        |number| leader.send_version(&request(index, is_idempotent.then_some(number), None, Some(&value(number))), 9);
    let sent: Vec<_> = (first..first + if is_idempotent { IN_FLIGHT } else { 1 }).map(send).collect();
    for (number, pending) in (first..).zip(sent) {
        let answer = &pending.ok()?.await.ok()?.responses[0].partition_responses[0];
        if let Some(error) = ResponseError::try_from_code(answer.error_code) {
            assert!(error.is_retriable(), "protocol: record {number} got {error}");
            return None;
        }
        assert_eq!(answer.base_offset, number, "order: a record was lost or repeated");
        acknowledged.set(number + 1);
    }
    Some(())
}
