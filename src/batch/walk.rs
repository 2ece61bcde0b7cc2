//! Walks records that arrive in pieces of any size, checking their layout and keeping none of their bytes.
//!
//! A record that lies inside one piece is parsed in place. One that crosses pieces goes through [`Partial`], which
//! accepts the same grammar and skips keys and values, so a record of any size needs no buffer.

use super::{BatchError, error::MALFORMED_RECORD, record::Fields, varint};

/// What a walk tells of each record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Outline {
    /// Bytes after the record's length.
    pub size: usize,
    pub timestamp_delta: i64,
    pub offset_delta: u32,
    pub has_key: bool,
    pub has_value: bool,
}

pub(super) trait Visitor: Copy {
    fn visit(&mut self, record: Outline) -> Result<(), BatchError>;

    /// Whether the pieces that remain may be left unread.
    fn is_satisfied(&self) -> bool {
        false
    }
}

pub(super) struct Walk<V> {
    visitor: V,
    partial: Option<Partial>,
}

impl<V: Visitor> Walk<V> {
    pub fn new(visitor: V) -> Self {
        Self { visitor, partial: None }
    }

    pub fn feed(&mut self, mut piece: &[u8]) -> Result<(), BatchError> {
        if let Some(partial) = &mut self.partial {
            let Some(record) = partial.feed(&mut piece, |_| {})? else { return Ok(()) };
            self.partial = None;
            self.visitor.visit(record)?;
        }
        let mut rest = self.feed_whole_records(piece)?;
        if !rest.is_empty() {
            // What is left is less than a record, so this cannot complete one.
            self.partial.insert(Partial::default()).feed(&mut rest, |_| {})?;
        }
        Ok(())
    }

    /// The hot loop. It works on a copy of the visitor, which can then stay in registers.
    #[inline]
    fn feed_whole_records<'a>(&mut self, mut piece: &'a [u8]) -> Result<&'a [u8], BatchError> {
        let mut visitor = self.visitor;
        loop {
            let mut rest = piece;
            let Some(record) = varint::bytes(&mut rest) else { break };
            let Fields { timestamp_delta, offset_delta, key, value, .. } =
                Fields::parse(record).ok_or(MALFORMED_RECORD)?;
            let (has_key, has_value) = (key.is_some(), value.is_some());
            visitor.visit(Outline { size: record.len(), timestamp_delta, offset_delta, has_key, has_value })?;
            piece = rest;
        }
        self.visitor = visitor;
        Ok(piece)
    }

    pub fn is_satisfied(&self) -> bool {
        self.visitor.is_satisfied()
    }

    pub fn finish(&self) -> Result<V, BatchError> {
        if self.partial.is_some() && !self.is_satisfied() { Err(MALFORMED_RECORD) } else { Ok(self.visitor) }
    }
}

/// A record whose end has not arrived.
#[derive(Default)]
pub(super) struct Partial {
    outline: Outline,
    /// Bytes to pass over before `next` starts.
    skip: usize,
    next: Field,
    /// Bytes of the record that no field has claimed.
    unclaimed: usize,
    headers_left: u32,
    /// The varint of `next` so far, and its bytes so far.
    raw: u64,
    raw_bytes: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Field {
    #[default]
    Length,
    TimestampDelta,
    OffsetDelta,
    Key,
    Value,
    HeaderCount,
    HeaderKey,
    HeaderValue,
    End,
}

impl Partial {
    /// Consumes `piece` up to the record's end, and returns the record if that was reached.
    pub fn feed(&mut self, piece: &mut &[u8], mut key_part: impl FnMut(&[u8])) -> Result<Option<Outline>, BatchError> {
        loop {
            let skipped = self.skip.min(piece.len());
            if self.next == Field::Value {
                key_part(&piece[..skipped]);
            }
            self.skip -= skipped;
            *piece = &piece[skipped..];
            if self.skip == 0 && self.next == Field::End {
                return if self.unclaimed == 0 { Ok(Some(self.outline)) } else { Err(MALFORMED_RECORD) };
            }
            let Some(&byte) = piece.split_off_first() else { return Ok(None) };
            self.push(byte).ok_or(MALFORMED_RECORD)?;
        }
    }

    fn push(&mut self, byte: u8) -> Option<()> {
        if self.next != Field::Length {
            self.unclaimed = self.unclaimed.checked_sub(1)?;
        }
        self.raw |= u64::from(byte & 0x7f) << (7 * self.raw_bytes);
        self.raw_bytes += 1;
        if byte >= 0x80 {
            let long = self.next == Field::TimestampDelta;
            return (self.raw_bytes < if long { varint::LONG_BYTES_MAX } else { varint::INT_BYTES_MAX }).then_some(());
        }
        self.raw_bytes = 0;
        let raw = std::mem::take(&mut self.raw);
        self.complete_field(raw)
    }

    fn complete_field(&mut self, raw: u64) -> Option<()> {
        let count = varint::to_count(raw);
        let nullable = if raw == varint::NULL { Some(0) } else { count };
        let header_or_end = |left| if left == 0 { Field::End } else { Field::HeaderKey };
        let (skip, next) = match self.next {
            Field::Length => {
                self.outline.size = count? as usize;
                self.unclaimed = self.outline.size;
                (1, Field::TimestampDelta) // The byte between them is the record's unused attributes.
            }
            Field::TimestampDelta => {
                self.outline.timestamp_delta = varint::unzigzag(raw);
                (0, Field::OffsetDelta)
            }
            Field::OffsetDelta => {
                self.outline.offset_delta = count?;
                (0, Field::Key)
            }
            Field::Key => {
                self.outline.has_key = raw != varint::NULL;
                (nullable?, Field::Value)
            }
            Field::Value => {
                self.outline.has_value = raw != varint::NULL;
                (nullable?, Field::HeaderCount)
            }
            Field::HeaderCount => {
                self.headers_left = count?;
                (0, header_or_end(self.headers_left))
            }
            Field::HeaderKey => (count?, Field::HeaderValue),
            Field::HeaderValue => {
                self.headers_left -= 1;
                (nullable?, header_or_end(self.headers_left))
            }
            Field::End => unreachable!("no byte is read after a record's last field"),
        };
        (self.skip, self.next) = (skip as usize, next);
        self.unclaimed = self.unclaimed.checked_sub(self.skip)?;
        Some(())
    }
}
