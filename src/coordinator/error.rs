//! Why a request did not reach its group, or its answer could not be released. A client may retry them all.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CoordinatorError {
    #[error("this shard does not coordinate the group")]
    NotCoordinator,
    #[error("the group's partition is still being loaded")]
    Loading,
    #[error("too many of the coordinator's records await their commit")]
    Backlogged,
    #[error("too few replicas of the group's partition are in sync")]
    TooFewReplicas,
    /// What the request changed may or may not survive.
    #[error("the coordinator's records were not committed")]
    NotCommitted,
}
