mod codecs;
mod random;
mod rules;

use super::*;
use crate::runtime;
use bytes::BytesMut;

const NOW: i64 = 1_700_000_000_000;

fn rules() -> Rules {
    Rules { now_ms: NOW, ..Rules::default() }
}

fn run<T>(future: impl Future<Output = T>) -> T {
    runtime::block_on(future).unwrap()
}

async fn check(bytes: &[u8], rules: Rules) -> Result<Batch, BatchError> {
    validate(Bytes::copy_from_slice(bytes), &rules).await
}

/// A batch with one keyed record for each timestamp.
fn stamped(codec: Codec, timestamps: &[i64]) -> Vec<u8> {
    let mut builder = Builder::new(codec);
    timestamps.iter().for_each(|&timestamp| builder.push(timestamp, Some(b"key"), Some(b"value")));
    builder.finish().bytes().to_vec()
}

/// Sets length and CRC to match an edited batch.
fn resealed(mut batch: Vec<u8>) -> Vec<u8> {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

fn edited(batch: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut batch = batch.to_vec();
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    resealed(batch)
}

/// The header of `batch` in front of another body.
fn with_body(batch: &[u8], codec: Codec, body: &[u8]) -> Vec<u8> {
    edited(&[&batch[..HEADER_BYTES], body].concat(), 22, &[codec as u8])
}

fn stored(batch: &Batch, base_offset: i64) -> BytesMut {
    let mut out = BytesMut::from(&b"earlier"[..]);
    let header = batch.header_at(Offset(base_offset), LeaderEpoch(7));
    header.write_batch(batch.bytes(), &mut out);
    let out = out.split_off(7);
    assert_eq!(verify(&out), Ok(header));
    assert_eq!((header.base_offset, header.leader_epoch), (Offset(base_offset), LeaderEpoch(7)));
    out
}
