//! Reads the protocol's primitive types from a slice. `None` means malformed, and the reader is then of no further use.

use crate::types::TopicId;

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    /// Flexible versions (KIP-482) have varint lengths and tagged fields.
    flexible: bool,
}

macro_rules! integers {
    ($($name:ident)*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            self.fixed().map($name::from_be_bytes)
        }
    )*};
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, flexible }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..size)
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    integers!(i8 i16 i32 i64);

    #[inline]
    pub fn topic_id(&mut self) -> Option<TopicId> {
        self.fixed().map(|bytes| TopicId(u128::from_be_bytes(bytes)))
    }

    #[inline]
    pub fn unsigned_varint(&mut self) -> Option<u32> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().ok();
            }
        }
        None
    }

    /// The length of an array or of bytes; the inner `None` is null.
    #[inline]
    pub fn length(&mut self) -> Option<Option<usize>> {
        if self.flexible {
            Some((self.unsigned_varint()? as usize).checked_sub(1))
        } else {
            Some(self.i32()?.try_into().ok())
        }
    }

    #[inline]
    pub fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        self.length()?.map_or(Some(None), |length| self.take(length).map(Some))
    }

    /// A string that need not be UTF-8.
    #[inline]
    pub fn nullable_raw_string(&mut self) -> Option<Option<&'a [u8]>> {
        match if self.flexible { self.length()? } else { self.i16()?.try_into().ok() } {
            None => Some(None),
            Some(length) if length > i16::MAX as usize => None,
            Some(length) => self.take(length).map(Some),
        }
    }

    #[inline]
    pub fn nullable_string(&mut self) -> Option<Option<&'a str>> {
        self.nullable_raw_string()?.map(str::from_utf8).transpose().ok()
    }

    #[inline]
    pub fn string(&mut self) -> Option<&'a str> {
        self.nullable_string()?
    }

    /// Shows `field` each tag and its value. Versions that are not flexible have none.
    #[inline]
    pub fn tags(&mut self, mut field: impl FnMut(u32, Self) -> Option<()>) -> Option<()> {
        if self.flexible {
            for _ in 0..self.unsigned_varint()? {
                let (tag, size) = (self.unsigned_varint()?, self.unsigned_varint()?);
                field(tag, Self::new(self.take(size as usize)?, true))?;
            }
        }
        Some(())
    }

    #[inline]
    pub fn skip_tags(&mut self) -> Option<()> {
        self.tags(|_, _| Some(()))
    }
}
