//! The Kafka client that all our tools share. It works with any Kafka-protocol cluster, and stays on one thread.
//!
//! [`Connection`] speaks to one broker and never retries. [`Client`] knows the cluster: who leads what, and how to
//! ask again when a broker is away.

mod address;
mod admin;
mod cluster;
mod connection;
mod error;
mod fetch;
mod link;
mod produce;
mod retry;
#[cfg(test)]
mod tests;

pub use address::{Address, MalformedAddress};
pub use admin::NewTopic;
pub use cluster::{Client, Leader, Led, Routes, Topic};
pub use connection::{Connection, Options, Pending};
pub use error::ClientError;
pub use fetch::FetchSession;
pub use produce::Outgoing;
pub use retry::Retry;
