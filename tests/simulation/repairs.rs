//! Bits flip on some replicas of a partition, and the others have good copies.

use crate::{
    broker::{Broker, EXTENT, Installation},
    dice::{pick, within},
    full_disk::send,
    run::Run,
    trio,
};
use kafka_protocol::{
    ResponseError,
    messages::{
        AlterReplicaLogDirsRequest, CreateTopicsRequest, FetchRequest, MetadataRequest, ProduceRequest, TopicName,
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic},
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
};
use penstock::{
    batch::{self, Builder},
    client::Connection,
    runtime::{
        self,
        sim::{self, Host, Sim},
    },
    store::{Finding, StoppedDirectory, StoppedStore},
};
use std::{path::Path, time::Duration};

const FIRST_DIR: &str = "/var/penstock";
const SECOND_DIR: &str = "/var/second";
const TOMBSTONE: u8 = 0;
const VALUE_BYTES: usize = 3000;
const SCRUB_PERIOD: Duration = Duration::from_secs(5);

/// Brokers 0, 1 and 2 hold the partition, in that order. Node 3 is the controller.
struct Rig {
    installations: Vec<Installation>,
    nodes: Vec<Broker>,
}

fn topic() -> TopicName {
    TopicName("t".into())
}

async fn seconds(count: u64) {
    runtime::sleep(Duration::from_secs(count)).await
}

impl Rig {
    async fn start(sim: &Sim, settings: impl Fn(usize) -> Vec<(&'static str, &'static str)>) -> Self {
        let hosts = [(); 4].map(|()| sim.add_host());
        let install = |(id, host): (usize, &Host)| {
            let mut role = trio::role(&hosts, id);
            role.push(("store.scrub.interval.ms", SCRUB_PERIOD.as_millis().to_string()));
            role.extend(settings(id).into_iter().map(|(key, value)| (key, value.into())));
            Installation::in_role(host.clone(), role)
        };
        let mut installations = Vec::from_iter(hosts.iter().enumerate().map(install));
        let rig = Self { nodes: installations.iter_mut().map(Installation::start).collect(), installations };
        seconds(2).await;
        let replicas = CreatableReplicaAssignment::default().with_broker_ids([0, 1, 2].map(Into::into).into());
        let topic = CreatableTopic::default().with_name(topic()).with_assignments(vec![replicas]);
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic.with_num_partitions(-1).with_replication_factor(-1)]);
        let connection = rig.connect(0).await;
        assert_eq!(connection.send_version(&request, 7).unwrap().await.unwrap().topics[0].error_code, 0);
        rig
    }

    fn host(&self, id: usize) -> &Host {
        &self.installations[id].host
    }

    fn restart(&mut self, id: usize) {
        self.host(id).cut_power();
        self.nodes[id] = self.installations[id].start();
    }

    async fn connect(&self, id: usize) -> Connection {
        Run::on(vec![self.host(id).clone()], Duration::from_secs(60)).connect().await
    }

    /// The leader, and how many are in sync.
    async fn state(&self) -> (usize, usize) {
        let connection = self.connect(0).await;
        let metadata = connection.send_version(&MetadataRequest::default().with_topics(None), 9).unwrap();
        let partition = &metadata.await.unwrap().topics[0].partitions[0];
        (partition.leader_id.0 as usize, partition.isr_nodes.len())
    }

    /// The record's value is this byte, many times.
    async fn write(&self, id: usize, byte: u8) -> Option<ResponseError> {
        let mut builder = Builder::default();
        builder.push(runtime::wall_clock_ms(), None, Some(&[byte; VALUE_BYTES]));
        self.send(id, builder).await
    }

    /// One batch. Each key has a value of that byte, or a tombstone.
    async fn write_keyed(&self, records: &[(u8, bool)]) -> Option<ResponseError> {
        let mut builder = Builder::default();
        for &(key, has_value) in records {
            builder.push(runtime::wall_clock_ms(), Some(&[key]), has_value.then_some(&[key; VALUE_BYTES]));
        }
        self.send(0, builder).await
    }

    async fn send(&self, id: usize, mut builder: Builder) -> Option<ResponseError> {
        let partition = PartitionProduceData::default().with_records(Some(builder.finish().bytes().clone()));
        let topic = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000).with_topic_data(vec![topic]);
        send(&self.connect(id).await, &request).await
    }

    async fn fill(&self, count: u8) {
        for byte in 1..=count {
            assert_eq!(self.write(0, byte).await, None);
        }
        // The last frame is vouched for, and the followers know what is committed.
        seconds(7).await;
    }

    /// Several extents lie between the value of key 1 and its tombstone, which shares a batch with the value of key 60.
    async fn delete_first_key(&self) {
        for key in 1..60 {
            assert_eq!(self.write_keyed(&[(key, true)]).await, None);
        }
        assert_eq!(self.write_keyed(&[(1, false), (60, true)]).await, None);
        assert_eq!(self.write_keyed(&[(61, true)]).await, None);
        seconds(7).await;
    }

    /// The byte of each record that a broker serves, or the first error.
    async fn read(&self, id: usize) -> Result<Vec<u8>, ResponseError> {
        let (connection, mut bytes) = (self.connect(id).await, Vec::new());
        loop {
            let partition = FetchPartition::default().with_fetch_offset(bytes.len() as i64);
            let partitions = vec![partition.with_partition_max_bytes(1 << 20)];
            let topic = FetchTopic::default().with_topic(topic()).with_partitions(partitions);
            let request = FetchRequest::default().with_min_bytes(1).with_topics(vec![topic]);
            let mut answer = connection.send_version(&request, 12).unwrap().await.unwrap();
            let answer = answer.responses.remove(0).partitions.remove(0);
            ResponseError::try_from_code(answer.error_code).map_or(Ok(()), Err)?;
            for (header, batch) in batch::split(&answer.records.unwrap_or_default()) {
                assert!(batch::verify(batch).is_ok() && header.base_offset.0 == bytes.len() as i64);
                bytes.push(batch[VALUE_BYTES / 2]);
            }
            if bytes.len() as i64 == answer.high_watermark {
                return Ok(bytes);
            }
        }
    }

    /// Flips a bit in every copy of that record which a broker's disk has.
    fn rot(&self, id: usize, byte: u8) {
        let (disk, mut count) = (self.host(id).disk(), 0);
        for path in disk.files().into_iter().filter(|path| path.to_string_lossy().ends_with(EXTENT)) {
            let bytes = disk.durable_bytes(&path).unwrap();
            for (number, _) in bytes.chunks_exact(1024).enumerate().filter(|(_, piece)| **piece == [byte; 1024]) {
                disk.flip_bit(&path, number as u64 * 1024, 0).unwrap();
                count += 1;
            }
        }
        assert!(count > 0, "broker {id} lacks record {byte}");
    }

    /// Cuts a broker's power, and gives the byte of each value on its disk, which must all be sound.
    async fn stored(&self, id: usize) -> Vec<u8> {
        self.stored_in(id, FIRST_DIR).await
    }

    async fn stored_in(&self, id: usize, dir: &'static str) -> Vec<u8> {
        self.host(id).cut_power();
        let verify = async move {
            let (directory, mut bytes) = (StoppedDirectory::open(Path::new(dir)).await.unwrap(), Vec::new());
            for number in 0..directory.stores {
                let take = |_, finding: Finding<'_>| match finding {
                    Finding::Sound(_, batch) => {
                        let records = batch::records(batch).unwrap();
                        bytes
                            .extend(records.iter().map(|it| (it.offset, it.value.map_or(TOMBSTONE, |value| value[0]))));
                    }
                    Finding::Flawed(flaw) => panic!("broker {id} still has {flaw:?}"),
                };
                StoppedStore::open(&directory.store_path(number)).await.unwrap().verify(take).await.unwrap();
            }
            bytes.sort();
            bytes.into_iter().map(|(_, byte)| byte).collect()
        };
        self.host(id).start(verify).exited().await.unwrap()
    }
}

fn on_rigs(seeds: u64, test: impl AsyncFn(Rig) + Copy + 'static) {
    (0..seeds).for_each(|seed| sim::run(seed, async move |sim| test(Rig::start(&sim, |_| Vec::new()).await).await));
}

#[test]
fn one_good_copy_of_each_batch_mends_all_replicas_through_power_cuts() {
    on_rigs(8, async |mut rig| {
        rig.fill(40).await;
        for byte in (1..=40).filter(|_| within(0..=3) == 0) {
            let spared = pick(&[0, 1, 2]);
            (0..3).filter(|id| *id != spared).for_each(|id| rig.rot(id, byte));
        }
        for _ in 0..6 {
            let id = pick(&[0, 1, 2]);
            runtime::timeout(Duration::from_secs(2), rig.host(id).disk().after_operations(within(1..=40) as u64, ""))
                .await;
            rig.restart(id);
            assert_ne!(rig.read(id).await, Err(ResponseError::CorruptMessage));
        }
        runtime::sleep(SCRUB_PERIOD * 8).await;
        for id in 0..3 {
            assert_eq!(rig.stored(id).await, Vec::from_iter(1..=40));
        }
    });
}

#[test]
fn consumers_wait_while_the_only_good_copy_is_on_a_disk_that_hangs() {
    on_rigs(3, async |mut rig| {
        rig.fill(5).await;
        rig.host(2).disk().hang();
        assert_eq!(rig.write(0, 6).await, None);
        seconds(3).await;
        for id in [0, 1] {
            rig.rot(id, 3);
            rig.restart(id);
        }
        seconds(30).await;
        let (leader, _) = rig.state().await;
        assert_eq!(rig.read(leader).await, Err(ResponseError::KafkaStorageError));
        rig.host(2).disk().release();
        seconds(30).await;
        assert_eq!(rig.read(rig.state().await.0).await, Ok(vec![1, 2, 3, 4, 5, 6]));
    });
}

#[test]
fn a_leader_that_cannot_read_its_uncommitted_tail_resigns_and_drops_it() {
    on_rigs(3, async |mut rig| {
        rig.fill(3).await;
        rig.nodes[1..3].iter().for_each(|node| node.process.freeze());
        for byte in [4, 5] {
            assert_eq!(runtime::timeout(Duration::from_millis(300), rig.write(0, byte)).await, None);
        }
        rig.rot(0, 4);
        // It has the longest log, so it is elected again.
        (0..3).for_each(|id| rig.restart(id));
        seconds(30).await;
        let (leader, in_sync) = rig.state().await;
        assert_eq!((in_sync, rig.write(leader, 6).await), (3, None));
        assert_eq!(rig.stored(0).await, [1, 2, 3, 6]);
    });
}

/// Only the brokers that are `eager` compact of their own accord, and they wait 10 s first.
fn on_compacted_rigs(eager: &'static [usize], test: impl AsyncFn(Rig) + Copy + 'static) {
    let settings = move |id| {
        let ratio = if eager.contains(&id) { "0" } else { "1" };
        vec![
            ("log.cleanup.policy", "compact"),
            ("log.cleaner.min.cleanable.ratio", ratio),
            ("log.cleaner.min.compaction.lag.ms", "10000"),
            ("log.cleaner.delete.retention.ms", "0"),
            ("log.cleaner.backoff.ms", "500"),
            ("log.roll.ms", "1000"),
            ("log.dirs", "/var/penstock,/var/second"),
            ("replica.alter.log.dirs.io.max.bytes.per.second", "4000"),
        ]
    };
    (0..4).for_each(|seed| sim::run(seed, async move |sim| test(Rig::start(&sim, settings).await).await));
}

#[test]
fn a_damaged_tombstone_that_the_others_have_dropped_still_deletes_its_key() {
    on_compacted_rigs(&[0, 1, 2], async |mut rig| {
        rig.delete_first_key().await;
        rig.host(0).cut_power();
        rig.rot(0, 60);
        seconds(30).await;
        assert_eq!(rig.stored(1).await, Vec::from_iter(2..=61));
        rig.restart(1);
        for _ in 0..3 {
            rig.restart(0);
            runtime::sleep(Duration::from_millis(within(0..=1500) as u64)).await;
        }
        seconds(30).await;
        assert_eq!(rig.state().await.1, 3);
        assert_eq!(rig.stored(0).await, Vec::from_iter(2..=61));
    });
}

#[test]
fn a_move_that_has_copied_a_value_does_not_keep_it_when_a_repair_takes_its_tombstone() {
    on_compacted_rigs(&[1, 2], async |rig| {
        rig.delete_first_key().await;
        let topic = AlterReplicaLogDirTopic::default().with_name(topic()).with_partitions(vec![0]);
        let dir = AlterReplicaLogDir::default().with_path(SECOND_DIR.into()).with_topics(vec![topic]);
        let (connection, request) = (rig.connect(0).await, AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]));
        assert_eq!(connection.send_version(&request, 2).unwrap().await.unwrap().results[0].partitions[0].error_code, 0);
        seconds(20).await;
        rig.rot(0, 60);
        seconds(120).await;
        assert_eq!(rig.stored_in(0, SECOND_DIR).await, Vec::from_iter(2..=61));
    });
}

#[test]
fn a_copy_from_a_replica_that_has_compacted_less_brings_no_key_back() {
    on_compacted_rigs(&[0], async |mut rig| {
        for records in [&[(1, true), (2, true)][..], &[(1, false)], &[(3, true)]] {
            assert_eq!(rig.write_keyed(records).await, None);
        }
        seconds(30).await;
        assert_eq!(rig.stored(1).await, [1, 2, TOMBSTONE, 3]);
        assert_eq!(rig.stored(0).await, [2, 3]);
        rig.rot(0, 2);
        (0..2).for_each(|id| rig.restart(id));
        seconds(30).await;
        assert_eq!(rig.stored(0).await, [2, 3]);
    });
}
