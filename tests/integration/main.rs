//! Tests of the real binary, over real sockets and files. `harness` starts brokers and talks to them.

pub mod harness;

mod admin;
mod api_versions;
mod bad_input;
mod bench;
mod cleaner;
mod cluster;
mod compaction;
mod configs;
mod damage;
mod disks;
mod fetch;
mod groups;
mod host;
mod independent_client;
mod layering;
mod monitoring;
mod moving;
mod offsets;
mod places;
mod produce;
mod quotas;
mod recovery;
mod retention;
mod startup;
mod topics;
