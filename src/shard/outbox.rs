//! What a shard has for each other shard. It goes as one message per shard and turn.

use super::{
    Shard,
    appends::{Ack, Outcome, Ticket},
    feed::FeedId,
};
use crate::{
    batch::Batch,
    mailbox::Address,
    runtime::{self, sync::Signal},
    types::PartitionKey,
};
use std::{cell::RefCell, mem, rc::Rc};

pub(super) struct Outbox {
    parcels: RefCell<Vec<Parcel>>,
    addressed: RefCell<Vec<Address>>,
    filled: Signal,
}

#[derive(Default)]
pub(super) struct Parcel {
    pub appends: Vec<(PartitionKey, Batch, Ticket)>,
    pub outcomes: Vec<(Ticket, Outcome)>,
    /// Feeds for which the sender has news.
    pub stirred: Vec<FeedId>,
}

impl Outbox {
    pub fn new(shards: usize) -> Self {
        let parcels = (0..shards).map(|_| Parcel::default()).collect::<Vec<_>>().into();
        Self { parcels, addressed: RefCell::default(), filled: Signal::default() }
    }

    #[inline]
    pub fn to(&self, shard: Address, fill: impl FnOnce(&mut Parcel)) {
        let parcel = &mut self.parcels.borrow_mut()[shard.number()];
        if parcel.appends.is_empty() && parcel.outcomes.is_empty() && parcel.stirred.is_empty() {
            self.addressed.borrow_mut().push(shard);
            self.filled.raise();
        }
        fill(parcel);
    }
}

impl Shard {
    /// It runs after the tasks that were ready when it was woken, which is what batches the messages.
    pub(super) async fn send_outbox(self: Rc<Self>) {
        let from = self.address();
        loop {
            self.outbox.filled.raised().await;
            for to in self.outbox.addressed.borrow_mut().drain(..) {
                let parcel = mem::take(&mut self.outbox.parcels.borrow_mut()[to.number()]);
                self.mailbox.send(to, move |shard: Rc<Self>| shard.unpack(from, parcel));
            }
        }
    }

    fn unpack(&self, from: Address, parcel: Parcel) {
        let now_ms = runtime::wall_clock_ms();
        for (key, batch, ticket) in parcel.appends {
            self.append_here(key, &batch, Ack::Front(ticket), now_ms);
        }
        for (ticket, outcome) in parcel.outcomes {
            self.appends.borrow_mut().answer(ticket, outcome);
        }
        for feed in parcel.stirred {
            self.feeds.borrow().stir(feed, from);
        }
    }
}
