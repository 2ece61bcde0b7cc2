//! Decompresses a batch's records piece by piece, with contexts and scratch space that the thread reuses.
//! - No length that a stream claims sizes a buffer beyond [`WINDOW_BYTES_MAX`], or beyond what its input could yield.
//! - A piece is about [`SLICE_BYTES`], except that snappy and LZ4 blocks come whole, as large as the producer made them.
//! - A stream must end exactly where the batch does.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

pub(super) use snappy::XERIAL_MAGIC;

use super::{BatchError, Codec};
use std::cell::{Cell, RefCell};

pub(super) const SLICE_BYTES: usize = 64 << 10;

/// The window of zstd's highest level, and the most that its decoders accept by default.
const WINDOW_BYTES_MAX: usize = 128 << 20;

/// LZ4's largest block, and more than the window of zstd's default level.
const HELD_BYTES_MIN: usize = 4 << 20;

/// A buffer or context that grew beyond this is freed after use.
const KEPT_BYTES_MAX: usize = 10 << 20;

/// What a zstd context needs beside its window.
const CONTEXT_BYTES: usize = 1 << 20;

thread_local! {
    /// Never holds more than were once in use together, which `scan` bounds.
    static IDLE: RefCell<Vec<Workspace>> = const { RefCell::new(Vec::new()) };
    static HELD_BYTES_MAX: Cell<usize> = const { Cell::new(WINDOW_BYTES_MAX) };
}

/// Refuses, on this thread, the streams that need more than `bytes` of their output in memory at once.
pub(super) fn limit_held_bytes(bytes: usize) {
    HELD_BYTES_MAX.set(bytes.clamp(HELD_BYTES_MIN, WINDOW_BYTES_MAX));
}

/// What outlives a stream.
#[derive(Default)]
struct Workspace {
    scratch: Scratch,
    gzip: Option<Box<flate2::Decompress>>,
    zstd: Option<zstd::Context>,
}

#[derive(Default)]
struct Scratch(Vec<u8>);

impl Scratch {
    /// Room for `size` bytes, with any content.
    fn room(&mut self, size: usize) -> &mut [u8] {
        if self.0.len() < size {
            // Fresh zeroed pages cost nothing until they are written.
            self.0 = vec![0; size.next_power_of_two()];
        }
        &mut self.0[..size]
    }
}

pub(super) struct Decoder<'a> {
    codec: Codec,
    input: &'a [u8],
    stream: Stream,
    workspace: Workspace,
    produced_bytes: usize,
}

enum Stream {
    Plain,
    Gzip(gzip::Stream),
    Snappy(snappy::Stream),
    Lz4(lz4::Stream),
    Zstd(zstd::Stream),
}

impl<'a> Decoder<'a> {
    pub fn new(codec: Codec, mut input: &'a [u8]) -> Result<Self, BatchError> {
        let stream = match codec {
            Codec::None => Stream::Plain,
            Codec::Gzip => Stream::Gzip(gzip::Stream::default()),
            Codec::Snappy => Stream::Snappy(snappy::Stream::open(&mut input)),
            Codec::Lz4 => Stream::Lz4(lz4::Stream::open(&mut input).ok_or(BatchError::Compression(codec))?),
            Codec::Zstd => Stream::Zstd(zstd::Stream::default()),
        };
        Ok(Self {
            codec,
            input,
            stream,
            workspace: IDLE.with_borrow_mut(Vec::pop).unwrap_or_default(),
            produced_bytes: 0,
        })
    }

    pub fn produced_bytes(&self) -> usize {
        self.produced_bytes
    }

    pub fn unread_bytes(&self) -> usize {
        self.input.len()
    }

    pub fn is_finished(&self) -> bool {
        self.input.is_empty()
            && match &self.stream {
                Stream::Plain | Stream::Snappy(_) => true,
                Stream::Gzip(stream) => stream.is_between_members(),
                Stream::Lz4(stream) => stream.has_ended(),
                Stream::Zstd(stream) => stream.is_between_frames(),
            }
    }

    /// The next bytes of output, possibly none. Every call consumes input, yields output or fails.
    pub fn next_piece(&mut self) -> Result<&[u8], BatchError> {
        let held_bytes = match &self.stream {
            Stream::Snappy(stream) => stream.next_size(self.input).unwrap_or(0),
            // A window's pages are touched only as far as the output has come.
            Stream::Zstd(_) => {
                self.workspace.zstd.as_ref().map_or(0, |context| context.sizeof().min(self.produced_bytes))
            }
            _ => 0,
        };
        if held_bytes > HELD_BYTES_MAX.get() + CONTEXT_BYTES {
            return Err(BatchError::DecompressedTooLarge);
        }
        let (input, Workspace { scratch, gzip, zstd }) = (&mut self.input, &mut self.workspace);
        let piece = match &mut self.stream {
            Stream::Plain => Some(std::mem::take(input)),
            Stream::Gzip(stream) => {
                stream.next(input, gzip.get_or_insert_with(|| Box::new(flate2::Decompress::new(false))), scratch)
            }
            Stream::Snappy(stream) => stream.next(input, scratch),
            Stream::Lz4(stream) => stream.next(input, scratch),
            Stream::Zstd(stream) => stream.next(input, zstd.get_or_insert_with(zstd::context), scratch),
        };
        self.produced_bytes += piece.map_or(0, <[u8]>::len);
        piece.ok_or(BatchError::Compression(self.codec))
    }
}

impl Drop for Decoder<'_> {
    fn drop(&mut self) {
        let mut workspace = std::mem::take(&mut self.workspace);
        if workspace.scratch.0.len() > KEPT_BYTES_MAX {
            workspace.scratch = Scratch::default();
        }
        workspace.zstd.take_if(|context| context.sizeof() > KEPT_BYTES_MAX);
        // This fails only while the thread exits, when nothing is worth keeping.
        let _ = IDLE.try_with(|idle| idle.borrow_mut().push(workspace));
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

fn ensure(condition: bool) -> Option<()> {
    condition.then_some(())
}
