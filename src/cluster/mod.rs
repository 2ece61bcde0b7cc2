//! Both ends of the session between a broker and the active controller. Lives on the control thread.
//!
//! A node with the controller role has a [`Seat`], which serves sessions while the quorum gives it the office.
//! A node with the broker role has a [`Cluster`], which keeps one session, in this process or over a link.
//! - Only committed metadata is sent, in order, so a deposed controller can be late but never wrong.
//! - Time decides only who is fenced. Nothing that is stored or acknowledged depends on a clock.

mod absence;
mod active;
mod channel;
mod error;
mod member;
mod message;
#[cfg(test)]
mod tests;

pub use active::Seat;
pub use error::{ClusterError, Rejection, Unavailable};
pub use member::{Cluster, Shards};
