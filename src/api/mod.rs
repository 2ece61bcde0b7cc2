//! Kafka's APIs, a file each. One table feeds dispatch and ApiVersions.

mod admin;
mod api_versions;
mod configs;
mod error;
pub mod fetch;
mod groups;
mod leaders;
mod offsets;
pub mod produce;
mod throttle;

pub use throttle::Throttle;

use crate::{
    config::Settings,
    mailbox::Mailbox,
    metadata::Image,
    protocol::{self, ProtocolError},
    shard::Shard,
};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::{
    messages::{ApiKey, ApiVersionsRequest},
    protocol::StrBytes,
};
use std::{net::SocketAddr, ops::RangeInclusive, rc::Rc, sync::Arc};

const DATA_PATH: &[Api] = &[
    // Versions 0 to 2 are refused, but librdkafka compresses only if they are advertised (KAFKA-18659).
    Api { key: ApiKey::Produce as i16, versions: 0..=*protocol::produce::VERSIONS.end(), handler: None },
    Api { key: ApiKey::Fetch as i16, versions: protocol::fetch::VERSIONS, handler: None },
    api!(ApiVersionsRequest, api_versions::VERSIONS, api_versions::handle),
];

const TABLE: &[&[Api]] = &[DATA_PATH, admin::APIS, configs::APIS, groups::APIS, offsets::APIS];

/// Who asks, and where.
pub struct Context {
    pub version: i16,
    pub client_id: StrBytes,
    pub peer: SocketAddr,
    /// The name of the listener that the client came in on.
    pub listener: Rc<str>,
    pub shard: Rc<Shard>,
    pub throttle: Rc<Throttle>,
}

impl Context {
    pub fn image(&self) -> Arc<Image> {
        self.shard.view().image.clone()
    }

    pub fn settings(&self) -> &Arc<Settings> {
        self.shard.settings()
    }

    pub fn mailbox(&self) -> &Rc<Mailbox> {
        self.shard.mailbox()
    }
}

/// Takes a request's correlation id and body, and gives the whole response frame.
type Handler = for<'a> fn(&'a Context, i32, Bytes) -> LocalBoxFuture<'a, Result<Vec<u8>, ProtocolError>>;

struct Api {
    key: i16,
    versions: RangeInclusive<i16>,
    /// `None` for Produce and Fetch, which keep state in their connection.
    handler: Option<Handler>,
}

/// A row of the table. It ends in `no_throttle_time` if the response has no such field.
macro_rules! api {
    ($request:ty, $versions:expr, $handle:path) => {
        $crate::api::api!(@row $request, $versions, $handle, |response, ms| response.with_throttle_time_ms(ms))
    };
    ($request:ty, $versions:expr, $handle:path, no_throttle_time) => {
        $crate::api::api!(@row $request, $versions, $handle, |response, _ms| response)
    };
    (@row $request:ty, $versions:expr, $handle:path, |$response:ident, $ms:ident| $with_delay:expr) => {
        $crate::api::Api {
            key: <$request as kafka_protocol::protocol::Request>::KEY,
            versions: $versions,
            handler: Some(|context, correlation_id, body| {
                Box::pin(async move {
                    let request = $crate::protocol::decode_request::<$request>(body, context.version)?;
                    let ($response, mut frame) = ($handle(context, request).await, Vec::new());
                    context.throttle.charge_time();
                    let $ms = context.throttle.delay_ms();
                    $crate::protocol::encode_response(&mut frame, correlation_id, context.version, &$with_delay)?;
                    Ok(frame)
                })
            }),
        }
    };
}
use api;

fn table() -> impl Iterator<Item = &'static Api> {
    TABLE.iter().copied().flatten()
}

/// Answers any request but Produce and Fetch. An error closes the connection.
pub async fn answer(
    context: &Context,
    key: ApiKey,
    correlation_id: i32,
    body: Bytes,
) -> Result<Vec<u8>, ProtocolError> {
    let api = table().find(|api| api.key == key as i16).ok_or(ProtocolError::UnknownApi(key as i16))?;
    match api.handler {
        Some(handler) if api.versions.contains(&context.version) => handler(context, correlation_id, body).await,
        _ if key == ApiKey::ApiVersions => api_versions::unsupported(correlation_id),
        _ => Err(ProtocolError::UnsupportedVersion(context.version)),
    }
}

/// A decoded request takes at most this many times the size of its frame.
const DECODED_PER_BYTE: usize = 40;

/// The largest request of an API, on a shard with `memory_bytes`. Produce is bounded only by the connection's limit.
pub fn request_bytes_max(key: i16, memory_bytes: usize) -> usize {
    use ApiKey::*;
    let stated = match ApiKey::try_from(key) {
        Ok(Produce) => return usize::MAX,
        // These list partitions or carry a whole group's assignment.
        Ok(Fetch | ListOffsets | OffsetForLeaderEpoch | DeleteRecords) => 16 << 20,
        Ok(OffsetCommit | OffsetFetch | OffsetDelete | JoinGroup | SyncGroup) => 16 << 20,
        _ => 2 << 20,
    };
    stated.min(memory_bytes / 128).max(256 << 10)
}

/// The memory to set aside while a request is answered.
pub fn request_cost(key: ApiKey, frame_bytes: usize) -> usize {
    // These wait for one another, so they must not wait for memory too. The coordinator counts what it keeps of them.
    if matches!(key, ApiKey::JoinGroup | ApiKey::SyncGroup) { 0 } else { frame_bytes * DECODED_PER_BYTE }
}
