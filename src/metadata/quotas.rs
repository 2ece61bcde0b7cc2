//! Client quotas as the metadata holds them. These types are a disk format.

use rkyv::{Archive, Deserialize, Serialize};

/// Whom a quota is for: a user, a client id or both, or else an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
    pub ip: Option<EntityName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub enum EntityName {
    /// Each one that has no quota under its own name.
    Default,
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize)]
pub enum QuotaKey {
    ProducedBytes,
    FetchedBytes,
    RequestTime,
    Mutations,
    Connections,
}

/// A float, kept as its bits so that records can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct QuotaValue(u64);

/// All of one entity's quotas, in the order of their keys.
pub type QuotaValues = Vec<(QuotaKey, QuotaValue)>;

impl QuotaValue {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}
