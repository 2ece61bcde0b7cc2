//! The one task that changes the metadata. It decides what waits, in order, commits the records as one entry of its own
//! term, and only then answers. What arrives meanwhile forms the next batch.
//!
//! - A batch with no records is confirmed with a majority, so a deposed controller answers nothing from old state.
//! - A queued decision runs whether or not anybody still waits for it.

use super::office::Office;
use crate::cluster::message::Undecided;
use crate::controller::Controller;
use crate::runtime::sync::{Budget, Grant, Signal, oneshot};
use futures_util::FutureExt;
use std::cell::{Cell, RefCell};
use std::{collections::VecDeque, rc::Rc};

/// A batch takes no further decision once it has this many records, or this many decisions.
const BATCH_MAX: usize = 1024;
const QUEUED_MAX: usize = 16 * BATCH_MAX;

/// Makes a decision, and returns what delivers its answer.
type Job = Box<dyn FnOnce(&mut Controller) -> Deliver>;
type Deliver = Box<dyn FnOnce(u64)>;

pub struct Writer {
    /// Each with its flag, which is set while its records may be in the log.
    queue: RefCell<VecDeque<(Job, Rc<Cell<bool>>)>>,
    is_closed: Cell<bool>,
    bell: Rc<Signal>,
    turn: Budget,
}

impl Default for Writer {
    fn default() -> Self {
        Self { queue: RefCell::default(), is_closed: false.into(), bell: Rc::default(), turn: Budget::new(1) }
    }
}

impl Writer {
    /// Raising it starts a batch.
    pub fn bell(&self) -> Rc<Signal> {
        self.bell.clone()
    }

    pub fn submit<T: 'static, F: FnOnce(&mut Controller) -> T + 'static>(
        &self,
        decide: F,
    ) -> impl Future<Output = Result<(T, u64), Undecided>> + use<T, F> {
        let ((sender, answer), is_proposed) = (oneshot(), Rc::new(Cell::new(false)));
        let job: Job = Box::new(|controller| {
            let decided = decide(controller);
            Box::new(|index| sender.send((decided, index)))
        });
        if !self.is_closed.get() && self.queue.borrow().len() < QUEUED_MAX {
            self.queue.borrow_mut().push_back((job, is_proposed.clone()));
            self.bell.raise();
        }
        answer.map(move |answer| answer.ok_or(if is_proposed.get() { Undecided::Unknown } else { Undecided::NotTaken }))
    }

    /// Waits for the batch under way. No other begins until the grant is dropped.
    pub async fn hold(&self) -> Grant {
        self.turn.acquire(1).await
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.queue.take();
    }

    pub async fn run(&self, office: &Office) {
        loop {
            self.bell.raised().await;
            let _turn = self.hold().await;
            if office.quorum.office() != Some(office.term) {
                return;
            }
            self.write_batch(office).await;
            if !self.queue.borrow().is_empty() {
                self.bell.raise();
            }
        }
    }

    async fn write_batch(&self, office: &Office) {
        let (index, image) = office.committed();
        let mut controller = Controller::new(image);
        office.roster.correct(&mut controller);
        let mut batch = Vec::new();
        while (batch.is_empty() || controller.records().len().max(batch.len()) < BATCH_MAX)
            && let Some((job, is_proposed)) = self.next()
        {
            batch.push((job(&mut controller), is_proposed));
        }
        let index = if !controller.records().is_empty() {
            batch.iter().for_each(|(_, is_proposed)| is_proposed.set(true));
            // A failed commit ends the office.
            let Ok(index) = office.quorum.commit(office.term, Rc::new(controller.into_records())).await else { return };
            office.roster.follow(index, &office.committed().1);
            index
        } else if !batch.is_empty() && office.quorum.confirm(office.term).await.is_ok() {
            index
        } else {
            return;
        };
        batch.into_iter().for_each(|(deliver, _)| deliver(index));
    }

    fn next(&self) -> Option<(Job, Rc<Cell<bool>>)> {
        self.queue.borrow_mut().pop_front()
    }
}
