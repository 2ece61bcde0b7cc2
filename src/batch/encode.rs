//! Compresses a batch's records in the framing and at the levels of Kafka's Java producer.

use super::{Codec, decode::XERIAL_MAGIC};
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use std::{
    io::{self, Write},
    mem,
};

const XERIAL_BLOCK_BYTES: usize = 32 << 10;
const INFALLIBLE: &str = "compressing into memory of sufficient size cannot fail";

/// Compresses records that are all in memory. Keeps the contexts that are dear to make.
#[derive(Default)]
pub(super) struct Encoder {
    snappy: Option<Box<snap::raw::Encoder>>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Encoder {
    /// Appends to `out`.
    pub fn compress(&mut self, codec: Codec, records: &[u8], out: &mut Vec<u8>) {
        let outcome = match codec {
            Codec::Snappy => {
                xerial_header(out);
                xerial_blocks(self.snappy.get_or_insert_with(|| Box::new(snap::raw::Encoder::new())), records, out)
            }
            Codec::Zstd => self.zstd(records, out),
            Codec::None | Codec::Gzip | Codec::Lz4 => Stream::open(codec, mem::take(out)).and_then(|mut stream| {
                stream.write(records)?;
                stream.finish().map(|all| *out = all)
            }),
        };
        outcome.expect(INFALLIBLE);
    }

    fn zstd(&mut self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + zstd::zstd_safe::compress_bound(records.len()), 0);
        let size = self.zstd.get_or_insert_default().compress_to_buffer(records, &mut out[start..])?;
        out.truncate(start + size);
        Ok(())
    }
}

/// Compresses records as they come, and holds about a block of them.
pub(super) struct Packer {
    codec: Codec,
    out: Vec<u8>,
    pending: Vec<u8>,
    /// It takes `out`, and only once a block is full: zstd sets up megabytes for a stream of unknown size.
    stream: Option<Stream>,
}

impl Packer {
    /// Appends to `out`.
    pub fn new(codec: Codec, out: Vec<u8>) -> Self {
        Self { codec, out, pending: Vec::new(), stream: None }
    }

    pub fn write(&mut self, records: &[u8]) {
        self.pending.extend_from_slice(records);
        let whole = self.pending.len() / XERIAL_BLOCK_BYTES * XERIAL_BLOCK_BYTES;
        if whole > 0 {
            let open = || Stream::open(self.codec, mem::take(&mut self.out)).expect(INFALLIBLE);
            self.stream.get_or_insert_with(open).write(&self.pending[..whole]).expect(INFALLIBLE);
            self.pending.drain(..whole);
        }
    }

    pub fn packed_bytes(&self) -> usize {
        self.stream.as_ref().map_or(&self.out, Stream::out).len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        let Some(mut stream) = self.stream else {
            Encoder::default().compress(self.codec, &self.pending, &mut self.out);
            return self.out;
        };
        stream.write(&self.pending).and_then(|()| stream.finish()).expect(INFALLIBLE)
    }
}

enum Stream {
    Plain(Vec<u8>),
    Gzip(GzEncoder<Vec<u8>>),
    Snappy(Box<snap::raw::Encoder>, Vec<u8>),
    Lz4(FrameEncoder<Vec<u8>>),
    Zstd(zstd::stream::write::Encoder<'static, Vec<u8>>),
}

impl Stream {
    fn open(codec: Codec, mut out: Vec<u8>) -> io::Result<Self> {
        Ok(match codec {
            Codec::None => Self::Plain(out),
            Codec::Gzip => Self::Gzip(GzEncoder::new(out, flate2::Compression::default())),
            Codec::Snappy => {
                xerial_header(&mut out);
                Self::Snappy(Box::new(snap::raw::Encoder::new()), out)
            }
            Codec::Lz4 => {
                Self::Lz4(FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out))
            }
            Codec::Zstd => Self::Zstd(zstd::stream::write::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        })
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(out) => out.write_all(records),
            Self::Gzip(encoder) => encoder.write_all(records),
            Self::Snappy(encoder, out) => xerial_blocks(encoder, records, out),
            Self::Lz4(encoder) => encoder.write_all(records),
            Self::Zstd(encoder) => encoder.write_all(records),
        }
    }

    fn out(&self) -> &Vec<u8> {
        match self {
            Self::Plain(out) | Self::Snappy(_, out) => out,
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Lz4(encoder) => encoder.get_ref(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain(out) | Self::Snappy(_, out) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Lz4(encoder) => Ok(encoder.finish()?),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

fn xerial_header(out: &mut Vec<u8>) {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&[0, 0, 0, 1, 0, 0, 0, 1]); // The format's version, and the oldest that can read it.
}

fn xerial_blocks(encoder: &mut snap::raw::Encoder, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    for block in records.chunks(XERIAL_BLOCK_BYTES) {
        let start = out.len() + 4;
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let size = encoder.compress(block, &mut out[start..])?;
        out[start - 4..start].copy_from_slice(&(size as u32).to_be_bytes());
        out.truncate(start + size);
    }
    Ok(())
}
