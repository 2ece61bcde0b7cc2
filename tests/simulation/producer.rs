//! A pipelining producer. An idempotent one sends a batch until it is acknowledged; a plain one sends it once.

use crate::{
    dice::{self, magnitude, one_in, pick, within},
    run::{Caller, Run, succeeded},
};
use bytes::Bytes;
use kafka_protocol::messages::{
    InitProducerIdRequest, ProduceRequest, ProduceResponse,
    produce_request::{PartitionProduceData, TopicProduceData},
};
use penstock::{
    batch::{Builder, Codec, Producer},
    client::{ClientError, Connection, Pending},
    runtime::{self, Instant},
    types::{PartitionKey, ProducerEpoch, ProducerId},
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    sync::LazyLock,
    time::Duration,
};

const VERSION_ZSTD: i64 = 7;
const VERSION_TOPIC_IDS: i16 = 13;
/// Compressing more would take most of a seed's time.
const COMPRESSED_BYTES_MAX: usize = 4000;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 1 << 20];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

struct Outgoing {
    key: PartitionKey,
    /// `None` for a batch that was damaged on purpose, and must be refused.
    number: Option<usize>,
    bytes: Bytes,
}

struct Sender {
    run: Rc<Run>,
    identity: Option<(ProducerId, ProducerEpoch)>,
    stream: u64,
    codec: Codec,
    window: usize,
    sequences: BTreeMap<PartitionKey, i32>,
    /// A broker accepts any sequence from a producer that it does not know, so a first batch goes alone.
    introduced: BTreeSet<PartitionKey>,
    unanswered: VecDeque<Vec<Outgoing>>,
}

pub async fn produce(run: Rc<Run>, idempotent: bool) {
    let mut sender = Sender::new(&run, idempotent).await;
    while !sender.unanswered.is_empty() || run.goes_on().await {
        let connection = run.connect().await;
        if let Err(error) = sender.converse(&connection).await {
            assert!(error.is_retriable(), "protocol: {error}");
        }
        if idempotent {
            run.count("produce requests sent again", sender.unanswered.len() as u64);
        } else {
            sender.unanswered.clear();
            sender.stream = runtime::random();
        }
        runtime::sleep(Duration::from_millis(2)).await;
    }
}

/// Has one more batch acknowledged on every partition.
pub async fn produce_everywhere(run: &Rc<Run>) {
    let mut sender = Sender::new(run, true).await;
    let keys = run.history.borrow().live_partitions();
    let batches = keys.into_iter().map(|key| sender.batch(key, 100)).collect();
    sender.unanswered.push_back(batches);
    while !sender.unanswered.is_empty() {
        sender.converse(&run.connect().await).await.expect("no progress: a connection failed without a fault");
    }
}

impl Sender {
    async fn new(run: &Rc<Run>, idempotent: bool) -> Self {
        let mut identity = None;
        if idempotent {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let mut caller = Caller::new(run);
            let answer =
                caller.insist(&request, 4, |answer| succeeded("InitProducerId", answer.error_code).then_some(answer));
            let answer = answer.await;
            run.history.borrow_mut().issued(answer.producer_id.0);
            identity = Some((ProducerId(answer.producer_id.0), ProducerEpoch(answer.producer_epoch)));
        }
        let codec = if one_in(2) { Codec::None } else { pick(&Codec::ALL) };
        let (sequences, introduced, unanswered) = Default::default();
        let (stream, window) = (runtime::random(), pick(&[1, 2, 5, 5]));
        Self { run: run.clone(), identity, stream, codec, window, sequences, introduced, unanswered }
    }

    /// Returns when there is nothing left to do, or when batches have to be sent again.
    async fn converse(&mut self, connection: &Connection) -> Result<(), ClientError> {
        let resent = self.unanswered.iter().map(|batches| self.send(connection, batches));
        let mut in_flight: VecDeque<_> = resent.collect::<Result<_, _>>()?;
        loop {
            while in_flight.len() < self.window && self.run.is_busy() {
                dice::pause(self.run.think_time).await;
                let batches = self.next_request();
                if batches.is_empty() {
                    break;
                }
                self.unanswered.push_back(batches);
                in_flight.push_back(self.send(connection, &self.unanswered[in_flight.len()])?);
            }
            match in_flight.pop_front() {
                Some((asked, answer)) => {
                    if !self.answered(asked, answer.await?) {
                        return Ok(());
                    }
                }
                None if self.run.goes_on().await => runtime::sleep(Duration::from_millis(2)).await,
                None => return Ok(()),
            }
        }
    }

    fn next_request(&mut self) -> Vec<Outgoing> {
        let mut keys = self.run.history.borrow().live_partitions();
        let is_unanswered = |key: &PartitionKey| self.unanswered.iter().flatten().any(|batch| batch.key == *key);
        keys.retain(|key| self.identity.is_none() || self.introduced.contains(key) || !is_unanswered(key));
        let chosen: BTreeSet<_> = (0..magnitude(4).min(keys.len() as i64)).map(|_| pick(&keys)).collect();
        let size = |most| if one_in(4) { within(1..=most) } else { magnitude(most) } as usize;
        chosen.into_iter().map(|key| self.batch(key, size(self.run.batch_bytes_max))).collect()
    }

    fn batch(&mut self, key: PartitionKey, size: usize) -> Outgoing {
        let mut builder = Builder::new(if size <= COMPRESSED_BYTES_MAX { self.codec } else { Codec::None });
        let (count, sequence) = (magnitude(8) as usize, self.sequences.entry(key).or_default());
        builder.set_producer(self.identity.map(|(id, epoch)| Producer { id, epoch, base_sequence: *sequence }));
        *sequence += count as i32;
        for _ in 0..count {
            let value = &NOISE[within(0..=(NOISE.len() - size) as i64) as usize..][..size / count];
            builder.push(
                runtime::wall_clock_ms() - magnitude(200),
                Some(&runtime::random().to_be_bytes()),
                Some(value),
            );
        }
        let bytes = builder.finish().bytes().clone();
        if self.identity.is_none() && one_in(50) {
            let mut damaged = bytes.to_vec();
            damaged[bytes.len() - 1] ^= 1;
            return Outgoing { key, number: None, bytes: damaged.into() };
        }
        Outgoing { key, number: Some(self.run.history.borrow_mut().partition(key).sending(&bytes, self.stream)), bytes }
    }

    fn send(&self, to: &Connection, batches: &[Outgoing]) -> Result<(Instant, Pending<ProduceRequest>), ClientError> {
        let history = self.run.history.borrow();
        let topics = batches.chunk_by(|one, next| one.key.topic == next.key.topic).map(|batches| {
            let data = |batch: &Outgoing| {
                PartitionProduceData::default().with_index(batch.key.index).with_records(Some(batch.bytes.clone()))
            };
            TopicProduceData::default()
                .with_name(history.topics[&batches[0].key.topic].name.clone())
                .with_topic_id(batches[0].key.topic.into())
                .with_partition_data(batches.iter().map(data).collect())
        });
        let request = ProduceRequest::default()
            .with_acks(if self.identity.is_some() { -1 } else { pick(&[-1, 1]) })
            .with_timeout_ms(to.options().broker_timeout_ms())
            .with_topic_data(topics.collect());
        let by_name = batches.iter().all(|batch| history.topics[&batch.key.topic].lasting);
        let version = if by_name { within(VERSION_ZSTD..=VERSION_TOPIC_IDS.into()) as i16 } else { VERSION_TOPIC_IDS };
        Ok((runtime::now(), to.send_version(&request, version)?))
    }

    /// Takes in the answer to the oldest request. False if some of it failed.
    fn answered(&mut self, asked: Instant, response: ProduceResponse) -> bool {
        let mut history = self.run.history.borrow_mut();
        let mut batches = self.unanswered.pop_front().expect("it was sent");
        batches.retain(|Outgoing { key, number, bytes }| {
            let topic = &history.topics[&key.topic];
            let answer = (response.responses.iter())
                .filter(|answer| key.topic == answer.topic_id.into() || answer.name == topic.name)
                .find_map(|answer| answer.partition_responses.iter().find(|answer| answer.index == key.index))
                .unwrap_or_else(|| panic!("protocol: Produce says nothing of {key}"));
            let Some(number) = *number else {
                assert_ne!(answer.error_code, 0, "invention: {key} accepted a damaged batch");
                return false;
            };
            if topic.doomed && answer.error_code != 0 || !succeeded("Produce", answer.error_code) {
                return !topic.doomed;
            }
            history.partition(*key).placed(number, answer.base_offset);
            history.partition(*key).told_log_start(answer.log_start_offset, asked, self.run.clock_peak_ms());
            self.introduced.insert(*key);
            self.run.count("batches acknowledged", 1);
            self.run.count("bytes acknowledged", bytes.len() as u64);
            false
        });
        let done = batches.is_empty();
        if !done {
            self.unanswered.push_front(batches);
        }
        done
    }
}
