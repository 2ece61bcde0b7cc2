//! Penstock, a Kafka-compatible broker. `docs/architecture.md` maps the modules.

pub mod api;
pub mod batch;
pub mod bench;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod compaction;
pub mod config;
pub mod controller;
pub mod coordinator;
pub mod group;
pub mod host;
pub mod mailbox;
pub mod metadata;
pub mod net;
pub mod peer;
pub mod producer;
pub mod protocol;
pub mod quorum;
pub mod quota;
pub mod replica;
pub mod runtime;
pub mod server;
pub mod shard;
pub mod store;
pub mod types;
