//! The zigzag varints inside records. Readers advance the slice that they are given.

pub(super) const INT_BYTES_MAX: u32 = 5;
pub(super) const LONG_BYTES_MAX: u32 = 10;

/// Reads the value before zigzag decoding. Nearly all are one or two bytes, so those never enter a loop.
#[inline(always)]
fn raw(input: &mut &[u8], bytes_max: u32) -> Option<u64> {
    let (value, rest) = match **input {
        [a @ ..0x80, ref rest @ ..] => (u64::from(a), rest),
        [a, b @ ..0x80, ref rest @ ..] => (u64::from(a & 0x7f) | u64::from(b) << 7, rest),
        _ => raw_long(input, bytes_max)?,
    };
    *input = rest;
    Some(value)
}

#[inline(always)]
fn raw_long(input: &[u8], bytes_max: u32) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(bytes_max as usize).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

#[inline(always)]
pub(super) fn unzigzag(raw: u64) -> i64 {
    (raw >> 1) as i64 ^ -((raw & 1) as i64)
}

/// A 32-bit field that may not be negative.
#[inline(always)]
pub(super) fn to_count(raw: u64) -> Option<u32> {
    (raw & !0xffff_fffe == 0).then_some((raw >> 1) as u32)
}

/// The raw form of -1, the length of a null key or value.
pub(super) const NULL: u64 = 1;

#[inline(always)]
pub(super) fn long(input: &mut &[u8]) -> Option<i64> {
    raw(input, LONG_BYTES_MAX).map(unzigzag)
}

#[inline(always)]
pub(super) fn count(input: &mut &[u8]) -> Option<u32> {
    to_count(raw(input, INT_BYTES_MAX)?)
}

#[inline(always)]
pub(super) fn bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = count(input)?;
    input.split_off(..length as usize)
}

#[inline(always)]
pub(super) fn nullable_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match raw(input, INT_BYTES_MAX)? {
        NULL => Some(None),
        length => input.split_off(..to_count(length)? as usize).map(Some),
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

#[inline]
pub(super) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
