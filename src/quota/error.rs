//! What can be wrong with a request to change or describe quotas. Clients show these messages to people.

use super::names::NAME_BYTES_MAX;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuotaError {
    #[error("A quota needs an entity: a user, a client-id or both, or an ip.")]
    NoEntity,
    #[error("The entity types are user, client-id and ip; there is none named '{0}'.")]
    UnknownType(String),
    #[error("The entity type {0} is given more than once.")]
    RepeatedType(String),
    #[error("An ip cannot be combined with a user or a client-id.")]
    MixedTypes,
    #[error("The name of a {0} must have from 1 to {NAME_BYTES_MAX} bytes.")]
    NameLength(String),
    #[error("'{0}' is not an IP address. Host names are not looked up.")]
    NotAnAddress(String),
    #[error("This entity's quotas are {known}; there is none named '{key}'.")]
    UnknownKey { key: String, known: String },
    #[error("The quota {0} is given more than once.")]
    RepeatedKey(String),
    #[error("{key} must be {expected}, not {value}.")]
    Value { key: &'static str, expected: String, value: String },
    #[error("The match type must be 0 with a name, or 1 or 2 without one.")]
    Match,
}
