//! Appends the protocol's primitive types to a buffer.

use super::TopicRef;

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// Flexible versions (KIP-482) have varint lengths and tagged fields.
    flexible: bool,
}

macro_rules! integers {
    ($($name:ident)*) => {$(
        #[inline]
        pub fn $name(&mut self, value: $name) {
            self.out.extend_from_slice(&value.to_be_bytes());
        }
    )*};
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, flexible: bool) -> Self {
        Self { out, flexible }
    }

    integers!(i8 i16 i32 i64);

    #[inline]
    pub fn unsigned_varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    /// The length of an array or of bytes; `None` is null.
    #[inline]
    pub fn length(&mut self, length: Option<usize>) {
        let length = length.map_or(-1, |length| i32::try_from(length).expect("a frame is smaller than 2 GiB"));
        if self.flexible { self.unsigned_varint((length as u32).wrapping_add(1)) } else { self.i32(length) }
    }

    /// Text beyond the protocol's limit of 32,767 bytes is cut off.
    #[inline]
    pub fn nullable_string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        let length = text.map(str::len);
        if self.flexible {
            self.length(length)
        } else {
            self.i16(length.map_or(-1, |length| length as i16))
        }
        self.out.extend_from_slice(text.unwrap_or_default().as_bytes());
    }

    #[inline]
    pub fn topic(&mut self, topic: TopicRef<'_>) {
        match topic {
            TopicRef::Name(name) => self.nullable_string(Some(name)),
            TopicRef::Id(id) => self.out.extend_from_slice(&id.0.to_be_bytes()),
        }
    }

    /// Ends a structure that has no tagged fields.
    #[inline]
    pub fn no_tags(&mut self) {
        if self.flexible {
            self.out.push(0);
        }
    }

    /// Ends a structure whose tagged fields follow, in the order of their tags.
    #[inline]
    pub(super) fn tag_count(&mut self, count: usize) {
        if self.flexible {
            self.out.push(count as u8);
        }
    }

    #[cold]
    pub(super) fn tagged(&mut self, tag: u32, write: impl FnOnce(&mut Writer<'_>)) {
        let mut field = Vec::new();
        write(&mut Writer::new(&mut field, true));
        self.unsigned_varint(tag);
        self.unsigned_varint(field.len() as u32);
        self.out.extend_from_slice(&field);
    }

    /// Starts a response: room for its size, which [`set_size`] fills in, and its header.
    #[inline]
    pub(super) fn response_header(&mut self, correlation_id: i32) {
        self.i32(0);
        self.i32(correlation_id);
        self.no_tags();
    }
}

/// Completes the response that starts at `out[start]` and is `total` bytes long with its size prefix.
#[inline]
pub fn set_size(out: &mut [u8], start: usize, total: usize) {
    let size = i32::try_from(total - 4).expect("a frame is smaller than 2 GiB");
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}
