//! Why a request failed, and whether asking again can help.

use super::Address;
use crate::types::Offset;
use kafka_protocol::{ResponseError, messages::ApiKey, protocol::StrBytes};
use std::{io, sync::Arc, time::Duration};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {0}: {1}")]
    Connect(Address, Arc<io::Error>),
    #[error("the connection to {0} broke: {1}")]
    Broken(Address, Arc<io::Error>),
    #[error("{0} closed the connection")]
    Closed(Address),
    #[error("{0} did not answer within {1:?}")]
    TimedOut(Address, Duration),
    #[error("{0} does not answer as a plaintext Kafka listener does: {1}")]
    Malformed(Address, String),
    #[error("{0} supports no version of {1:?} that this client does")]
    Unsupported(Address, ApiKey),
    #[error("cannot encode {0:?}: {1}")]
    Encode(ApiKey, String),
    #[error("{api:?} failed with {error}{}", message.as_ref().map_or(String::new(), |message| format!(": {message}")))]
    Refused { api: ApiKey, error: ResponseError, message: Option<String> },
    #[error("partition {partition} of {topic} has no leader")]
    NoLeader { topic: String, partition: i32 },
    #[error("the answer to {0:?} leaves out something that was asked for")]
    Incomplete(ApiKey),
    #[error("partition {partition} holds no readable batch at offset {offset}")]
    Unreadable { partition: i32, offset: Offset },
    #[error("gave up after {0:?}: {1}")]
    GaveUp(Duration, Box<ClientError>),
}

impl ClientError {
    /// Turns a response's error code into a result.
    pub fn check(api: ApiKey, code: i16, message: Option<&StrBytes>) -> Result<(), Self> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        let message = message.filter(|message| !message.is_empty()).map(ToString::to_string);
        Err(Self::Refused { api, error, message })
    }

    /// The broker's error, if it was the broker that refused.
    pub fn refusal(&self) -> Option<ResponseError> {
        if let Self::Refused { error, .. } = self { Some(*error) } else { None }
    }

    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Connect(..) | Self::Broken(..) | Self::Closed(_) | Self::TimedOut(..) | Self::NoLeader { .. } => true,
            Self::Refused { error, .. } => error.is_retriable(),
            Self::Malformed(..)
            | Self::Unsupported(..)
            | Self::Encode(..)
            | Self::Incomplete(_)
            | Self::Unreadable { .. }
            | Self::GaveUp(..) => false,
        }
    }
}
