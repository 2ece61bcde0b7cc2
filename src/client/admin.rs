//! Requests that set up and tear down: topics, producer ids and end offsets. Each retries up to the client's patience.

use super::{Client, ClientError, Connection, Led, Routes, Topic};
use crate::types::{BrokerId, Offset, ProducerEpoch, ProducerId};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest, ListOffsetsRequest,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        delete_topics_request::DeleteTopicState,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
    },
    protocol::StrBytes,
};

const VERSION_DELETE_BY_ID: i16 = 6;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    /// `None` leaves it to the cluster.
    pub replication_factor: Option<i16>,
    pub configs: Vec<(String, String)>,
}

impl Client {
    pub async fn has_topic(&self, name: &str) -> Result<bool, ClientError> {
        self.retrying(async || match self.routes(name).await {
            Err(error) if error.refusal() == Some(ResponseError::UnknownTopicOrPartition) => Ok(false),
            result => result.map(|_| true),
        })
        .await
    }

    /// Gives `None` if the topic exists. That includes one that an attempt made whose answer was lost.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<Option<Topic>, ClientError> {
        let name = StrBytes::from(topic.name.clone());
        let configs =
            topic.configs.iter().cloned().map(|(key, value)| {
                CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
            });
        let creatable = CreatableTopic::default()
            .with_name(name.clone().into())
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![creatable])
            .with_timeout_ms(self.options().broker_timeout_ms());
        self.retrying(async || {
            let response = self.controller().await?.call(&request).await?;
            let result = response.topics.first().ok_or(ClientError::Incomplete(ApiKey::CreateTopics))?;
            if result.error_code == ResponseError::TopicAlreadyExists.code() {
                return Ok(None);
            }
            ClientError::check(ApiKey::CreateTopics, result.error_code, result.error_message.as_ref())?;
            Ok(Some(Topic { name: name.clone(), id: (!result.topic_id.is_nil()).then(|| result.topic_id.into()) }))
        })
        .await
    }

    /// Goes by the id where there is one, which spares a newer topic of the same name. A topic that is gone is no error.
    pub async fn delete_topic(&self, topic: &Topic) -> Result<(), ClientError> {
        self.retrying(async || {
            let controller = self.controller().await?;
            let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.options().broker_timeout_ms());
            let state = DeleteTopicState::default();
            match topic.id {
                _ if controller.version::<DeleteTopicsRequest>()? < VERSION_DELETE_BY_ID => {
                    request.topic_names.push(topic.name.clone().into());
                }
                Some(id) => request.topics.push(state.with_name(None).with_topic_id(id.into())),
                None => request.topics.push(state.with_name(Some(topic.name.clone().into()))),
            }
            let response = controller.call(&request).await?;
            let result = response.responses.first().ok_or(ClientError::Incomplete(ApiKey::DeleteTopics))?;
            match ResponseError::try_from_code(result.error_code) {
                Some(ResponseError::UnknownTopicId | ResponseError::UnknownTopicOrPartition) => Ok(()),
                _ => ClientError::check(ApiKey::DeleteTopics, result.error_code, result.error_message.as_ref()),
            }
        })
        .await
    }

    /// A new identity for an idempotent producer.
    pub async fn producer_id(&self) -> Result<(ProducerId, ProducerEpoch), ClientError> {
        let request =
            InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
        self.retrying(async || {
            let response = self.call_any(&request).await?;
            ClientError::check(ApiKey::InitProducerId, response.error_code, None)?;
            Ok((ProducerId(response.producer_id.0), ProducerEpoch(response.producer_epoch)))
        })
        .await
    }

    /// The offset that each partition's next record gets. Since the leaders answer, they are all ready afterwards.
    pub async fn end_offsets(&self, topic: &str) -> Result<(Routes, Vec<Offset>), ClientError> {
        self.offsets_at(topic, LATEST).await
    }

    /// Each partition's log start.
    pub async fn start_offsets(&self, topic: &str) -> Result<(Routes, Vec<Offset>), ClientError> {
        self.offsets_at(topic, EARLIEST).await
    }

    async fn offsets_at(&self, topic: &str, time: i64) -> Result<(Routes, Vec<Offset>), ClientError> {
        self.retrying(async || {
            let routes = self.routes(topic).await?;
            let mut ends = vec![None; routes.partitions];
            for leader in &routes.leaders {
                let question =
                    |led: &Led| ListOffsetsPartition::default().with_partition_index(led.index).with_timestamp(time);
                let topic = ListOffsetsTopic::default()
                    .with_name(routes.topic.name.clone().into())
                    .with_partitions(leader.partitions.iter().map(question).collect());
                let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
                let response = self.connect_to(&leader.address).await?.call(&request).await?;
                for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
                    ClientError::check(ApiKey::ListOffsets, partition.error_code, None)?;
                    if let Some(end) = ends.get_mut(partition.partition_index as usize) {
                        *end = Offset::from_wire(partition.offset);
                    }
                }
            }
            let ends = ends.into_iter().collect::<Option<_>>().ok_or(ClientError::Incomplete(ApiKey::ListOffsets))?;
            Ok((routes, ends))
        })
        .await
    }

    /// Brokers of today forward to the controller, but those that use ZooKeeper do not.
    async fn controller(&self) -> Result<Connection, ClientError> {
        let id = BrokerId(self.metadata(&[]).await?.controller_id.0);
        match self.address(id) {
            Some(address) => self.connect_to(&address).await,
            None => self.connect_any().await,
        }
    }
}
