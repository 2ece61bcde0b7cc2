//! A frame that a leader is filling for one link.

use crate::{
    batch,
    peer::replication::{self, Append, Body, ITEMS_MAX, Item, Tag},
    replica::{Question, Replica, Stream},
    runtime::net::Gather,
    shard::partition,
    types::Offset,
};
use bytes::Bytes;

#[derive(Default)]
pub(super) struct Frame {
    items: Vec<Item>,
    /// Batches are read into this, and then `append` makes an item of them.
    pub pieces: Vec<Bytes>,
    listed_pieces: usize,
    pub payload_bytes: usize,
    /// Those that count against the leader's rate.
    pub throttled_bytes: usize,
}

impl Frame {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The bytes that it can still take, if any.
    pub fn room(&self, bytes_max: usize) -> Option<usize> {
        bytes_max.checked_sub(self.payload_bytes).filter(|room| *room > 0 && self.items.len() < ITEMS_MAX)
    }

    pub fn ask(&mut self, tag: Tag, question: Question, replica: &Replica) {
        if let Question::Restart { start } | Question::Rebuild { start } = question {
            self.pieces.push(partition::encode(&replica.history_before(start)).into());
        }
        self.list(tag, Body::Ask(question));
    }

    /// Lists the batches that were read from `from` on, with the marks. If there are none, marks go only if urgent.
    #[inline]
    pub fn append(&mut self, tag: Tag, from: Offset, stream: &mut Stream, replica: &Replica) {
        let last = self.pieces[self.listed_pieces..].last().and_then(|piece| batch::split(piece).last());
        if last.is_some() || stream.has_urgent_marks(replica) {
            let told = stream.sent(last.map_or(from, |(header, _)| header.end()), replica);
            self.list(tag, Body::Append(Append { from, holes_end: replica.history.compaction.holes_end(), told }));
        }
    }

    /// Moves it into `out`, and leaves it empty.
    pub fn finish(&mut self, out: &mut Gather, by_reference: bool) {
        replication::put_frame(&self.items, self.payload_bytes, out.own());
        self.pieces.drain(..).for_each(|piece| out.push(&piece, by_reference));
        self.items.clear();
        (self.listed_pieces, self.payload_bytes) = (0, 0);
    }

    #[inline]
    fn list(&mut self, tag: Tag, body: Body) {
        let bytes: usize = self.pieces[self.listed_pieces..].iter().map(Bytes::len).sum();
        self.items.push(Item { tag, payload_bytes: bytes as u32, body });
        (self.listed_pieces, self.payload_bytes) = (self.pieces.len(), self.payload_bytes + bytes);
    }
}
