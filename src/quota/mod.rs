//! Client quotas. Does no I/O, and is told the time. `docs/quotas.md` gives the rules.
//!
//! [`Quotas`] holds the rates in force, and goes to every shard with its view. Each connection has a [`Meter`], which
//! finds its client's accounts once and then charges them for each request.
//! - An account is one atomic, shared by all shards, so a quota holds for the broker.
//! - A lock is taken only to find an account: for a new connection, a new client id or a changed quota.
//! - Nothing here keeps a name that a client sent, so a long one costs no memory.

mod account;
mod error;
mod filter;
mod ledger;
mod meter;
mod names;
mod rates;
#[cfg(test)]
mod tests;

pub use error::QuotaError;
pub use filter::Filter;
pub use meter::Meter;
pub use names::{entity_parts, key_name, parse_edit, parse_entity};
pub use rates::Quotas;

/// The user of a connection that has not authenticated.
pub const ANONYMOUS: &str = "ANONYMOUS";
