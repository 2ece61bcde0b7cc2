//! Why one resource of a request fails, and Kafka's code for that.

use crate::api::admin::{refusal_code, short_message};
use crate::cluster::Unavailable;
use crate::controller::Refusal;
use crate::types::BrokerId;
use kafka_protocol::{ResponseError, protocol::StrBytes};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("Only topics and brokers have settings, not resources of type {0}.")]
    ResourceType(i8),
    #[error("This is broker {0}: name it, or leave the name empty for the whole cluster.")]
    OtherBroker(BrokerId),
    #[error("Defaults for topics are set on the cluster, not on a topic without a name.")]
    DefaultTopic,
    #[error("The request names this resource more than once.")]
    RepeatedResource,
    #[error("The request names a key of this resource more than once.")]
    RepeatedKey,
    #[error("Only a key that is being deleted may have a null value.")]
    NullValue,
    #[error("There is no operation {0}.")]
    Operation(i8),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Failure {
    fn code(&self) -> ResponseError {
        match self {
            Self::ResourceType(_)
            | Self::OtherBroker(_)
            | Self::DefaultTopic
            | Self::RepeatedResource
            | Self::RepeatedKey
            | Self::NullValue
            | Self::Operation(_) => ResponseError::InvalidRequest,
            Self::Refused(refusal) => refusal_code(refusal),
            Self::Unavailable(_) => ResponseError::RequestTimedOut,
        }
    }
}

/// The error code and message of a reply.
pub(super) fn to_wire(failure: Option<&Failure>) -> (i16, Option<StrBytes>) {
    failure.map_or((0, None), |failure| (failure.code().code(), Some(short_message(failure))))
}
