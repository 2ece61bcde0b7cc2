//! Receives frames into a buffer that grows with the traffic and is handed out without copying.

use super::{Held, Link};
use crate::runtime::{
    self, Instant,
    sync::{Budget, Grant},
};
use bytes::{Buf, Bytes, BytesMut};
use std::{io, time::Duration};

/// Every connection has this much, as part of its own cost.
const BASE_BYTES: usize = 2 << 10;
/// A buffer grows past this only for a frame that needs it.
const STREAMING_BYTES_MAX: usize = 256 << 10;
const GROWTH: usize = 4;
const PREFIX_BYTES: usize = 4;
const BUDGET_RECHECK: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(
        "a request of {size} bytes is outside the limit of {limit}, which socket.request.max.bytes and memory.bytes set"
    )]
    Size { size: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Input {
    buffer: BytesMut,
    /// Of the allocation, of which `buffer` is the end.
    size: usize,
    grant: Grant,
    budget: Budget,
    overdraft: Budget,
    overdrawn: Option<Grant>,
    /// Whether the last receive may have been cut short by the buffer.
    was_filled: bool,
}

impl Input {
    pub fn new(budget: &Budget, overdraft: &Budget) -> Self {
        let (buffer, grant) = (BytesMut::with_capacity(BASE_BYTES), budget.force(0));
        let (budget, overdraft) = (budget.clone(), overdraft.clone());
        Self { buffer, size: BASE_BYTES, grant, budget, overdraft, overdrawn: None, was_filled: false }
    }

    /// The next frame without its prefix, or `None` at the end of the stream. `limit` gives the most that a frame may
    /// have, from as much of its start as has arrived.
    pub async fn frame(&mut self, link: &Link, limit: impl Fn(&[u8]) -> usize) -> Result<Option<Bytes>, InputError> {
        loop {
            let mut needed = PREFIX_BYTES;
            if let Some((prefix, start)) = self.buffer.split_first_chunk() {
                let (size, limit) = (i32::from_be_bytes(*prefix), limit(start));
                let length = usize::try_from(size).ok().filter(|length| *length <= limit);
                let length = length.ok_or(InputError::Size { size, limit })?;
                if start.len() >= length {
                    link.receiving.set(None);
                    self.buffer.advance(PREFIX_BYTES);
                    return Ok(Some(self.buffer.split_to(length).freeze()));
                }
                needed += length;
            }
            self.make_room(link, needed).await;
            link.can_shrink.set(self.buffer.is_empty() && self.size > BASE_BYTES);
            let received = link.socket.receive(&mut self.buffer).await;
            link.can_shrink.set(false);
            match received {
                Ok(0) => return Ok(None),
                Ok(_) => link.active_at.set(runtime::now()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => self.shrink(),
                Err(error) => return Err(error.into()),
            }
            self.was_filled = self.buffer.len() > self.size / 2;
        }
    }

    /// Whether it can keep its buffer and its last frame through a wait, and no other connection will miss them.
    pub fn is_cheap_to_keep(&self) -> bool {
        self.overdrawn.is_none() && (self.size == BASE_BYTES || self.is_plentiful())
    }

    fn is_plentiful(&self) -> bool {
        self.budget.available() > self.budget.total() / 2
    }

    /// Lets another connection overdraw, once the frame that needed it has been taken.
    pub fn end_overdraft(&mut self) {
        if self.overdrawn.is_some() {
            self.shrink();
        }
    }

    /// Gives back a grown buffer, for a connection that has to wait long.
    pub fn shrink(&mut self) {
        self.overdrawn = None;
        let size = self.buffer.len().max(BASE_BYTES);
        if size < self.size {
            self.grant.resize(size - BASE_BYTES);
            self.reallocate(size);
        }
    }

    /// Makes room for more of a frame that has `needed` bytes in all.
    async fn make_room(&mut self, link: &Link, needed: usize) {
        let held = self.buffer.len();
        let mut since = (held > 0).then(|| link.receiving.get().map_or(link.active_at.get(), |held| held.since));
        let note = |bytes, since: Option<Instant>, is_queued| {
            link.receiving.set(since.map(|since| Held { bytes, since, is_queued }))
        };

        let is_plentiful = self.is_plentiful();
        if held == self.size {
            // Room for the whole frame and the start of the next, where memory allows.
            let size = (held * GROWTH).min(if is_plentiful { needed + needed / 8 } else { needed }.max(held + 1));
            note(self.size, since, true);
            let queued_at = runtime::now();
            self.acquire(size).await;
            since = since.map(|since| since + queued_at.elapsed());
            self.reallocate(size);
        } else if self.was_filled
            && is_plentiful
            && self.size < STREAMING_BYTES_MAX
            && self.grant.try_resize(self.size * GROWTH - BASE_BYTES)
        {
            self.reallocate(self.size * GROWTH);
        } else if (held == 0 || self.buffer.capacity() < needed.min(self.size))
            && !self.buffer.try_reclaim(self.size - held)
        {
            // Another shard still reads the frames before. What is left of the allocation will do if it is enough.
            if held > 0 || self.buffer.capacity() < self.size / 2 {
                self.reallocate(self.size);
            }
        }
        note(self.size, since, false);
    }

    async fn acquire(&mut self, size: usize) {
        let amount = size.saturating_sub(BASE_BYTES);
        let overdraft = self.overdraft.clone();
        let mut turn = std::pin::pin!(overdraft.acquire(1));
        while self.overdrawn.is_none() && !self.grant.try_resize(amount) {
            self.overdrawn = runtime::timeout(BUDGET_RECHECK, &mut turn).await;
        }
    }

    fn reallocate(&mut self, size: usize) {
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        (self.buffer, self.size, self.was_filled) = (buffer, size, false);
    }
}
