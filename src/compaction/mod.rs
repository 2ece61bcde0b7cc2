//! Key compaction: when a log is due, which record of each key is the newest, and what becomes of each batch.
//! Does no I/O and reads no clock. `docs/compaction.md` has the rules.
//! - A record goes only if a later one with its key is committed, if it has no key, or if it is an old tombstone.
//! - A tombstone goes only in a later compaction than all that it superseded, so no crash between them revives a key.
//! - What stays keeps its offset, time, key, value and headers.

mod filter;
mod key_map;
mod survey;
#[cfg(test)]
mod tests;

pub use filter::{Fate, Filter, Terms};
pub use key_map::KeyMap;
pub use survey::{Due, Survey, Unsealed};

use crate::batch::{Flags, Header};

/// Whether a batch's records count, or are markers, is for transactions to say.
fn is_left_whole(header: &Header) -> bool {
    header.flags.contains(Flags::TRANSACTIONAL) || header.flags.contains(Flags::CONTROL)
}
