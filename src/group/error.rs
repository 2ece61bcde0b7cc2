//! Why a group refuses a request.

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("the group id is empty or too long")]
    InvalidGroupId,
    #[error("the group does not exist")]
    NotFound,
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has reached group.max.size")]
    GroupFull,
    #[error("the session timeout is outside group.min.session.timeout.ms and group.max.session.timeout.ms")]
    InvalidSessionTimeout,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("a name is too long, or the member lists too many protocols")]
    Oversized,
    #[error("join again as {0}")]
    MemberIdRequired(Name),
    #[error("the member is not in the group")]
    UnknownMember,
    #[error("another member has taken over the instance id")]
    FencedInstance,
    #[error("the generation is not the group's")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the offset's metadata exceeds offset.metadata.max.bytes")]
    MetadataTooLarge,
    #[error("the group is subscribed to the topic")]
    Subscribed,
    #[error("the group's subscriptions and assignments do not fit in one record")]
    RecordTooLarge,
    #[error("the memory for groups is used up")]
    OutOfMemory,
}
