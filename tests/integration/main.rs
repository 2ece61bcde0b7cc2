//! Tests of the real binary, over real sockets and files. `harness` starts brokers and talks to them.

pub mod harness;

mod bench;
mod layering;
