//! Shows a visitor every record of a batch of any codec, sharing the thread while it decompresses.
//! - An uncompressed batch, or one that decompresses in a single slice, is done without waiting or allocating.
//! - A longer one keeps its decoder across turns, and only [`HEAVY_JOBS_MAX`] on a thread may do so at once. That bounds
//!   the memory in decoders to `HEAVY_JOBS_MAX + 1` windows.

use super::{
    BatchError, Codec,
    decode::{Decoder, SLICE_BYTES},
    walk::{Visitor, Walk},
};
use crate::runtime::{self, HEAVY_JOBS_MAX};
use futures_util::future::{Either, ready};
use std::ops::ControlFlow;

/// Bounds the time that one batch can take. No uncompressed batch can be larger either.
const DECOMPRESSED_BYTES_MAX: usize = i32::MAX as usize;

/// What a piece counts for at least, so that a stream of empty blocks yields too.
const PIECE_COST_MIN: usize = 256;

/// Little enough to be compressed again within a turn or two.
const STREAM_PART_BYTES: usize = 4 << 10;

/// Keeps this thread's decoders within about `bytes`. A batch that would need more is refused.
pub fn limit_decoder_memory(bytes: usize) {
    super::decode::limit_held_bytes(bytes / (HEAVY_JOBS_MAX + 1));
}

/// Does the first slice of work at the call. `body` is what follows the batch's header.
#[inline]
pub(super) fn scan<V: Visitor>(codec: Codec, body: &[u8], visitor: V) -> impl Future<Output = Result<V, BatchError>> {
    let mut walk = Walk::new(visitor);
    if codec == Codec::None {
        return Either::Left(ready(walk.feed(body).and_then(|()| walk.finish())));
    }
    let outcome = match Scan::new(codec, body, visitor) {
        Ok(mut scan) => match scan.slice().transpose() {
            Some(outcome) => outcome,
            None => return Either::Right(Box::pin(resume(scan, codec, body, visitor))),
        },
        Err(error) => Err(error),
    };
    Either::Left(ready(outcome))
}

async fn resume<'a, V: Visitor>(
    mut scan: Scan<'a, V>,
    codec: Codec,
    body: &'a [u8],
    start: V,
) -> Result<V, BatchError> {
    let paused = runtime::heavy_jobs();
    let _place = match paused.try_acquire(1) {
        Some(place) => place,
        None => {
            // Waiting with a decoder in hand would defeat the bound, so the first slice is done again.
            drop(scan);
            let place = paused.acquire(1).await;
            scan = Scan::new(codec, body, start)?;
            place
        }
    };
    loop {
        runtime::pace().await;
        if let Some(visitor) = scan.slice()? {
            return Ok(visitor);
        }
    }
}

/// For background work: gives `take` the decompressed records in small parts, and shares the thread between them.
pub(super) async fn stream(
    codec: Codec,
    body: &[u8],
    mut take: impl FnMut(&[u8]) -> Result<ControlFlow<()>, BatchError>,
) -> Result<ControlFlow<()>, BatchError> {
    let _place = if codec == Codec::None { None } else { Some(runtime::heavy_jobs().acquire(1).await) };
    let mut decoder = Decoder::new(codec, body)?;
    while !decoder.is_finished() {
        for part in decoder.next_piece()?.chunks(STREAM_PART_BYTES) {
            if take(part)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            runtime::pace().await;
        }
        if decoder.produced_bytes() > DECOMPRESSED_BYTES_MAX {
            return Err(BatchError::DecompressedTooLarge);
        }
        runtime::pace().await;
    }
    Ok(ControlFlow::Continue(()))
}

struct Scan<'a, V> {
    decoder: Decoder<'a>,
    walk: Walk<V>,
}

impl<'a, V: Visitor> Scan<'a, V> {
    fn new(codec: Codec, body: &'a [u8], visitor: V) -> Result<Self, BatchError> {
        Ok(Self { decoder: Decoder::new(codec, body)?, walk: Walk::new(visitor) })
    }

    /// Works through about [`SLICE_BYTES`], and returns the visitor if that was the end.
    fn slice(&mut self) -> Result<Option<V>, BatchError> {
        let mut cost = 0;
        while !self.decoder.is_finished() && !self.walk.is_satisfied() {
            if cost >= SLICE_BYTES {
                return Ok(None);
            }
            let unread = self.decoder.unread_bytes();
            let piece = self.decoder.next_piece()?;
            let produced = piece.len();
            self.walk.feed(piece)?;
            if self.decoder.produced_bytes() > DECOMPRESSED_BYTES_MAX {
                return Err(BatchError::DecompressedTooLarge);
            }
            cost += produced.max(unread - self.decoder.unread_bytes()).max(PIECE_COST_MIN);
        }
        self.walk.finish().map(Some)
    }
}
