//! One loaded partition of `__consumer_offsets`: its machine, and the places where the machine's effects go.

use super::{CoordinatorError, journal::Journal};
use crate::{
    group::{Effects, GroupError, Groups, Joined, Synced, Turn, Waiter},
    runtime::sync::{Receiver, Sender, oneshot},
};
use std::cell::{Ref, RefCell};

pub(super) struct Partition {
    groups: RefCell<Groups>,
    pub journal: Journal,
    pub joins: Parked<Result<Joined, GroupError>>,
    pub syncs: Parked<Result<Synced, GroupError>>,
}

impl Partition {
    pub fn new(groups: Groups, journal: Journal) -> Self {
        Self { groups: RefCell::new(groups), journal, joins: Parked::new(), syncs: Parked::new() }
    }

    pub fn groups(&self) -> Ref<'_, Groups> {
        self.groups.borrow()
    }

    pub fn bytes(&self) -> usize {
        self.groups().bytes()
    }

    pub fn step<T>(&self, turn: &mut Turn, step: impl FnOnce(&mut Groups, &mut Turn) -> T) -> T {
        let result = step(&mut self.groups.borrow_mut(), turn);
        let Effects { records, joins, syncs } = std::mem::take(&mut turn.effects);
        self.journal.append(&records);
        self.joins.answer(joins);
        self.syncs.answer(syncs);
        result
    }

    /// Waits for a parked request's answer, and then for the records that it rests on.
    pub async fn release<T>(&self, answer: Receiver<T>) -> Result<T, CoordinatorError> {
        let answer = answer.await.ok_or(CoordinatorError::NotCoordinator)?;
        self.journal.committed().await.map(|()| answer)
    }

    /// Fails everyone who waits.
    pub fn close(&self, reason: CoordinatorError) {
        self.journal.close(reason);
        self.joins.0.take();
        self.syncs.0.take();
    }
}

/// The requests that the machine has yet to answer. It holds one per member at most, and answers each exactly once,
/// so a slot is free again only when the machine has forgotten its number.
pub(super) struct Parked<T>(RefCell<slab::Slab<Sender<T>>>);

impl<T> Parked<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn park(&self) -> (Waiter, Receiver<T>) {
        let (sender, receiver) = oneshot();
        (Waiter(self.0.borrow_mut().insert(sender) as u64), receiver)
    }

    fn answer(&self, answers: Vec<(Waiter, T)>) {
        for (waiter, answer) in answers {
            self.0.borrow_mut().remove(waiter.0 as usize).send(answer);
        }
    }
}
