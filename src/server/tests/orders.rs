//! A topic on a site, as its clients see it. It remembers what was acknowledged.

use super::site::Site;
use crate::{
    batch::{self, Builder, Codec},
    client::{Connection, Options},
    runtime,
};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        create_topics_request::CreatableTopic,
        fetch_request::{FetchPartition, FetchTopic},
        metadata_response::MetadataResponsePartition,
        produce_request::{PartitionProduceData, TopicProduceData},
        *,
    },
    protocol::{Request, StrBytes},
};
use std::{cell::RefCell, net::SocketAddr, time::Duration};

pub const PARTITIONS: i32 = 12;
const NAME: TopicName = TopicName(StrBytes::from_static_str("orders"));
const PAUSE: Duration = Duration::from_millis(100);

pub struct Orders<'a> {
    site: &'a Site,
    /// Partition, offset and value.
    acknowledged: RefCell<Vec<(i32, i64, Vec<u8>)>>,
}

pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = runtime::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(runtime::now() < deadline, "gave up waiting until {what}");
        runtime::sleep(PAUSE).await;
    }
}

impl<'a> Orders<'a> {
    /// Every broker has a replica of each partition, and each partition a record.
    pub async fn create(site: &'a Site) -> Self {
        let orders = Self { site, acknowledged: RefCell::default() };
        let topic = CreatableTopic::default().with_name(NAME).with_num_partitions(PARTITIONS);
        let topics = vec![topic.with_replication_factor(orders.brokers().count() as i16)];
        let request = CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(10_000);
        assert_eq!(orders.call_any(&request).await.unwrap().topics[0].error_code, 0);
        orders.write_all().await;
        orders
    }

    fn brokers(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.site.roles.len()).filter(|id| self.site.roles[*id].contains("broker"))
    }

    pub async fn call<R: Request>(&self, id: usize, request: &R) -> Option<R::Response> {
        let address = SocketAddr::new(self.site.hosts[id].ip(), 9092);
        let connection = Connection::connect(address, &Options::default()).await.ok()?;
        // Later versions name a topic by its id.
        connection.send_version(request, connection.version_up_to::<R>(12).ok()?).ok()?.await.ok()
    }

    async fn call_any<R: Request>(&self, request: &R) -> Option<R::Response> {
        for id in self.brokers().rev() {
            if let Some(response) = self.call(id, request).await {
                return Some(response);
            }
        }
        None
    }

    /// Empty while no broker answers.
    pub async fn states(&self) -> Vec<MetadataResponsePartition> {
        let response = self.call_any(&MetadataRequest::default().with_topics(None)).await;
        response.and_then(|mut response| response.topics.pop()).map(|topic| topic.partitions).unwrap_or_default()
    }

    /// The partitions that a broker has in a directory, and the bytes of each.
    pub async fn sizes(&self, id: usize, path: &str) -> Vec<(i32, i64)> {
        let response = self.call(id, &DescribeLogDirsRequest::default().with_topics(None)).await.unwrap();
        let topics = response.results.iter().filter(|dir| *dir.log_dir == *path).flat_map(|dir| &dir.topics);
        let mut sizes: Vec<_> =
            topics.flat_map(|it| &it.partitions).map(|it| (it.partition_index, it.partition_size)).collect();
        sizes.sort_unstable();
        sizes
    }

    pub async fn held_in(&self, id: usize, path: &str) -> Vec<i32> {
        let held: Vec<_> = self.sizes(id, path).await.into_iter().map(|(index, _)| index).collect();
        assert!(!held.is_empty() && held.len() < PARTITIONS as usize, "{held:?} are in {path}");
        held
    }

    /// Waits until exactly these partitions have an offline replica, and the others are all in sync.
    pub async fn await_offline(&self, offline: &[i32]) {
        let is_right = |state: &MetadataResponsePartition| match offline.contains(&state.partition_index) {
            true => state.offline_replicas.len() == 1 && !state.offline_replicas.contains(&state.leader_id),
            false => *state.leader_id >= 0 && state.isr_nodes.len() == state.replica_nodes.len(),
        };
        let holds = async || self.states().await.iter().filter(|state| is_right(state)).count() == PARTITIONS as usize;
        until(&format!("only {offline:?} are offline"), holds).await;
    }

    pub async fn produce(&self, id: usize, index: i32, bytes: usize) -> Result<(), ResponseError> {
        let (mut builder, value) = (Builder::new(Codec::None), runtime::random().to_le_bytes().repeat(bytes / 8));
        builder.push(runtime::wall_clock_ms(), None, Some(&value));
        let records = Bytes::copy_from_slice(builder.finish().bytes());
        let data = PartitionProduceData::default().with_index(index).with_records(Some(records));
        let topics = vec![TopicProduceData::default().with_name(NAME).with_partition_data(vec![data])];
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(25_000).with_topic_data(topics);
        let response = self.call(id, &request).await.ok_or(ResponseError::NetworkException)?;
        let answer = &response.responses[0].partition_responses[0];
        ResponseError::try_from_code(answer.error_code).map_or(Ok(()), Err)?;
        self.acknowledged.borrow_mut().push((index, answer.base_offset, value));
        Ok(())
    }

    pub async fn fetch(&self, id: usize, index: i32, offset: i64) -> Result<Bytes, ResponseError> {
        let wanted = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
        let topic = FetchTopic::default().with_topic(NAME).with_partitions(vec![wanted.with_partition_max_bytes(1)]);
        let request = FetchRequest::default().with_max_wait_ms(25_000).with_min_bytes(1).with_topics(vec![topic]);
        let response = self.call(id, &request).await.ok_or(ResponseError::NetworkException)?;
        let data = &response.responses[0].partitions[0];
        ResponseError::try_from_code(data.error_code).map_or(Ok(data.records.clone().unwrap_or_default()), Err)
    }

    async fn leader(&self, index: i32) -> Option<usize> {
        usize::try_from(*self.states().await.get(index as usize)?.leader_id).ok()
    }

    /// Retries until a record is acknowledged.
    pub async fn write(&self, index: i32, bytes: usize) {
        let attempt = async || self.produce(self.leader(index).await?, index, bytes).await.ok();
        until("a write is acknowledged", async || attempt().await.is_some()).await;
    }

    pub async fn write_all(&self) {
        for index in 0..PARTITIONS {
            self.write(index, 1000).await;
        }
    }

    /// Reads every acknowledged record back.
    pub async fn check(&self) {
        let acknowledged = self.acknowledged.borrow().clone();
        for (index, offset, value) in acknowledged {
            let is_read = async || {
                let Some(leader) = self.leader(index).await else { return false };
                let Ok(bytes) = self.fetch(leader, index, offset).await else { return false };
                let (header, batch) = batch::split(&bytes).next().expect("a batch");
                assert_eq!(header.base_offset.0, offset);
                assert!(batch::records(batch).unwrap().iter().next().unwrap().value == Some(&value[..]));
                true
            };
            until("a record is read", is_read).await;
        }
    }
}
