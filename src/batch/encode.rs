//! Compresses a batch's records in the framing and at the levels of Kafka's Java producer.

use super::{Codec, decode::XERIAL_MAGIC};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use std::io::{self, Write};

const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// Keeps the contexts that are dear to make.
#[derive(Default)]
pub(super) struct Encoder {
    snappy: Option<Box<snap::raw::Encoder>>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Encoder {
    /// Appends to `out`.
    pub fn compress(&mut self, codec: Codec, records: &[u8], out: &mut Vec<u8>) {
        let outcome = match codec {
            Codec::None => out.write_all(records),
            Codec::Gzip => gzip(records, out),
            Codec::Snappy => self.snappy(records, out),
            Codec::Lz4 => lz4(records, out),
            Codec::Zstd => self.zstd(records, out),
        };
        outcome.expect("compressing into memory of sufficient size cannot fail");
    }

    fn snappy(&mut self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let encoder = self.snappy.get_or_insert_with(|| Box::new(snap::raw::Encoder::new()));
        out.extend_from_slice(XERIAL_MAGIC);
        out.extend_from_slice(&[0, 0, 0, 1, 0, 0, 0, 1]); // The format's version, and the oldest that can read it.
        for block in records.chunks(XERIAL_BLOCK_BYTES) {
            let start = out.len() + 4;
            out.resize(start + snap::raw::max_compress_len(block.len()), 0);
            let size = encoder.compress(block, &mut out[start..])?;
            out[start - 4..start].copy_from_slice(&(size as u32).to_be_bytes());
            out.truncate(start + size);
        }
        Ok(())
    }

    fn zstd(&mut self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + zstd::zstd_safe::compress_bound(records.len()), 0);
        let size = self.zstd.get_or_insert_default().compress_to_buffer(records, &mut out[start..])?;
        out.truncate(start + size);
        Ok(())
    }
}

fn gzip(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(records)?;
    encoder.try_finish()
}

fn lz4(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
    encoder.write_all(records)?;
    encoder.finish()?;
    Ok(())
}
