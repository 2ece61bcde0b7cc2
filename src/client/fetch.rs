//! Reading some partitions of one topic from their leader, in a fetch session (KIP-227): after the first request,
//! only the partitions whose position moved are named. A broker that grants no session gets full requests.

use super::{ClientError, Connection, Led, Topic};
use crate::types::{LeaderEpoch, Offset};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, FetchRequest,
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
    },
};
use std::{collections::BTreeMap, time::Duration};

const VERSION_SESSIONS: i16 = 7;
const VERSION_NAMES_MAX: i16 = 12;
/// The defaults of the Java consumer.
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const RESPONSE_BYTES_MAX: i32 = 50 << 20;
const WAIT_MAX: Duration = Duration::from_millis(500);

pub struct FetchSession {
    connection: Connection,
    topic: Topic,
    positions: BTreeMap<i32, (Led, Offset)>,
    moved: Vec<i32>,
    /// Zero while there is no session.
    id: i32,
    /// Zero asks for a new session.
    epoch: i32,
}

impl FetchSession {
    pub fn new(connection: Connection, topic: Topic, positions: impl IntoIterator<Item = (Led, Offset)>) -> Self {
        let positions = positions.into_iter().map(|(led, offset)| (led.index, (led, offset))).collect();
        Self { connection, topic, positions, moved: Vec::new(), id: 0, epoch: 0 }
    }

    /// Waits a while for records, and gives each partition that has news to `consume`, which says where to read next.
    pub async fn fetch(
        &mut self,
        mut consume: impl FnMut(&PartitionData) -> Result<Offset, ClientError>,
    ) -> Result<(), ClientError> {
        let version_max = if self.topic.id.is_some() { i16::MAX } else { VERSION_NAMES_MAX };
        let version = self.connection.version_up_to::<FetchRequest>(version_max)?;
        let request = self.request();
        let response = self.connection.send_version(&request, version)?.await?;
        if let Err(error) = ClientError::check(ApiKey::Fetch, response.error_code, None) {
            (self.id, self.epoch) = (0, 0);
            // Brokers evict sessions as they please.
            let evicted = error.refusal() == Some(ResponseError::FetchSessionIdNotFound) && request.session_id != 0;
            return if evicted { Ok(()) } else { Err(error) };
        }
        self.id = if version >= VERSION_SESSIONS { response.session_id } else { 0 };
        self.epoch = if self.id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        for data in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let Some((_, position)) = self.positions.get_mut(&data.partition_index) else { continue };
            ClientError::check(ApiKey::Fetch, data.error_code, None)?;
            let next = consume(data)?;
            if next != *position {
                *position = next;
                self.moved.push(data.partition_index);
            }
        }
        Ok(())
    }

    fn request(&mut self) -> FetchRequest {
        if self.epoch == 0 {
            // Those that were just served go last, or a full response would starve the others.
            let served = std::mem::take(&mut self.moved);
            let after = served.last().map_or(0, |last| last + 1);
            self.moved
                .extend(self.positions.range(after..).chain(self.positions.range(..after)).map(|(index, _)| index));
        }
        let partitions = self.moved.drain(..).map(|index| {
            let (led, position) = self.positions[&index];
            // Without the epoch, a broker that has lost the lead would go on answering, as a follower.
            FetchPartition::default()
                .with_current_leader_epoch(LeaderEpoch::to_wire(led.epoch))
                .with_partition(index)
                .with_fetch_offset(position.0)
                .with_partition_max_bytes(PARTITION_BYTES_MAX)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.name.clone().into())
            .with_topic_id(self.topic.id.map(Into::into).unwrap_or_default())
            .with_partitions(partitions.collect());
        FetchRequest::default()
            .with_max_wait_ms(WAIT_MAX.min(self.connection.options().request_timeout / 4).as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(RESPONSE_BYTES_MAX)
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(if topic.partitions.is_empty() { Vec::new() } else { vec![topic] })
    }
}
