//! Numbers and ids that mean different things, as different types. Kafka's `-1` is `None` everywhere but on the wire.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use std::{fmt, ops, str::FromStr};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        pub struct $name(pub $inner);

        impl $name {
            /// Reads a wire value, where anything negative means "none".
            pub fn from_wire(value: $inner) -> Option<Self> {
                (value >= 0).then_some(Self(value))
            }

            pub fn to_wire(value: Option<Self>) -> $inner {
                value.map_or(-1, |value| value.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// A record's place in its partition.
    Offset(i64)
);
number!(
    /// Rises each time a partition gets a leader.
    LeaderEpoch(i32)
);
number!(BrokerId(i32));
number!(ProducerId(i64));
number!(ProducerEpoch(i16));

impl ops::Add<u32> for Offset {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self(self.0 + i64::from(count))
    }
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        pub struct $name(pub u128);

        impl $name {
            /// Makes a version 4 UUID, which is never one of Kafka's reserved ids. The top bit is
            /// cleared so that the text never starts with a dash, which tools would take for a flag.
            pub fn from_random(bits: u128) -> Self {
                uuid::Builder::from_random_bytes((bits >> 1).to_be_bytes()).into_uuid().into()
            }
        }

        impl From<uuid::Uuid> for $name {
            fn from(id: uuid::Uuid) -> Self {
                Self(id.as_u128())
            }
        }

        impl From<$name> for uuid::Uuid {
            fn from(id: $name) -> Self {
                Self::from_u128(id.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0.to_be_bytes()))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| MalformedId)?;
                Ok(Self(u128::from_be_bytes(bytes.try_into().map_err(|_| MalformedId)?)))
            }
        }
    };
}

id!(
    /// Names one life of a topic: a recreated topic gets a new id.
    TopicId
);
id!(ClusterId);
id!(DirectoryId);

#[derive(Debug, thiserror::Error)]
#[error("an id is 22 characters of URL-safe Base64")]
pub struct MalformedId;

/// One partition of one life of a topic.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize,
)]
pub struct PartitionKey {
    pub topic: TopicId,
    pub index: i32,
}

impl fmt::Display for PartitionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}
