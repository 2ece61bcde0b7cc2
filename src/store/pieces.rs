//! Puts each replica's batches from a cold read into few pieces: large stretches by reference, and the rest copied.

use bytes::{Bytes, BytesMut};
use std::ops::Range;

const REFERENCE_BYTES_MIN: usize = 8 << 10;
const COPY_BYTES_MAX: usize = 64 << 10;

pub(super) struct Pieces<'a> {
    done: Vec<Bytes>,
    copied: BytesMut,
    /// The last batches, if they lie back to back in one span. They follow `copied`.
    stretch: Option<(&'a Bytes, Range<usize>)>,
    bytes_left: usize,
    may_refer: bool,
}

impl<'a> Pieces<'a> {
    pub fn new(bytes: usize, may_refer: bool) -> Self {
        Self { done: Vec::new(), copied: BytesMut::new(), stretch: None, bytes_left: bytes, may_refer }
    }

    #[inline]
    pub fn push_part(&mut self, span: &'a Bytes, within: Range<usize>) {
        match &mut self.stretch {
            Some((last, stretch)) if std::ptr::eq(*last, span) && stretch.end == within.start => {
                stretch.end = within.end
            }
            _ => {
                self.end_stretch();
                self.stretch = Some((span, within));
            }
        }
    }

    pub fn push(&mut self, batch: Bytes) {
        self.end_stretch();
        self.end_copy();
        self.bytes_left -= batch.len();
        self.done.push(batch);
    }

    /// What was pushed since the last call.
    pub fn take(&mut self) -> Vec<Bytes> {
        self.end_stretch();
        self.end_copy();
        std::mem::take(&mut self.done)
    }

    fn end_stretch(&mut self) {
        let Some((span, stretch)) = self.stretch.take() else { return };
        if self.may_refer && stretch.len() >= REFERENCE_BYTES_MIN {
            return self.push(span.slice(stretch));
        }
        if self.copied.capacity() - self.copied.len() < stretch.len() {
            self.end_copy();
            self.copied = BytesMut::with_capacity(self.bytes_left.min(COPY_BYTES_MAX).max(stretch.len()));
        }
        self.bytes_left -= stretch.len();
        self.copied.extend_from_slice(&span[stretch]);
    }

    fn end_copy(&mut self) {
        if !self.copied.is_empty() {
            self.done.push(self.copied.split().freeze());
        }
    }
}
