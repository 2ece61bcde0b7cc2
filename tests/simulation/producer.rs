//! A pipelining producer. An idempotent one sends a batch until it is acknowledged; a plain one sends it once.
//! It talks to one broker at a time, about the partitions that it takes that broker to lead.

use crate::{
    caller::Caller,
    dice::{self, magnitude, one_in, pick, within},
    run::{Run, succeeded},
    truth::AsOf,
};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        InitProducerIdRequest, ProduceRequest, ProduceResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use penstock::{
    batch::{Builder, Codec, Producer},
    client::{ClientError, Connection, Pending},
    runtime,
    types::{PartitionKey, ProducerEpoch, ProducerId},
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    rc::Rc,
    sync::LazyLock,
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

struct InFlight {
    asked: AsOf,
    acks: i16,
    answer: Pending<ProduceRequest>,
}

/// What a request's answer calls for. The worst of its partitions decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    GoOn,
    FollowHint,
    BackOff,
}

struct Sender {
    run: Rc<Run>,
    caller: Caller,
    identity: Option<(ProducerId, ProducerEpoch)>,
    stream: u64,
    codec: Codec,
    window: usize,
    sequences: BTreeMap<PartitionKey, i32>,
    /// A broker accepts any sequence from a producer that it does not know, so a first batch goes alone.
    introduced: BTreeSet<PartitionKey>,
    /// Forfeited partitions that no longer know its sequence.
    abandoned: BTreeSet<PartitionKey>,
    /// For the broker that it talks to, and for the others.
    unanswered: VecDeque<Vec<Outgoing>>,
    parked: VecDeque<Vec<Outgoing>>,
}

pub async fn produce(run: Rc<Run>, idempotent: bool) {
    let mut sender = Sender::new(&run, idempotent).await;
    while !sender.parked.is_empty() || run.goes_on().await {
        sender.visit_a_leader().await;
    }
}

/// Has one more batch acknowledged on every partition.
pub async fn produce_everywhere(run: &Rc<Run>) {
    let mut sender = Sender::new(run, true).await;
    let keys = run.history.borrow().live_partitions();
    let batches = keys.into_iter().map(|key| sender.batch(key, 100)).collect();
    sender.parked.push_back(batches);
    while !sender.parked.is_empty() {
        let held = sender.visit_a_leader().await;
        assert!(held || run.is_cluster(), "no progress: a connection failed without a fault");
    }
}

impl Sender {
    async fn new(run: &Rc<Run>, idempotent: bool) -> Self {
        let (mut identity, mut caller) = (None, Caller::new(run));
        if idempotent {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            let answer =
                caller.insist(&request, 4, |answer| succeeded("InitProducerId", answer.error_code).then_some(answer));
            let answer = answer.await;
            run.history.borrow_mut().issued(answer.producer_id.0);
            identity = Some((ProducerId(answer.producer_id.0), ProducerEpoch(answer.producer_epoch)));
        }
        let codec = if one_in(2) { Codec::None } else { pick(&Codec::ALL) };
        let (sequences, introduced, abandoned, unanswered, parked) = Default::default();
        let (run, stream, window) = (run.clone(), runtime::random(), pick(&[1, 2, 5, 5]));
        Self { run, caller, identity, stream, codec, window, sequences, introduced, abandoned, unanswered, parked }
    }

    /// False if no connection could be made, or it failed.
    async fn visit_a_leader(&mut self) -> bool {
        let mut keys: Vec<_> = self.parked.iter().flatten().map(|batch| batch.key).collect();
        if keys.is_empty() || self.run.is_busy() && one_in(3) {
            keys.extend(self.run.history.borrow().live_partitions());
        }
        let mut outcome = None;
        if keys.is_empty() {
            dice::pause(self.run.think_time).await;
            return true;
        } else if self.caller.turn_to_leader(pick(&keys)).await.is_some()
            && let Some(connection) = self.caller.connection().await
        {
            self.unpark();
            let conversed = self.converse(&connection).await;
            outcome = conversed.inspect_err(|error| assert!(error.is_retriable(), "protocol: {error}")).ok();
            if outcome == Some(Next::GoOn) {
                self.caller.keep(connection);
            }
        }
        if self.identity.is_some() {
            self.run.count("produce requests sent again", self.unanswered.len() as u64);
            self.parked.append(&mut self.unanswered);
        } else if outcome != Some(Next::GoOn) {
            self.unanswered.clear();
            self.stream = runtime::random();
        }
        if self.run.is_cluster() {
            // A deleted topic has no leader to say so.
            let history = self.run.history.borrow();
            self.parked.iter_mut().for_each(|batches| batches.retain(|batch| !history.topics[&batch.key.topic].doomed));
            self.parked.retain(|batches| !batches.is_empty());
        }
        if outcome.is_none_or(|next| next == Next::BackOff) {
            self.caller.back_off().await;
        }
        outcome.is_some()
    }

    fn is_here(&self, key: PartitionKey) -> bool {
        self.caller.route(key).is_some_and(|route| route.leader == self.caller.broker)
    }

    fn unpark(&mut self) {
        for batches in mem::take(&mut self.parked) {
            let (here, elsewhere): (Vec<_>, _) = batches.into_iter().partition(|batch| self.is_here(batch.key));
            self.unanswered.extend(Some(here).filter(|batches| !batches.is_empty()));
            self.parked.extend(Some(elsewhere).filter(|batches| !batches.is_empty()));
        }
    }

    /// Returns when there is nothing left to do here, or when batches have to be sent again.
    async fn converse(&mut self, connection: &Connection) -> Result<Next, ClientError> {
        let resent = self.unanswered.iter().map(|batches| self.send(connection, batches));
        let mut in_flight: VecDeque<_> = resent.collect::<Result<_, _>>()?;
        let mut requests_left = if self.run.is_cluster() { magnitude(16) } else { i64::MAX };
        loop {
            while in_flight.len() < self.window && requests_left > 0 && self.run.is_busy() {
                dice::pause(self.run.think_time).await;
                let batches = self.next_request();
                if batches.is_empty() {
                    break;
                }
                requests_left -= 1;
                self.unanswered.push_back(batches);
                in_flight.push_back(self.send(connection, &self.unanswered[in_flight.len()])?);
            }
            let Some(InFlight { asked, acks, answer }) = in_flight.pop_front() else { return Ok(Next::GoOn) };
            match self.answered(asked, acks, answer.await?) {
                Next::GoOn => self.caller.progressed(),
                next => return Ok(next),
            }
        }
    }

    fn next_request(&mut self) -> Vec<Outgoing> {
        let mut keys = self.run.history.borrow().live_partitions();
        keys.retain(|key| self.is_here(*key) && !self.abandoned.contains(key));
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
        let is_compacted = self.run.history.borrow().topics[&key.topic].retention.compaction_lag_ms.is_some();
        for _ in 0..count {
            let value = &NOISE[within(0..=(NOISE.len() - size) as i64) as usize..][..size / count];
            let (timestamp, unique) = (runtime::wall_clock_ms() - magnitude(200), runtime::random().to_be_bytes());
            if is_compacted {
                let (name, value) = (format!("key-{}", magnitude(32)), Some(value).filter(|_| !one_in(4)));
                builder.push_with_headers(timestamp, Some(name.as_bytes()), value, &[(&unique, None)]);
            } else {
                builder.push(timestamp, Some(&unique), Some(value));
            }
        }
        let bytes = builder.finish().bytes().clone();
        if self.identity.is_none() && one_in(50) {
            let mut damaged = bytes.to_vec();
            damaged[bytes.len() - 1] ^= 1;
            return Outgoing { key, number: None, bytes: damaged.into() };
        }
        Outgoing { key, number: Some(self.run.history.borrow_mut().partition(key).sending(&bytes, self.stream)), bytes }
    }

    fn send(&self, to: &Connection, batches: &[Outgoing]) -> Result<InFlight, ClientError> {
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
        // The answer does not say which epoch it is from.
        let asked = (!self.run.is_cluster()).then(runtime::now);
        Ok(InFlight { asked, acks: request.acks, answer: to.send_version(&request, version)? })
    }

    /// Takes in the answer to the oldest request.
    fn answered(&mut self, asked: AsOf, acks: i16, response: ProduceResponse) -> Next {
        let (mut history, mut next) = (self.run.history.borrow_mut(), Next::GoOn);
        let mut batches = self.unanswered.pop_front().expect("it was sent");
        batches.retain(|&Outgoing { key, number, ref bytes }| {
            let topic = &history.topics[&key.topic];
            let answer = (response.responses.iter())
                .filter(|answer| key.topic == answer.topic_id.into() || answer.name == topic.name)
                .find_map(|answer| answer.partition_responses.iter().find(|answer| answer.index == key.index))
                .unwrap_or_else(|| panic!("protocol: Produce says nothing of {key}"));
            let (is_doomed, is_promise) = (topic.doomed, !topic.is_buffered || acks == -1);
            let (error, partition) = (ResponseError::try_from_code(answer.error_code), history.partition(key));
            let Some(number) = number else {
                assert!(error.is_some(), "invention: {key} accepted a damaged batch");
                return false;
            };
            if error.is_some() && is_doomed {
                return false;
            } else if error == Some(ResponseError::OutOfOrderSequenceNumber) && partition.is_forfeited {
                self.abandoned.insert(key);
                return false;
            } else if !succeeded("Produce", answer.error_code) {
                if error == Some(ResponseError::NotEnoughReplicas) && self.identity.is_none() {
                    partition.refused(number);
                    self.run.count("batches refused for too few replicas", 1);
                }
                let hint = &answer.current_leader;
                let is_news = self.caller.hinted(key, hint.leader_id.0, hint.leader_epoch);
                next = next.max(if is_news { Next::FollowHint } else { Next::BackOff });
                return true;
            }
            if is_promise {
                partition.placed(number, answer.base_offset);
            }
            partition.told_log_start(answer.log_start_offset, asked, self.run.clock_peak_ms());
            self.introduced.insert(key);
            self.run.count("batches acknowledged", 1);
            self.run.count("bytes acknowledged", bytes.len() as u64);
            false
        });
        if !batches.is_empty() {
            self.unanswered.push_front(batches);
        }
        next
    }
}
