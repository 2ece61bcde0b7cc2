//! A broker's requests to the controller. One is sent again only if that cannot make it take effect twice.

use crate::cluster::message::{Outcome, REQUESTS_MAX, Request, Response, ToBroker, ToController, Undecided};
use crate::cluster::{Unavailable, channel::Channel};
use crate::runtime;
use crate::runtime::sync::{Notify, Sender, oneshot};
use std::cell::{Cell, RefCell};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Calls {
    /// The session, once the broker is admitted to it.
    channel: RefCell<Option<Rc<Channel<ToController, ToBroker>>>>,
    /// What was sent on it and has no outcome yet.
    open: RefCell<BTreeMap<u64, Sender<Outcome>>>,
    sent: Cell<u64>,
    changed: Notify,
}

impl Calls {
    /// Gives the response and the index that holds its effect. It waits for a session without a time limit.
    pub async fn call(&self, what: Request) -> Result<(Response, u64), Unavailable> {
        loop {
            match self.call_once(what.clone()).await {
                Outcome::Done { response, index } => return Ok((response, index)),
                Outcome::Undecided(Undecided::Unknown) if !what.is_repeatable() => return Err(Unavailable),
                Outcome::Undecided(_) => runtime::sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn call_once(&self, what: Request) -> Outcome {
        self.changed.until(|| self.channel.borrow().is_some() && self.open.borrow().len() < REQUESTS_MAX).await;
        let ((sender, outcome), request) = (oneshot(), self.sent.replace(self.sent.get() + 1));
        self.open.borrow_mut().insert(request, sender);
        self.channel.borrow().as_ref().inspect(|channel| channel.send(ToController::Request { request, what }));
        outcome.await.unwrap_or(Outcome::Undecided(Undecided::Unknown))
    }

    pub fn are_under_way(&self) -> bool {
        !self.open.borrow().is_empty()
    }

    pub fn connect(&self, channel: Rc<Channel<ToController, ToBroker>>) {
        self.channel.replace(Some(channel));
        self.changed.notify_all();
    }

    pub fn finish(&self, request: u64, outcome: Outcome) {
        let mut open = self.open.borrow_mut();
        if open.len() == REQUESTS_MAX {
            self.changed.notify_all();
        }
        if let Some(caller) = open.remove(&request) {
            caller.send(outcome);
        }
    }

    pub fn disconnect(&self, fate: Undecided) {
        self.channel.take();
        self.open.take().into_values().for_each(|caller| caller.send(Outcome::Undecided(fate)));
    }
}
