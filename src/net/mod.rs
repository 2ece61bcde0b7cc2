//! Size-prefixed frames over a socket, within a shard's memory budgets.
//! - Memory follows the bytes that have arrived, never a length that is merely claimed.
//! - Each link says what it holds and since when, so that a slow one can be closed when others need the memory.

mod input;
mod output;

pub use input::{Input, InputError};
pub use output::Output;

use crate::runtime::{self, Instant, net::Socket};
use std::cell::Cell;

/// One connection.
pub struct Link {
    pub socket: Socket,
    /// When bytes last moved.
    pub active_at: Cell<Instant>,
    /// A frame that has begun to arrive.
    pub receiving: Cell<Option<Held>>,
    /// Replies that the peer has not taken yet.
    pub sending: Cell<Option<Held>>,
    /// Whether it waits for a request with a grown, empty buffer, which `Socket::interrupt_receive` makes it give up.
    pub can_shrink: Cell<bool>,
}

#[derive(Clone, Copy)]
pub struct Held {
    pub bytes: usize,
    pub since: Instant,
    /// It is the broker that keeps it waiting, for memory.
    pub is_queued: bool,
}

impl Link {
    pub fn new(socket: Socket) -> Self {
        let (receiving, sending, can_shrink) = Default::default();
        Self { socket, active_at: Cell::new(runtime::now()), receiving, sending, can_shrink }
    }
}
