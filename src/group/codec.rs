//! The primitive types of Kafka's record schemas, which `kafka-protocol` neither covers nor exports.

use super::{Name, RecordError, STRING_BYTES_MAX};
use bytes::BufMut;

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// Lengths are varints, and structures end in tagged fields.
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], RecordError> {
        self.rest.split_off(..length).ok_or(RecordError::Malformed)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], RecordError> {
        self.take(N)?.try_into().map_err(|_| RecordError::Malformed)
    }

    pub fn i16(&mut self) -> Result<i16, RecordError> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, RecordError> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, RecordError> {
        self.fixed().map(i64::from_be_bytes)
    }

    fn varint(&mut self) -> Result<usize, RecordError> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(RecordError::Malformed)
    }

    /// The length of an array or of bytes that cannot be null.
    pub fn length(&mut self) -> Result<usize, RecordError> {
        let length = if self.flexible { self.varint()?.checked_sub(1) } else { self.i32()?.try_into().ok() };
        length.ok_or(RecordError::Malformed)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], RecordError> {
        let length = self.length()?;
        self.take(length)
    }

    pub fn nullable_str(&mut self) -> Result<Option<&'a str>, RecordError> {
        match if self.flexible { self.varint()?.checked_sub(1) } else { self.i16()?.try_into().ok() } {
            None => Ok(None),
            Some(length) if length > STRING_BYTES_MAX => Err(RecordError::Malformed),
            Some(length) => str::from_utf8(self.take(length)?).map(Some).map_err(|_| RecordError::Malformed),
        }
    }

    pub fn str(&mut self) -> Result<&'a str, RecordError> {
        self.nullable_str()?.ok_or(RecordError::Malformed)
    }

    pub fn nullable_name(&mut self) -> Result<Option<Name>, RecordError> {
        Ok(self.nullable_str()?.map(Name::from))
    }

    pub fn name(&mut self) -> Result<Name, RecordError> {
        self.str().map(Name::from)
    }

    /// Reads the end of a structure.
    pub fn tagged_fields(
        &mut self,
        mut field: impl FnMut(usize, Reader) -> Result<(), RecordError>,
    ) -> Result<(), RecordError> {
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, length) = (self.varint()?, self.varint()?);
            field(tag, Reader::new(self.take(length)?))?;
        }
        Ok(())
    }
}

pub(super) trait Writer: BufMut {
    fn put_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.put_u8(value as u8);
    }

    fn put_nullable_str(&mut self, text: Option<&str>) {
        self.put_i16(text.map_or(-1, |text| text.len().try_into().expect("strings are bounded where they enter")));
        self.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn put_str(&mut self, text: &str) {
        self.put_nullable_str(Some(text));
    }

    fn put_compact_str(&mut self, text: &str) {
        self.put_varint(text.len() + 1);
        self.put_slice(text.as_bytes());
    }

    fn put_length(&mut self, length: usize) {
        self.put_i32(length.try_into().expect("no request is as large as 2 GiB"));
    }

    fn put_sized(&mut self, bytes: &[u8]) {
        self.put_length(bytes.len());
        self.put_slice(bytes);
    }

    fn put_tagged(&mut self, tag: usize, bytes: &[u8]) {
        self.put_varint(tag);
        self.put_varint(bytes.len());
        self.put_slice(bytes);
    }
}

impl Writer for Vec<u8> {}
