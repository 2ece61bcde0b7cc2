//! Kafka's codes for what groups and coordinators refuse.

use crate::{coordinator::CoordinatorError, group::GroupError};
use kafka_protocol::ResponseError;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    #[error(transparent)]
    Group(#[from] GroupError),
}

impl Refusal {
    pub fn kafka(&self) -> ResponseError {
        match self {
            Self::Coordinator(error) => match error {
                CoordinatorError::NotCoordinator => ResponseError::NotCoordinator,
                CoordinatorError::Loading | CoordinatorError::Backlogged => ResponseError::CoordinatorLoadInProgress,
                CoordinatorError::TooFewReplicas | CoordinatorError::NotCommitted => {
                    ResponseError::CoordinatorNotAvailable
                }
            },
            Self::Group(error) => match error {
                GroupError::InvalidGroupId => ResponseError::InvalidGroupId,
                GroupError::NotFound => ResponseError::GroupIdNotFound,
                GroupError::NotEmpty => ResponseError::NonEmptyGroup,
                GroupError::GroupFull => ResponseError::GroupMaxSizeReached,
                GroupError::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
                GroupError::InconsistentProtocol => ResponseError::InconsistentGroupProtocol,
                GroupError::Oversized => ResponseError::InvalidRequest,
                GroupError::MemberIdRequired(_) => ResponseError::MemberIdRequired,
                GroupError::UnknownMember => ResponseError::UnknownMemberId,
                GroupError::FencedInstance => ResponseError::FencedInstanceId,
                GroupError::IllegalGeneration => ResponseError::IllegalGeneration,
                GroupError::Rebalancing => ResponseError::RebalanceInProgress,
                GroupError::MetadataTooLarge => ResponseError::OffsetMetadataTooLarge,
                GroupError::Subscribed => ResponseError::GroupSubscribedToTopic,
                GroupError::RecordTooLarge => ResponseError::UnknownServerError,
                // Clients back off and retry, and room returns as sessions and offsets expire.
                GroupError::OutOfMemory => ResponseError::CoordinatorNotAvailable,
            },
        }
    }

    pub fn code(&self) -> i16 {
        self.kafka().code()
    }
}

pub(super) fn code<T>(result: Result<T, impl Into<Refusal>>) -> i16 {
    result.map_or_else(|error| error.into().code(), |_| 0)
}
