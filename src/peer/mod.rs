//! Connections between nodes: dialling, and the link that carries Raft and the brokers' sessions.

mod dial;
mod hello;
mod link;
pub mod repair;
pub mod replication;
#[cfg(test)]
mod tests;

pub use dial::{Address, dial};
pub use hello::{Hello, Kind};
pub use link::{Link, LinkError, MESSAGE_BYTES_MAX, Message};
