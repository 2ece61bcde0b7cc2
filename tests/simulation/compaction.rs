//! One compacted partition on three brokers that crash, stay away and lose their disks.

use crate::{
    broker::{Broker, Installation, PORT},
    dice::{self, one_in, pick, within},
    seeds::{self, Tally},
};
use kafka_protocol::{
    messages::{
        CreateTopicsRequest, FetchRequest, MetadataRequest, ProduceRequest, TopicName,
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig},
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::Request,
};
use penstock::{
    batch::{self, Builder, Codec, Producer},
    client::{Connection, Options},
    runtime::{
        self,
        sim::{self, Sim},
    },
    types::{ProducerEpoch, ProducerId},
};
use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

const CONTROLLER: usize = 3;
const PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(120);

/// A key, and whether it has a value. The value is the record's offset.
type Record = (u32, bool);

/// Brokers 0, 1 and 2 hold the partition, in that order.
struct Rig {
    installations: Vec<Installation>,
    nodes: Vec<Broker>,
    /// By offset.
    written: Vec<Record>,
}

fn topic() -> TopicName {
    TopicName("t".into())
}

async fn seconds(count: u64) {
    runtime::sleep(Duration::from_secs(count)).await;
}

async fn insist<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let began = runtime::now();
    loop {
        if let Some(outcome) = attempt().await {
            return outcome;
        }
        assert!(began.elapsed() < PATIENCE, "no progress: waiting for {what}");
        runtime::sleep(PAUSE).await;
    }
}

impl Rig {
    async fn start(sim: &Sim, config: &[(&'static str, &'static str)]) -> Self {
        let hosts = [(); 4].map(|()| sim.add_host());
        let install = |id: usize| {
            let (role, listener, port) =
                if id == CONTROLLER { ("controller", "CONTROLLER", 9093) } else { ("broker", "PLAINTEXT", PORT) };
            let role = [
                ("node.id", id.to_string()),
                ("process.roles", role.into()),
                ("listeners", format!("{listener}://{}:{port}", hosts[id].ip())),
                ("controller.listener.names", "CONTROLLER".into()),
                ("controller.quorum.voters", format!("{CONTROLLER}@{}:9093", hosts[CONTROLLER].ip())),
                ("store.extent.bytes", "65536".into()),
                ("log.cleaner.backoff.ms", "500".into()),
            ];
            Installation::in_role(hosts[id].clone(), role.into())
        };
        let mut installations: Vec<_> = (0..hosts.len()).map(install).collect();
        let nodes = installations.iter_mut().map(Installation::start).collect();
        let rig = Self { installations, nodes, written: Vec::new() };
        seconds(2).await;
        let config = [("cleanup.policy", "compact")]
            .iter()
            .chain(config)
            .map(|&(key, value)| CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into())));
        let replicas = CreatableReplicaAssignment::default().with_broker_ids([0, 1, 2].map(Into::into).into());
        let new = CreatableTopic::default().with_name(topic()).with_assignments(vec![replicas]);
        let new = new.with_num_partitions(-1).with_replication_factor(-1).with_configs(config.collect());
        let created = rig.call(0, &CreateTopicsRequest::default().with_topics(vec![new]), 7).await;
        assert_eq!(created.unwrap().topics[0].error_code, 0);
        rig
    }

    async fn call<R: Request>(&self, id: usize, request: &R, version: i16) -> Option<R::Response> {
        let address = SocketAddr::new(self.installations[id].host.ip(), PORT);
        let options = Options { request_timeout: Duration::from_secs(5), ..Options::default() };
        Connection::connect(address, &options).await.ok()?.send_version(request, version).ok()?.await.ok()
    }

    async fn restart(&mut self, id: usize) {
        self.nodes[id].process.kill();
        self.installations[id].host.drained().await;
        self.nodes[id] = self.installations[id].start();
    }

    /// As one idempotent producer, whose state has to outlast compaction and copying.
    async fn write(&mut self, records: &[Record]) {
        let (mut builder, base) = (Builder::new(pick(&Codec::ALL)), self.written.len());
        builder.set_producer(Some(Producer { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence: base as i32 }));
        for (offset, (key, has_value)) in (base as u64..).zip(records) {
            let value = offset.to_be_bytes();
            builder.push(runtime::wall_clock_ms(), Some(&key.to_be_bytes()), has_value.then_some(&value[..]));
        }
        let partition = PartitionProduceData::default().with_records(Some(builder.finish().bytes().clone()));
        let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(3000).with_topic_data(vec![data]);
        let send = async || {
            for id in 0..CONTROLLER {
                let Some(answer) = self.call(id, &request, 9).await else { continue };
                let answer = &answer.responses[0].partition_responses[0];
                if answer.error_code == 0 {
                    return Some(answer.base_offset);
                }
            }
            None
        };
        assert_eq!(insist("a write", send).await, base as i64, "repeat: a batch is not where it belongs");
        self.written.extend(records);
    }

    /// The offsets of one replica's records, if it serves and has all.
    async fn read(&self, id: usize) -> Option<Vec<usize>> {
        let (mut offsets, mut next) = (Vec::new(), 0);
        while next < self.written.len() as i64 {
            let partition = FetchPartition::default().with_fetch_offset(next).with_partition_max_bytes(20_000);
            let wanted = FetchTopic::default().with_topic(topic()).with_partitions(vec![partition]);
            let mut answer = self.call(id, &FetchRequest::default().with_topics(vec![wanted]), 12).await?;
            let answer = answer.responses.pop()?.partitions.pop()?;
            if answer.error_code != 0 || answer.high_watermark <= next {
                return None;
            }
            let start = next;
            for (header, bytes) in batch::split(&answer.records.unwrap_or_default()) {
                assert!(header.end().0 > next, "order: broker {id} went back to {}", header.base_offset);
                for record in batch::records(bytes).unwrap().iter() {
                    let (offset, (key, has_value)) = (record.offset.0, self.written[record.offset.0 as usize]);
                    let value = offset.to_be_bytes();
                    let expected = (Some(&key.to_be_bytes()[..]), has_value.then_some(&value[..]));
                    assert_eq!((record.key, record.value), expected, "invention: at {offset} of broker {id}");
                    offsets.push(offset as usize);
                }
                next = header.end().0;
            }
            assert!(next > start, "no progress: broker {id} has nothing to read at {next}");
        }
        Some(offsets)
    }

    /// The offsets of the newest record of each key that is not deleted.
    fn live(&self, offsets: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let newest: BTreeMap<_, _> = offsets.into_iter().map(|offset| (self.written[offset].0, offset)).collect();
        let mut live: Vec<_> = newest.into_values().filter(|offset| self.written[*offset].1).collect();
        live.sort_unstable();
        live
    }

    /// Waits until these replicas hold the live records and no others.
    async fn await_compacted(&self, ids: &[usize]) {
        let live = self.live(0..self.written.len());
        for &id in ids {
            let read = async || self.read(id).await.filter(|offsets| *offsets == self.live(offsets.iter().copied()));
            let offsets = insist("compaction", read).await;
            let differs = |a: &[usize], b: &[usize]| a.iter().find(|offset| b.binary_search(offset).is_err()).copied();
            assert_eq!(differs(&live, &offsets), None, "loss: broker {id} lacks a key's newest record");
            assert_eq!(differs(&offsets, &live), None, "resurrection: broker {id} has a key that was deleted");
        }
    }

    async fn await_in_sync(&self) {
        let all = async || {
            for id in 0..CONTROLLER {
                let metadata = self.call(id, &MetadataRequest::default().with_topics(None), 9).await?;
                (metadata.topics.first()?.partitions.first()?.isr_nodes.len() == 3).then_some(())?;
            }
            Some(())
        };
        insist("all replicas", all).await
    }
}

const EAGER: [(&str, &str); 3] =
    [("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0"), ("delete.retention.ms", "1000")];

fn on_rigs(config: &'static [(&str, &str)], test: impl AsyncFn(Rig) + Copy + 'static) {
    (0..3).for_each(|seed| sim::run(seed, async move |sim| test(Rig::start(&sim, config).await).await));
}

#[test]
fn a_replica_that_was_away_while_a_tombstone_came_and_went_does_not_bring_the_key_back() {
    on_rigs(&EAGER, async |mut rig| {
        rig.write(&[(1, true), (2, true)]).await;
        rig.await_compacted(&[0, 1, 2]).await;
        rig.nodes[2].process.kill();
        rig.write(&[(1, false), (3, true)]).await;
        rig.await_compacted(&[0, 1]).await;

        // Whoever leads next knows of the tombstone only from its disk.
        seconds(1).await;
        for id in [0, 1, 2] {
            rig.restart(id).await;
        }
        rig.await_compacted(&[0, 1, 2]).await;
    });
}

#[test]
fn a_leader_that_only_copied_the_compacted_log_does_not_let_an_absent_replica_keep_the_key() {
    on_rigs(&EAGER, async |mut rig| {
        rig.write(&[(1, true), (2, true)]).await;
        rig.await_compacted(&[0, 1, 2]).await;
        rig.nodes[2].process.kill();
        for record in [(1, false), (3, true), (3, true), (3, true), (3, true), (3, true), (3, true)] {
            rig.write(&[record]).await;
        }
        rig.await_compacted(&[0, 1]).await;

        rig.nodes[1].process.kill();
        rig.installations[1].host.wipe_disk();
        // What it has learnt from the holes has to outlast a crash too.
        for _ in 0..2 {
            rig.restart(1).await;
            rig.await_compacted(&[1]).await;
            seconds(3).await;
        }
        rig.nodes[0].process.kill();
        rig.restart(2).await;
        rig.await_compacted(&[1, 2]).await;
        rig.write(&[(4, true)]).await;
    });
}

#[test]
fn records_wait_for_the_minimum_lag() {
    const CONFIG: &[(&str, &str)] = &[("segment.ms", "1"), ("min.compaction.lag.ms", "30000")];
    on_rigs(CONFIG, async |mut rig| {
        rig.write(&[(1, true), (1, true)]).await;
        seconds(29).await;
        assert_eq!(rig.read(0).await, Some(vec![0, 1]));
        seconds(3).await;
        assert_eq!(rig.read(0).await, Some(vec![1]));
    });
}

#[test]
fn the_maximum_lag_is_met_on_every_replica_of_a_quiet_partition() {
    const CONFIG: &[(&str, &str)] =
        &[("min.cleanable.dirty.ratio", "1"), ("min.compaction.lag.ms", "5000"), ("max.compaction.lag.ms", "20000")];
    on_rigs(CONFIG, async |mut rig| {
        for round in 1..=2 {
            rig.write(&[(1, true), (1, true)]).await;
            seconds(14).await;
            rig.write(&[(10 + round, true)]).await;
            seconds(8).await;
            for id in 0..CONTROLLER {
                assert_eq!(rig.read(id).await, Some(rig.live(0..rig.written.len())));
            }
        }
    });
}

async fn scenario(sim: Sim) -> Tally {
    let (mut rig, mut tally) = (Rig::start(&sim, &EAGER).await, Tally::new());
    let (keys, mut away) = (pick(&[5, 50, 5000]), None);
    for _ in 0..25 {
        for _ in 0..within(0..=8) {
            let any = |_| (within(0..=keys) as u32, !one_in(3));
            rig.write(&Vec::from_iter((0..dice::magnitude(keys.min(1000))).map(any))).await;
        }
        dice::pause(Duration::from_secs(8)).await;
        if let Some(id) = away.take_if(|_| one_in(3)) {
            rig.restart(id).await;
        }
        let id = within(0..=2) as usize;
        let fault = match within(0..=7) {
            0 if away != Some(id) => {
                rig.restart(id).await;
                "kills"
            }
            1 if away != Some(id) => {
                let host = &rig.installations[id].host;
                runtime::timeout(Duration::from_secs(3), host.disk().after_operations(within(1..=20) as u64, "")).await;
                host.cut_power();
                rig.restart(id).await;
                "power cuts"
            }
            2 | 3 if away.is_none() => {
                rig.await_in_sync().await;
                rig.nodes[id].process.kill();
                away = Some(id);
                "absences"
            }
            4 if away.is_none() => {
                rig.await_in_sync().await;
                rig.nodes[id].process.kill();
                rig.installations[id].host.wipe_disk();
                rig.restart(id).await;
                "wipes"
            }
            _ => continue,
        };
        tracing::info!("{fault}: broker {id}");
        *tally.entry(fault).or_default() += 1;
    }
    if let Some(id) = away {
        rig.restart(id).await;
    }
    rig.await_compacted(&[0, 1, 2]).await;
    tally.insert("records", rig.written.len() as u64);
    tally
}

#[test]
fn every_replica_ends_with_the_newest_record_of_each_key_and_no_other() {
    seeds::check(Duration::from_secs(10), scenario);
}
