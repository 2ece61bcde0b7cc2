//! Bytes to send: some of our own, with shared ones spliced in by reference.

use bytes::Bytes;
use std::collections::VecDeque;

/// A smaller piece costs less to copy than to send by reference.
const REFERENCE_BYTES_MIN: usize = 2048;

#[derive(Default)]
pub struct Gather {
    own: Vec<u8>,
    /// Each goes before the own byte at its index.
    references: VecDeque<(usize, Bytes)>,
    own_sent: usize,
    referenced_bytes: usize,
}

impl Gather {
    /// Append to this, or patch what has not been sent.
    pub fn own(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Copies `piece`, unless it is large and `may_refer`.
    #[inline]
    pub fn push(&mut self, piece: &Bytes, may_refer: bool) {
        if may_refer && piece.len() >= REFERENCE_BYTES_MIN {
            self.push_reference(piece.clone());
        } else {
            self.own.extend_from_slice(piece);
        }
    }

    pub fn push_reference(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.referenced_bytes += bytes.len();
            self.references.push_back((self.own.len(), bytes));
        }
    }

    /// Bytes still to send.
    pub fn len(&self) -> usize {
        self.own.len() - self.own_sent + self.referenced_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn has_references(&self) -> bool {
        !self.references.is_empty()
    }

    /// What is still to send, in order, without empty pieces.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = self.own_sent;
        let last = self.references.back().map_or(from, |(at, _)| *at);
        let pairs = self.references.iter().flat_map(move |(at, bytes)| {
            let own = &self.own[from..*at];
            from = *at;
            [own, bytes]
        });
        pairs.chain([&self.own[last..]]).filter(|piece| !piece.is_empty())
    }

    /// Copies what is still to send, so that a slow peer holds on to nothing shared.
    pub fn release_references(&mut self) {
        let mut own = Vec::with_capacity(self.len());
        self.pieces().for_each(|piece| own.extend_from_slice(piece));
        *self = own.into();
    }

    /// The first bytes to send, by reference. Our own are given up for that, so that no later use can change them.
    pub(super) fn share_front(&mut self, mut bytes_max: usize, pieces_max: usize) -> Self {
        if !self.own.is_empty() {
            let Self { own, references, mut own_sent, .. } = std::mem::take(self);
            let own = Bytes::from(own);
            for (at, bytes) in references {
                self.push_reference(own.slice(std::mem::replace(&mut own_sent, at)..at));
                self.push_reference(bytes);
            }
            self.push_reference(own.slice(own_sent..));
        }
        let mut front = Self::default();
        for (_, bytes) in self.references.iter().take(pieces_max) {
            if bytes_max == 0 {
                break;
            }
            let length = bytes.len().min(bytes_max);
            front.push_reference(bytes.slice(..length));
            bytes_max -= length;
        }
        front
    }

    /// Forgets the first `count` bytes. Once all are sent, the buffers are ready for reuse.
    pub fn advance(&mut self, mut count: usize) {
        while let Some((at, bytes)) = self.references.front_mut() {
            let own = count.min(*at - self.own_sent);
            let referenced = (count - own).min(bytes.len());
            self.own_sent += own;
            self.referenced_bytes -= referenced;
            count -= own + referenced;
            if referenced < bytes.len() {
                return bytes::Buf::advance(bytes, referenced);
            }
            self.references.pop_front();
        }
        self.own_sent += count;
        if self.own_sent == self.own.len() {
            self.own.clear();
            self.own_sent = 0;
        }
    }
}

impl From<Vec<u8>> for Gather {
    fn from(own: Vec<u8>) -> Self {
        Self { own, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_series_of_partial_sends_gives_the_same_stream() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut gather, mut expected, mut sent) = (Gather::default(), Vec::<u8>::new(), Vec::<u8>::new());
            for _ in 0..random.usize(..8) {
                let piece: Vec<u8> = (0..random.usize(..5)).map(|_| random.u8(..)).collect();
                expected.extend(&piece);
                if random.bool() { gather.own().extend(piece) } else { gather.push_reference(piece.into()) }
            }
            while !gather.is_empty() {
                assert_eq!(gather.len(), expected.len() - sent.len());
                let count = random.usize(..=gather.len());
                sent.extend(gather.pieces().flatten().take(count));
                gather.advance(count);
                match random.u8(..8) {
                    0 => gather.release_references(),
                    1 => assert!(gather.share_front(7, 9).pieces().flatten().eq(expected[sent.len()..].iter().take(7))),
                    _ => {}
                }
            }
            assert_eq!(sent, expected);
        }
    }
}
