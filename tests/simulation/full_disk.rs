//! A disk that something else fills.

use crate::{
    broker::{Broker, Installation, PORT},
    run::Run,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteRecordsRequest, DescribeLogDirsRequest, ProduceRequest, TopicName,
    create_topics_request::{CreatableReplicaAssignment, CreatableTopic},
    delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
    produce_request::{PartitionProduceData, TopicProduceData},
};
use penstock::{
    batch::Builder,
    client::Connection,
    runtime::{
        self,
        sim::{self, Host, Sim},
    },
};
use std::time::Duration;

async fn create_topic(connection: &Connection, name: &TopicName) {
    let topic = CreatableTopic::default().with_name(name.clone()).with_num_partitions(1).with_replication_factor(1);
    let created = connection.send_version(&CreateTopicsRequest::default().with_topics(vec![topic]), 7);
    assert_eq!(created.unwrap().await.unwrap().topics[0].error_code, 0);
}

async fn write(connection: &Connection, name: &TopicName, bytes: usize) -> Option<ResponseError> {
    let mut builder = Builder::default();
    builder.push(runtime::wall_clock_ms(), None, Some(&vec![0; bytes]));
    let partition = PartitionProduceData::default().with_records(Some(builder.finish().bytes().clone()));
    let topic = TopicProduceData::default().with_name(name.clone()).with_partition_data(vec![partition]);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000).with_topic_data(vec![topic]);
    let answer = connection.send_version(&request, 9).unwrap().await.unwrap();
    ResponseError::try_from_code(answer.responses[0].partition_responses[0].error_code)
}

#[test]
fn the_metadata_log_gives_up_its_reserve_and_takes_it_back() {
    sim::run(0, async |sim| {
        let mut installation = Installation::new(sim.add_host());
        let run = Run::new(installation.host.clone());
        let _broker = installation.start();
        let (connection, disk) = (run.connect().await, run.host().disk());
        let has_reserve = || disk.files().iter().any(|path| path.ends_with("metadata/reserve"));
        create_topic(&connection, &TopicName("first".into())).await;
        assert!(has_reserve());

        disk.fill();
        // The simulated disk does not count its space.
        let free_the_reserve = async {
            while has_reserve() {
                runtime::sleep(Duration::from_millis(1)).await;
            }
            disk.heal();
        };
        let name = TopicName("second".into());
        futures_util::future::join(create_topic(&connection, &name), free_the_reserve).await;
        // The answer does not wait for that.
        runtime::sleep(Duration::from_secs(1)).await;
        assert!(has_reserve());
    });
}

#[test]
fn a_broker_stops_although_its_log_waits_for_an_extent() {
    sim::run(0, async |sim| {
        let mut installation = Installation::new(sim.add_host());
        let run = Run::new(installation.host.clone());
        let broker = installation.start();
        let (connection, name) = (run.connect().await, TopicName("t".into()));
        create_topic(&connection, &name).await;

        run.host().disk().fill();
        let answer = write(&connection, &name, 1_040_000);
        assert!(runtime::timeout(Duration::from_secs(3), answer).await.is_none(), "the log was not held up");
        assert_eq!(broker.stop().await, Ok(()));
    });
}

/// Three nodes, of which the first leads the one partition and the others have no room for further extents.
async fn with_full_followers(sim: &Sim) -> ([Host; 3], Vec<Broker>, Connection, TopicName) {
    let hosts = [(); 3].map(|()| sim.add_host());
    let start = |(id, host): (usize, &Host)| {
        let controller = format!(",CONTROLLER://{}:9093", host.ip());
        let role = [
            ("node.id", id.to_string()),
            ("process.roles", if id == 0 { "broker,controller" } else { "broker" }.into()),
            ("listeners", format!("PLAINTEXT://{}:{PORT}{}", host.ip(), if id == 0 { &controller } else { "" })),
            ("controller.listener.names", "CONTROLLER".into()),
            ("controller.quorum.voters", format!("0@{}:9093", hosts[0].ip())),
            ("store.extent.bytes", "65536".into()),
        ];
        Installation::in_role(host.clone(), role.into()).start()
    };
    let brokers = hosts.iter().enumerate().map(start).collect();
    runtime::sleep(Duration::from_secs(2)).await;
    let run = Run::of(vec![hosts[0].clone()], false, Duration::from_secs(60));
    let (connection, name) = (run.connect().await, TopicName("t".into()));
    let replicas = CreatableReplicaAssignment::default().with_broker_ids([0, 1, 2].map(Into::into).into());
    let topic = CreatableTopic::default().with_name(name.clone()).with_num_partitions(-1).with_replication_factor(-1);
    let request = CreateTopicsRequest::default().with_topics(vec![topic.with_assignments(vec![replicas])]);
    assert_eq!(connection.send_version(&request, 7).unwrap().await.unwrap().topics[0].error_code, 0);
    for _ in 0..100 {
        assert_eq!(write(&connection, &name, 10_000).await, None);
    }
    hosts[1..].iter().for_each(|host| host.disk().fill());
    (hosts, brokers, connection, name)
}

#[test]
fn deletion_reaches_followers_that_are_out_of_sync_because_their_disks_are_full() {
    for seed in 0..3 {
        sim::run(seed, async |sim| {
            let (hosts, _brokers, connection, name) = with_full_followers(&sim).await;
            while write(&connection, &name, 10_000).await != Some(ResponseError::NotEnoughReplicas) {}

            let partition = DeleteRecordsPartition::default().with_offset(90);
            let topic = DeleteRecordsTopic::default().with_name(name.clone()).with_partitions(vec![partition]);
            let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
            let deleted = connection.send_version(&request, 2).unwrap();
            runtime::sleep(Duration::from_secs(3)).await;
            for host in &hosts[1..] {
                let follower = Run::new(host.clone()).connect().await;
                let dirs = follower.send_version(&DescribeLogDirsRequest::default().with_topics(None), 2).unwrap();
                let bytes = dirs.await.unwrap().results[0].topics[0].partitions[0].partition_size;
                assert!(bytes < 500_000, "{bytes} are left");
                // The simulated disk does not count its space.
                host.disk().heal();
            }
            let deleted = deleted.await.unwrap();
            let deleted = &deleted.topics[0].partitions[0];
            assert_eq!((deleted.error_code, deleted.low_watermark), (0, 90));
            assert_eq!(write(&connection, &name, 10_000).await, None);
        });
    }
}
