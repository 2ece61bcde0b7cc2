//! The tasks that wait for a channel to change.

use std::cell::RefCell;
use std::task::{Context, Poll, Waker};

/// Holds each task at most once, however often it polls.
#[derive(Default)]
pub(super) struct Waiters(RefCell<Vec<Waker>>);

impl Waiters {
    pub fn wait<T>(&self, context: &Context) -> Poll<T> {
        let mut wakers = self.0.borrow_mut();
        if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
            wakers.push(context.waker().clone());
        }
        Poll::Pending
    }

    pub fn wake(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }
}
