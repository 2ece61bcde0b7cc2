//! What a follower has heard from its leader. It only decides when to hold an election, never what is safe.

use super::Term;
use super::identity::NodeKey;
use crate::runtime::{self, Instant, sync::Signal};
use crate::types::BrokerId;
use std::cell::Cell;

#[derive(Default)]
pub struct Contact {
    last: Cell<Option<Heard>>,
    /// Raised when a link from the leader breaks.
    pub suspicion: Signal,
    /// This node does not stand before then.
    pub reticent_until: Cell<Instant>,
}

#[derive(Clone, Copy)]
struct Heard {
    term: Term,
    leader: NodeKey,
    at: Instant,
    is_lost: bool,
}

impl Contact {
    /// Gives whether that is news.
    pub fn hear(&self, term: Term, leader: NodeKey) -> bool {
        if self.last.get().is_some_and(|last| last.term > term) {
            return false;
        }
        let is_news = self.leader(term).is_none();
        self.last.set(Some(Heard { term, leader, at: runtime::now(), is_lost: false }));
        is_news
    }

    pub fn lose(&self, term: Term) {
        self.last.update(|last| last.map(|last| Heard { is_lost: last.is_lost || last.term == term, ..last }));
    }

    pub fn leader(&self, term: Term) -> Option<NodeKey> {
        self.last.get().filter(|last| last.term == term && !last.is_lost).map(|last| last.leader)
    }

    /// The last leader other than this node, and when it was last heard.
    pub fn last(&self) -> Option<(BrokerId, Instant)> {
        self.last.get().map(|last| (last.leader.id, last.at))
    }

    pub fn link_broke(&self, from: BrokerId) {
        if self.last().is_some_and(|(leader, _)| leader == from) {
            self.suspicion.raise();
        }
    }
}
