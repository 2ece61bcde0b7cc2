//! What a shard counts while it works. Each thread has its own [`Tally`], which only that thread touches.
//! - Nothing is recorded, and no clock is read, until [`start_recording`]. The simulator never calls it.
//! - Recording takes no lock and makes no system call. It allocates only at the first sight of an API or a client.

mod holds;
mod latencies;
mod stopwatch;

pub use holds::{ClientName, Hold, HoldTotals};
pub use latencies::Latencies;
pub use stopwatch::{Requests, STAGES, Stopwatch};

use std::{cell::RefCell, collections::BTreeMap, mem, time::Duration};

/// Any topic's name fits.
const LABEL_BYTES_MAX: usize = 255;

#[derive(Clone, Default)]
pub struct Tally {
    /// By API key.
    requests: Vec<Option<Box<Requests>>>,
    pub appended_records: u64,
    pub appended_bytes: u64,
    /// Partitions of Produce replies, by error code.
    pub produce_errors: BTreeMap<i16, u64>,
    pub in_sync_shrinks: u64,
    pub in_sync_expansions: u64,
    /// For which quotas have held connections.
    pub held: Duration,
    /// The same since the last [`read`], for as many clients as it has room for.
    pub held_lately: BTreeMap<ClientName, Duration>,
}

impl Tally {
    /// Of each API that has been answered.
    pub fn requests(&self) -> impl Iterator<Item = &Requests> {
        self.requests.iter().flatten().map(Box::as_ref)
    }
}

thread_local! {
    static TALLY: RefCell<Option<Tally>> = const { RefCell::new(None) };
}

pub fn start_recording() {
    TALLY.set(Some(Tally::default()));
}

/// Runs `note` if this thread records.
#[inline]
pub fn record(note: impl FnOnce(&mut Tally)) {
    // Destructors record too, and may run while the thread ends.
    let _ = TALLY.try_with(|tally| tally.borrow_mut().as_mut().map(note));
}

/// A copy of this thread's tally.
pub fn read() -> Tally {
    let mut copy = Tally::default();
    record(|tally| {
        let held_lately = mem::take(&mut tally.held_lately);
        copy = Tally { held_lately, ..tally.clone() };
    });
    copy
}

/// A name that a client chose, as valid text of bounded length. Two names may give the same label.
pub fn label(name: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(&name[..name.len().min(2 * LABEL_BYTES_MAX)]).into_owned();
    text.truncate(text.floor_char_boundary(LABEL_BYTES_MAX));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_text_and_is_cut_between_characters() {
        assert_eq!(label(b"a\xffb"), "a\u{fffd}b");
        assert_eq!(label("é".repeat(1000).as_bytes()), "é".repeat(127));
    }

    #[test]
    fn a_thread_records_only_once_it_is_told_to() {
        record(|_| panic!("it recorded"));
        start_recording();
        record(|tally| tally.appended_records += 2);
        assert_eq!([read(), read()].map(|tally| tally.appended_records), [2, 2]);
    }
}
