//! Stories of one partition on three brokers, too rare or too slow for the random faults to find.

use crate::{
    broker::{Broker, Installation, PORT},
    full_disk::{produce_request, send, write},
    run::Run,
};
use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, DeleteRecordsRequest, DescribeLogDirsRequest, ListOffsetsRequest, MetadataRequest,
        TopicName,
        create_topics_request::{CreatableReplicaAssignment, CreatableTopic},
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
};
use penstock::{
    batch::Producer,
    client::Connection,
    runtime::{
        self,
        sim::{self, Host, Sim},
    },
    types::{ProducerEpoch, ProducerId},
};
use std::time::Duration;

/// Brokers 0, 1 and 2 hold the partition, in that order. Node 3 is the controller.
struct Trio {
    sim: Sim,
    hosts: [Host; 4],
    nodes: Vec<Broker>,
    name: TopicName,
}

/// The settings of one of three brokers, or of node 3, their controller.
pub fn role(hosts: &[Host; 4], id: usize) -> Vec<(&'static str, String)> {
    let (role, listener, port) =
        if id == 3 { ("controller", "CONTROLLER", 9093) } else { ("broker", "PLAINTEXT", PORT) };
    vec![
        ("node.id", id.to_string()),
        ("process.roles", role.into()),
        ("listeners", format!("{listener}://{}:{port}", hosts[id].ip())),
        ("controller.listener.names", "CONTROLLER".into()),
        ("controller.quorum.voters", format!("3@{}:9093", hosts[3].ip())),
        ("store.extent.bytes", "65536".into()),
    ]
}

impl Trio {
    async fn start(sim: &Sim) -> Self {
        let hosts = [(); 4].map(|()| sim.add_host());
        let start = |(id, host): (usize, &Host)| Installation::in_role(host.clone(), role(&hosts, id)).start();
        let trio = Self {
            sim: sim.clone(),
            nodes: hosts.iter().enumerate().map(start).collect(),
            hosts,
            name: TopicName("t".into()),
        };
        runtime::sleep(Duration::from_secs(2)).await;
        let replicas = CreatableReplicaAssignment::default().with_broker_ids([0, 1, 2].map(Into::into).into());
        let topic = CreatableTopic::default().with_name(trio.name.clone()).with_assignments(vec![replicas]);
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic.with_num_partitions(-1).with_replication_factor(-1)]);
        let connection = trio.connect(0).await;
        assert_eq!(connection.send_version(&request, 7).unwrap().await.unwrap().topics[0].error_code, 0);
        trio
    }

    async fn connect(&self, id: usize) -> Connection {
        Run::on(vec![self.hosts[id].clone()], Duration::from_secs(60)).connect().await
    }

    async fn end(&self, id: usize) -> Result<i64, ResponseError> {
        let topic = ListOffsetsTopic::default().with_name(self.name.clone());
        let topic = topic.with_partitions(vec![ListOffsetsPartition::default().with_timestamp(-1)]);
        let connection = self.connect(id).await;
        let answer = connection.send_version(&ListOffsetsRequest::default().with_topics(vec![topic]), 7).unwrap();
        let answer = &answer.await.unwrap().topics[0].partitions[0];
        ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.offset), Err)
    }

    async fn delete(&self, id: usize, before: i64) -> Result<i64, ResponseError> {
        let partition = DeleteRecordsPartition::default().with_offset(before);
        let topic = DeleteRecordsTopic::default().with_name(self.name.clone()).with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        let connection = self.connect(id).await;
        let answer = &connection.send_version(&request, 2).unwrap().await.unwrap().topics[0].partitions[0];
        ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.low_watermark), Err)
    }

    async fn leader(&self) -> usize {
        let connection = self.connect(2).await;
        let metadata = connection.send_version(&MetadataRequest::default().with_topics(None), 9).unwrap();
        metadata.await.unwrap().topics[0].partitions[0].leader_id.0 as usize
    }
}

fn on_trios(test: impl AsyncFn(Trio) + Copy + 'static) {
    (0..3).for_each(|seed| sim::run(seed, async move |sim| test(Trio::start(&sim).await).await));
}

#[test]
fn deletion_reaches_followers_that_are_out_of_sync_because_their_disks_are_full() {
    on_trios(async |trio| {
        let (connection, name) = (trio.connect(0).await, &trio.name);
        for _ in 0..100 {
            assert_eq!(write(&connection, name, 10_000).await, None);
        }
        trio.hosts[1..3].iter().for_each(|host| host.disk().fill());
        let mut written = 100;
        while write(&connection, name, 10_000).await != Some(ResponseError::NotEnoughReplicas) {
            written += 1;
        }
        runtime::sleep(Duration::from_secs(35)).await;

        let make_room = async {
            runtime::sleep(Duration::from_secs(3)).await;
            for id in [1, 2] {
                let follower = trio.connect(id).await;
                let dirs = follower.send_version(&DescribeLogDirsRequest::default().with_topics(None), 2).unwrap();
                let bytes = dirs.await.unwrap().results[0].topics[0].partitions[0].partition_size;
                assert!(bytes < (written - 80) * 10_000, "{bytes} are left of {written} batches");
            }
        };
        assert_eq!(futures_util::future::join(trio.delete(0, 90), make_room).await.0, Ok(90));
        assert_eq!(write(&connection, name, 10_000).await, None);
    });
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    on_trios(async |trio| {
        let connection = trio.connect(0).await;
        assert_eq!(write(&connection, &trio.name, 100).await, None);
        trio.hosts[0].disk().slow_down(Duration::from_secs(3600));
        assert!(write(&connection, &trio.name, 100).await.is_some());
        runtime::sleep(Duration::from_secs(5)).await;
        let leader = trio.leader().await;
        assert_ne!(leader, 0);
        assert_eq!(write(&trio.connect(leader).await, &trio.name, 100).await, None);
    });
}

#[test]
fn a_producers_second_batch_waits_for_the_first_that_went_to_a_frozen_leader() {
    on_trios(async |trio| {
        trio.nodes[0].process.freeze();
        runtime::sleep(Duration::from_secs(4)).await;
        let connection = trio.connect(trio.leader().await).await;
        let write = async |id, base_sequence| {
            let producer = Producer { id: ProducerId(id), epoch: ProducerEpoch(0), base_sequence };
            send(&connection, &produce_request(&trio.name, 100, Some(producer))).await
        };
        let waits = Some(ResponseError::NotLeaderOrFollower);
        assert_eq!([write(1, 1).await, write(1, 0).await, write(1, 1).await], [waits, None, None]);
        assert_eq!(write(2, 7).await, waits);
        runtime::sleep(Duration::from_secs(60)).await;
        assert_eq!(write(2, 7).await, None, "a producer that has no first batch to send is let in");
    });
}

#[test]
fn a_write_that_a_follower_lacks_is_neither_acknowledged_nor_shown_even_with_acks_1() {
    on_trios(async |trio| {
        let connection = trio.connect(0).await;
        trio.sim.partition(&trio.hosts[0], &trio.hosts[2]);
        let request = produce_request(&trio.name, 100, None).with_acks(1).with_timeout_ms(1000);
        assert_eq!(send(&connection, &request).await, Some(ResponseError::RequestTimedOut));
        assert_eq!(trio.end(0).await, Ok(0));
        runtime::sleep(Duration::from_secs(2)).await;
        assert_eq!(trio.end(0).await, Ok(1), "it is committed once the follower is dropped");
    });
}

#[test]
fn a_new_leader_names_no_end_until_it_knows_what_was_committed() {
    on_trios(async |trio| {
        let [_, one, two, _] = &trio.hosts;
        assert_eq!(write(&trio.connect(0).await, &trio.name, 100).await, None);
        trio.nodes[0].process.kill();
        trio.sim.partition(one, two);
        trio.sim.partition(two, one);
        runtime::sleep(Duration::from_secs(1)).await;
        let leader = trio.leader().await;
        assert_eq!(trio.end(leader).await, Err(ResponseError::OffsetNotAvailable));
        trio.sim.heal(one, two);
        trio.sim.heal(two, one);
        runtime::sleep(Duration::from_secs(3)).await;
        assert_eq!(trio.end(leader).await, Ok(1));
    });
}

#[test]
fn a_new_leader_never_reports_an_earlier_log_start() {
    on_trios(async |trio| {
        let connection = trio.connect(0).await;
        for _ in 0..5 {
            assert_eq!(write(&connection, &trio.name, 100).await, None);
        }
        assert_eq!(trio.delete(0, 4).await, Ok(4));
        trio.nodes[0].process.kill();
        trio.sim.partition(&trio.hosts[1], &trio.hosts[2]);
        trio.sim.partition(&trio.hosts[2], &trio.hosts[1]);
        runtime::sleep(Duration::from_secs(1)).await;
        let answer = trio.delete(trio.leader().await, 0).await;
        assert!(matches!(answer, Ok(4) | Err(_)), "{answer:?}");
    });
}

#[test]
fn a_deletion_that_only_a_deposed_leader_made_takes_effect_when_it_is_in_sync_again() {
    on_trios(async |trio| {
        let ([zero, followers @ .., _], connection) = (&trio.hosts, trio.connect(0).await);
        for _ in 0..5 {
            assert_eq!(write(&connection, &trio.name, 100).await, None);
        }
        followers.iter().for_each(|follower| trio.sim.partition(zero, follower));
        assert_eq!(runtime::timeout(Duration::from_millis(300), trio.delete(0, 4)).await, None);
        trio.nodes[0].process.freeze();
        runtime::sleep(Duration::from_secs(5)).await;
        let leader = trio.leader().await;
        assert_eq!((leader != 0, trio.delete(leader, 0).await), (true, Ok(0)));

        followers.iter().for_each(|follower| trio.sim.heal(zero, follower));
        trio.nodes[0].process.thaw();
        runtime::sleep(Duration::from_secs(10)).await;
        assert_eq!((trio.leader().await, trio.delete(leader, 0).await), (leader, Ok(4)));
    });
}
