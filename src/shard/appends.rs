//! The front's side of appending: the batches of one request go to their owners, and their outcomes come together.

use super::{PartitionError, Shard};
use crate::{
    batch::{Batch, Header},
    mailbox::Address,
    runtime::sync::{Grant, Sender, Signal},
    types::{Offset, PartitionKey},
};
use slab::Slab;
use std::{cell::Ref, rc::Rc};

/// What a batch costs on its way, beside its bytes.
const BATCH_OVERHEAD_BYTES: usize = 256;
const SPARE_LISTS_MAX: usize = 1024;
const SPARE_OUTCOMES_MAX: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
}

pub type Outcome = Result<Appended, PartitionError>;

/// Whom a producer asks to wait for. Only a buffered topic settles for the leader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// Who is told of an append's outcome.
pub(super) enum Ack {
    Front(Ticket),
    Task(Sender<Outcome>),
}

#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub front: Address,
    pub acks: Acks,
    request: u32,
    batch: u32,
}

#[derive(Default)]
pub(super) struct Table {
    requests: Slab<Request>,
    spare_lists: Vec<Vec<Outcome>>,
}

struct Request {
    outcomes: Vec<Outcome>,
    unanswered: usize,
    /// `None` once the connection has gone. The entry stays until it is answered, and so does its credit.
    done: Option<Rc<Signal>>,
    credit: Grant,
}

/// The appends of one request.
pub struct Appends {
    shard: Rc<Shard>,
    request: usize,
    acks: Acks,
}

impl Appends {
    /// `done` is raised whenever all batches submitted so far have their outcome.
    pub fn new(shard: &Rc<Shard>, acks: Acks, done: Rc<Signal>) -> Self {
        let credit = shard.memory.appends.force(0);
        let table = &mut *shard.appends.borrow_mut();
        let outcomes = table.spare_lists.pop().unwrap_or_default();
        let request = table.requests.insert(Request { outcomes, unanswered: 0, done: Some(done), credit });
        Self { shard: shard.clone(), request, acks }
    }

    /// Charges the batch to the shard's budget for appends, which the caller has waited to have room.
    #[inline]
    pub fn submit(&self, owner: Address, key: PartitionKey, batch: Batch, now_ms: i64) {
        let front = self.shard.address();
        let ticket = {
            let request = &mut self.shard.appends.borrow_mut().requests[self.request];
            request.unanswered += 1;
            request.credit.resize(request.credit.amount() + batch.len() + BATCH_OVERHEAD_BYTES);
            request.outcomes.push(Err(PartitionError::TimedOut));
            Ticket { front, acks: self.acks, request: self.request as u32, batch: request.outcomes.len() as u32 - 1 }
        };
        if owner == front {
            self.shard.append_here(key, &batch, Ack::Front(ticket), now_ms);
        } else {
            self.shard.outbox.to(owner, |parcel| parcel.appends.push((key, batch, ticket)));
        }
    }

    /// Tells the owner of a batch that was refused on its way, before the next of its producer is submitted.
    pub fn await_retry(&self, owner: Address, key: PartitionKey, refused: Header) {
        if owner == self.shard.address() {
            self.shard.await_retry(key, &refused);
        } else {
            self.shard.mailbox.send(owner, move |shard: Rc<Shard>| shard.await_retry(key, &refused));
        }
    }

    /// Whether every batch submitted so far has its outcome.
    pub fn is_done(&self) -> bool {
        self.shard.appends.borrow().requests[self.request].unanswered == 0
    }

    /// In the order submitted. One that has not come yet is `TimedOut`.
    pub fn outcomes(&self) -> Ref<'_, [Outcome]> {
        Ref::map(self.shard.appends.borrow(), |table| &table.requests[self.request].outcomes[..])
    }
}

impl Drop for Appends {
    fn drop(&mut self) {
        let table = &mut *self.shard.appends.borrow_mut();
        table.requests[self.request].done = None;
        table.settle(self.request);
    }
}

impl Table {
    #[inline]
    pub fn answer(&mut self, ticket: Ticket, outcome: Outcome) {
        let request = &mut self.requests[ticket.request as usize];
        request.outcomes[ticket.batch as usize] = outcome;
        request.unanswered -= 1;
        self.settle(ticket.request as usize);
    }

    #[inline]
    fn settle(&mut self, slot: usize) {
        match &mut self.requests[slot] {
            Request { unanswered: 1.., .. } => {}
            Request { done: Some(done), credit, .. } => {
                // Not when the reply is sent: a client that does not read must not keep others from appending.
                credit.resize(0);
                done.raise();
            }
            Request { done: None, .. } => {
                let mut outcomes = self.requests.remove(slot).outcomes;
                if outcomes.capacity() <= SPARE_OUTCOMES_MAX && self.spare_lists.len() < SPARE_LISTS_MAX {
                    outcomes.clear();
                    self.spare_lists.push(outcomes);
                }
            }
        }
    }
}
