//! Simulated clusters of real seats, quorums and sessions, whose shards only remember their images.

mod admission;
mod commands;
mod directories;
mod elections;
mod fencing;
mod rig;
mod stopping;
