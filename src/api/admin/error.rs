//! Why an admin request fails, as Kafka's codes.

use crate::cluster::Unavailable;
use crate::controller::Refusal;
use crate::quorum::VoterError;
use crate::quota::QuotaError;
use crate::types::ClusterId;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

/// Messages may quote the request, and older versions cannot carry a string of more than 32 KiB.
const MESSAGE_BYTES_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("Topic deletion is turned off by delete.topic.enable.")]
    DeletionDisabled,
    #[error("The election is under way, and waits for replicas to tell their log ends.")]
    ElectionPending,
    #[error("The request is for another cluster. This one is {0}.")]
    OtherCluster(ClusterId),
    #[error(
        "The client has made or deleted more partitions than its controller_mutation_rate allows. Try again later."
    )]
    OverQuota,
    #[error(transparent)]
    Quota(#[from] QuotaError),
    #[error(transparent)]
    Voter(#[from] VoterError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Failure {
    pub fn code(&self) -> i16 {
        match self {
            Self::Malformed(_) | Self::Quota(_) => ResponseError::InvalidRequest,
            Self::OverQuota => ResponseError::ThrottlingQuotaExceeded,
            Self::DeletionDisabled => ResponseError::TopicDeletionDisabled,
            Self::OtherCluster(_) => ResponseError::InconsistentClusterId,
            Self::Voter(error) => voter_code(error),
            Self::Refused(refusal) => refusal_code(refusal),
            // The one code that says the outcome is unknown.
            Self::Unavailable(_) | Self::ElectionPending => ResponseError::RequestTimedOut,
        }
        .code()
    }

    pub fn message(&self) -> Option<StrBytes> {
        Some(short_message(self))
    }
}

/// The error code and message of a reply.
pub(super) fn to_wire(failure: Option<&Failure>) -> (i16, Option<StrBytes>) {
    failure.map_or((0, None), |failure| (failure.code(), failure.message()))
}

pub(in crate::api) fn short_message(failure: &impl ToString) -> StrBytes {
    let mut message = failure.to_string();
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
    message.into()
}

fn voter_code(error: &VoterError) -> ResponseError {
    match error {
        VoterError::NotLeader => ResponseError::NotLeaderOrFollower,
        VoterError::Duplicate(_) => ResponseError::DuplicateVoter,
        VoterError::NotFound(_) => ResponseError::VoterNotFound,
        VoterError::LastVoter | VoterError::Invalid(_) => ResponseError::InvalidRequest,
        VoterError::Busy | VoterError::TimedOut => ResponseError::RequestTimedOut,
    }
}

pub(in crate::api) fn refusal_code(refusal: &Refusal) -> ResponseError {
    match refusal {
        Refusal::Name(_) | Refusal::Collision(_) => ResponseError::InvalidTopicException,
        Refusal::TopicExists(_) => ResponseError::TopicAlreadyExists,
        Refusal::UnknownTopic | Refusal::UnknownPartition(_) => ResponseError::UnknownTopicOrPartition,
        Refusal::UnknownTopicId(_) => ResponseError::UnknownTopicId,
        Refusal::UnknownBroker(_) => ResponseError::BrokerNotAvailable,
        Refusal::Internal(_) | Refusal::BrokerConfig(_) | Refusal::BrokerIsLive(_) | Refusal::NoPeerEndpoint(_) => {
            ResponseError::InvalidRequest
        }
        Refusal::PartitionCount(_) | Refusal::NoGrowth { .. } => ResponseError::InvalidPartitions,
        Refusal::ReplicationFactor { .. }
        | Refusal::Starting { .. }
        | Refusal::Cordoned { .. }
        | Refusal::NoLiveBroker
        | Refusal::FactorWouldChange { .. } => ResponseError::InvalidReplicationFactor,
        Refusal::StaleSwitch => ResponseError::ReplicaNotAvailable,
        Refusal::Assignment(_) | Refusal::UnsafeCancel | Refusal::UnusableDirectory => {
            ResponseError::InvalidReplicaAssignment
        }
        Refusal::Config(_) => ResponseError::InvalidConfig,
        Refusal::RequestTooLarge | Refusal::BrokerFull { .. } | Refusal::TooManyQuotas => {
            ResponseError::PolicyViolation
        }
        Refusal::NoReassignment => ResponseError::NoReassignmentInProgress,
        Refusal::ElectionNotNeeded => ResponseError::ElectionNotNeeded,
        Refusal::PreferredNotInSync => ResponseError::PreferredLeaderNotAvailable,
        Refusal::NoLiveReplica => ResponseError::EligibleLeadersNotAvailable,
        Refusal::NotRegistered(_) => ResponseError::BrokerIdNotRegistered,
        Refusal::Level(_) | Refusal::QuotasNeedUpgrade => ResponseError::UnsupportedVersion,
        Refusal::Feature(_) => ResponseError::InvalidUpdateVersion,
    }
}
