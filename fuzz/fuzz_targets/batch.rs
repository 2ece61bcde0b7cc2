//! A batch that Produce accepts can be stored, read and searched.
//!
//! Random bytes would rarely get past a CRC or into a decoder, so the input also describes a good batch and edits to
//! it: a codec, the number of edits, three bytes for each, and then the records' values.
#![no_main]

use bytes::BytesMut;
use futures_util::FutureExt;
use penstock_fuzz::{
    batch::{self, Builder, Codec, HEADER_BYTES, Rules, Seek},
    types::{LeaderEpoch, Offset},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes.to_vec());
    let [codec, edits, rest @ ..] = bytes else { return };
    let Some((edits, values)) = rest.split_at_checked(3 * usize::from(edits % 8)) else { return };
    let mut builder = Builder::new(Codec::ALL[usize::from(codec % 5)]);
    for value in values.split(|&byte| byte == b'\n').take(64) {
        // A few records are large enough to cross the decoders' pieces.
        let long = value.repeat(if value.starts_with(b"big") { 70_000 / value.len() } else { 1 });
        builder.push_with_headers(value.len() as i64, value.get(..2), Some(&long), &[(b"name", value.get(..1))]);
    }
    let mut built = builder.finish().bytes().to_vec();
    assert!(check(built.clone()));
    for &[high, low, byte] in edits.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % built.len();
        built[at] = byte;
    }
    check([&built[..HEADER_BYTES], values].concat());
    check(built);
});

/// Repairs length and CRC, and tells whether the batch is then accepted.
fn check(mut bytes: Vec<u8>) -> bool {
    if bytes.len() >= HEADER_BYTES {
        let (length, crc) = (bytes.len() as u32 - 12, batch::crc32c(&bytes[21..]));
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    }
    // A disk can hand these two anything.
    let readable = batch::records(&bytes).map(|records| records.iter().count());
    let _ = batch::find_time(&bytes, Seek::AtOrAfter(3), Offset(0)).now_or_never().unwrap();

    let Ok(accepted) = batch::validate(bytes.into(), &Rules::default()).now_or_never().unwrap() else { return false };
    let mut stored = BytesMut::new();
    let header = accepted.header_at(Offset(10), LeaderEpoch(1));
    header.write_batch(accepted.bytes(), &mut stored);
    assert_eq!(batch::verify(&stored), Ok(header));
    assert_eq!(readable, Ok(header.offset_count as usize));
    let greatest = batch::find_time(&stored, Seek::Greatest, Offset(0)).now_or_never().unwrap().unwrap().unwrap();
    assert_eq!(greatest.timestamp.max(-1), header.max_timestamp);
    true
}
