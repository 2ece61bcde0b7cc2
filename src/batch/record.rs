//! The layout of one record, and reading all the records of a stored batch.

use super::{BatchError, Codec, HEADER_BYTES, Header, decode::Decoder, error::MALFORMED_RECORD, varint, verify};
use crate::types::Offset;
use std::borrow::Cow;

/// [`records`] holds a batch's decompressed records whole, so it refuses more than this.
const DECOMPRESSED_BYTES_MAX: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// Yields a record's headers as (key, value).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some((varint::bytes(&mut self.0)?, varint::nullable_bytes(&mut self.0)?))
    }
}

/// The records of one batch, decompressed and known to be well formed.
#[derive(Debug)]
pub struct Records<'a> {
    header: Header,
    bytes: Cow<'a, [u8]>,
}

/// Opens exactly one stored batch of any codec, after checking its CRC. Does not yield: the broker calls it only for
/// batches that it built itself.
pub fn records(batch: &[u8]) -> Result<Records<'_>, BatchError> {
    let header = verify(batch)?;
    let body = &batch[HEADER_BYTES..];
    let bytes = if header.codec == Codec::None { Cow::Borrowed(body) } else { decompress(header.codec, body)?.into() };
    let mut rest = &*bytes;
    for _ in 0..header.record_count {
        varint::bytes(&mut rest).and_then(Fields::parse).ok_or(MALFORMED_RECORD)?;
    }
    if !rest.is_empty() {
        return Err(MALFORMED_RECORD);
    }
    Ok(Records { header, bytes })
}

impl Records<'_> {
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &*self.bytes;
        std::iter::from_fn(move || {
            let Fields { timestamp_delta, offset_delta, key, value, headers } =
                Fields::parse(varint::bytes(&mut rest)?)?;
            let (offset, timestamp) = (self.header.offset_at(offset_delta), self.header.timestamp_at(timestamp_delta));
            Some(Record { offset, timestamp, key, value, headers })
        })
    }
}

fn decompress(codec: Codec, body: &[u8]) -> Result<Vec<u8>, BatchError> {
    let mut decoder = Decoder::new(codec, body)?;
    let mut bytes = Vec::new();
    while !decoder.is_finished() {
        let piece = decoder.next_piece()?;
        if bytes.len() + piece.len() > DECOMPRESSED_BYTES_MAX {
            return Err(BatchError::DecompressedTooLarge);
        }
        bytes.extend_from_slice(piece);
    }
    Ok(bytes)
}

/// A record as it is encoded.
pub(super) struct Fields<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: u32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: Headers<'a>,
}

impl<'a> Fields<'a> {
    /// Parses what follows a record's length, all of which the fields must fill.
    #[inline(always)]
    pub fn parse(record: &'a [u8]) -> Option<Self> {
        let (_attributes, mut rest) = record.split_first()?;
        let timestamp_delta = varint::long(&mut rest)?;
        let offset_delta = varint::count(&mut rest)?;
        let key = varint::nullable_bytes(&mut rest)?;
        let value = varint::nullable_bytes(&mut rest)?;
        let header_count = varint::count(&mut rest)?;
        let mut unread = Headers(rest);
        for _ in 0..header_count {
            unread.next()?;
        }
        unread.0.is_empty().then_some(Self { timestamp_delta, offset_delta, key, value, headers: Headers(rest) })
    }
}
