//! The front's side of reading: one consumer's cursors, spread over the shards that own their partitions.
//! Only the shards that have news, or whose cursors have moved, are asked.

use super::{Collected, Cursor, Shard, readers::ReaderId};
use crate::{mailbox::Address, runtime::sync::Signal, types::PartitionKey};
use futures_util::future::join_all;
use rustc_hash::FxHashMap;
use std::{cell::RefCell, rc::Rc};

const SHARE_BYTES_MIN: usize = 256 << 10;
const PIECES_KEPT_MAX: usize = 1024;

/// Unique within a front.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FeedId(u64);

#[derive(Default)]
pub(super) struct Table {
    feeds: FxHashMap<FeedId, Rc<News>>,
    last: FeedId,
}

#[derive(Default)]
struct News {
    /// The owners to ask next.
    owners: RefCell<Vec<Address>>,
    signal: Signal,
}

impl News {
    fn note(&self, owner: Address) {
        let mut owners = self.owners.borrow_mut();
        if !owners.contains(&owner) {
            owners.push(owner);
        }
    }
}

impl Table {
    #[inline]
    pub fn stir(&self, feed: FeedId, owner: Address) {
        if let Some(news) = self.feeds.get(&feed) {
            news.note(owner);
            news.signal.raise();
        }
    }
}

/// Before it is dropped, every partition that was watched must be unwatched.
pub struct Feed {
    shard: Rc<Shard>,
    id: ReaderId,
    news: Rc<News>,
    /// Sorted by address. The lists are away while their owner is being asked.
    owners: Vec<(Address, Option<Box<Collected>>)>,
    /// Those of the last collection, as indexes of `owners`.
    asked: Vec<usize>,
}

impl Feed {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let (table, news) = (&mut *shard.feeds.borrow_mut(), Rc::<News>::default());
        table.last.0 += 1;
        table.feeds.insert(table.last, news.clone());
        let id = ReaderId { front: shard.address(), feed: table.last };
        Self { shard: shard.clone(), id, news, owners: Vec::new(), asked: Vec::new() }
    }

    #[inline]
    pub fn watch(&mut self, owner: Address, cursor: Cursor) {
        self.question(owner).watch.push(cursor);
    }

    pub fn unwatch(&mut self, owner: Address, key: PartitionKey) {
        self.question(owner).unwatch.push(key);
    }

    #[inline]
    fn question(&mut self, owner: Address) -> &mut Collected {
        let at = self.owners.binary_search_by_key(&owner, |(known, _)| *known).unwrap_or_else(|at| {
            self.owners.insert(at, (owner, None));
            at
        });
        self.news.note(owner);
        self.owners[at].1.get_or_insert_default()
    }

    /// Makes the next collection ask every owner.
    pub fn ask_all(&self) {
        self.owners.iter().for_each(|(owner, _)| self.news.note(*owner));
    }

    pub fn has_news(&self) -> bool {
        !self.news.owners.borrow().is_empty()
    }

    pub async fn news(&self) {
        while !self.has_news() {
            self.news.signal.raised().await;
        }
    }

    /// Asks for news by the time this many more bytes are committed.
    pub fn arm(&self, wanted_bytes: usize) {
        let (id, each) = (self.id, wanted_bytes.div_ceil(self.owners.len().max(1)));
        for (owner, _) in &self.owners {
            self.shard.mailbox.send(*owner, move |shard: Rc<Shard>| shard.arm(id, each));
        }
    }

    /// Asks the owners for about `bytes_max` in all. With `arm`, any later change is news.
    /// The answers stand until `release`, which must come before anything else is watched.
    pub async fn collect(&mut self, bytes_max: usize, arm: bool) {
        let index = |owner| self.owners.binary_search_by_key(&owner, |(known, _)| *known).expect("an owner");
        self.asked.extend(self.news.owners.borrow_mut().drain(..).map(index));
        let (id, mailbox) = (self.id, &self.shard.mailbox);
        let share = (bytes_max / self.asked.len().max(1)).max(bytes_max.min(SHARE_BYTES_MIN));
        let mut ask = |at: usize| {
            let (owner, question) = (self.owners[at].0, self.owners[at].1.take().unwrap_or_default());
            mailbox.call(owner, async move |shard: Rc<Shard>| shard.collect(id, share, arm, question).await)
        };
        if let [only] = self.asked[..] {
            self.owners[only].1 = Some(ask(only).await);
        } else {
            let answers = Box::pin(join_all(self.asked.iter().map(|at| ask(*at)))).await;
            for (at, answer) in self.asked.iter().zip(answers) {
                self.owners[*at].1 = Some(answer);
            }
        }
        for (owner, answer) in self.asked.iter().map(|at| &self.owners[*at]) {
            if answer.as_ref().is_some_and(|answer| answer.has_more) {
                self.news.note(*owner);
            }
        }
    }

    pub fn answer_count(&self) -> usize {
        self.asked.len()
    }

    pub fn answer(&self, number: usize) -> &Collected {
        self.owners[self.asked[number]].1.as_deref().expect("it has answered")
    }

    pub fn is_cold(&self) -> bool {
        (0..self.answer_count()).any(|number| self.answer(number).is_cold)
    }

    pub fn release(&mut self) {
        for answer in self.asked.drain(..) {
            if let Some(answer) = &mut self.owners[answer].1 {
                answer.reports.clear();
                answer.pieces.clear();
                answer.pieces.shrink_to(PIECES_KEPT_MAX);
            }
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let id = self.id;
        self.shard.feeds.borrow_mut().feeds.remove(&id.feed);
        for (owner, question) in self.owners.drain(..) {
            let keys = question.map(|question| question.unwatch).unwrap_or_default();
            self.shard.mailbox.send(owner, move |shard: Rc<Shard>| {
                shard.unwatch(id, keys);
                shard.readers.borrow_mut().remove(&id);
            });
        }
    }
}
