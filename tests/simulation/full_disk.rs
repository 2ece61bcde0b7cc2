//! A disk that something else fills.

use crate::{broker::Installation, run::Run};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    CreateTopicsRequest, ProduceRequest, TopicName,
    create_topics_request::CreatableTopic,
    produce_request::{PartitionProduceData, TopicProduceData},
};
use penstock::{
    batch::{Builder, Producer},
    client::Connection,
    runtime::{self, sim},
};
use std::time::Duration;

async fn create_topic(connection: &Connection, name: &TopicName) {
    let topic = CreatableTopic::default().with_name(name.clone()).with_num_partitions(1).with_replication_factor(1);
    let created = connection.send_version(&CreateTopicsRequest::default().with_topics(vec![topic]), 7);
    assert_eq!(created.unwrap().await.unwrap().topics[0].error_code, 0);
}

pub async fn write(connection: &Connection, name: &TopicName, bytes: usize) -> Option<ResponseError> {
    send(connection, &produce_request(name, bytes, None)).await
}

pub fn produce_request(name: &TopicName, bytes: usize, producer: Option<Producer>) -> ProduceRequest {
    let mut builder = Builder::default();
    builder.set_producer(producer);
    builder.push(runtime::wall_clock_ms(), None, Some(&vec![0; bytes]));
    let partition = PartitionProduceData::default().with_records(Some(builder.finish().bytes().clone()));
    let topic = TopicProduceData::default().with_name(name.clone()).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(10_000).with_topic_data(vec![topic])
}

pub async fn send(connection: &Connection, request: &ProduceRequest) -> Option<ResponseError> {
    let answer = connection.send_version(request, 9).unwrap().await.unwrap();
    ResponseError::try_from_code(answer.responses[0].partition_responses[0].error_code)
}

#[test]
fn the_metadata_log_gives_up_its_reserve_and_takes_it_back() {
    sim::run(0, async |sim| {
        let mut installation = Installation::new(sim.add_host());
        let run = Run::new(installation.host.clone());
        let _broker = installation.start();
        let (connection, disk) = (run.connect().await, run.host().disk());
        let has_reserve = || disk.size("/var/penstock/metadata/reserve".as_ref()).is_ok_and(|size| size == 4 << 20);
        create_topic(&connection, &TopicName("first".into())).await;
        runtime::sleep(Duration::from_secs(1)).await;
        assert!(has_reserve());

        disk.fill();
        create_topic(&connection, &TopicName("second".into())).await;
        disk.heal();
        create_topic(&connection, &TopicName("third".into())).await;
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
