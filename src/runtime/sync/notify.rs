//! Waking tasks when something has changed.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    task::{Context, Poll, Waker},
};

/// Wakes one task, and remembers having been raised until that task has seen it.
#[derive(Default)]
pub struct Signal {
    raised: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.set(true);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub async fn raised(&self) {
        poll_fn(|context| self.poll(context)).await
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<()> {
        if self.raised.replace(false) {
            return Poll::Ready(());
        }
        let known = self.waker.take().filter(|waker| waker.will_wake(context.waker()));
        self.waker.set(Some(known.unwrap_or_else(|| context.waker().clone())));
        Poll::Pending
    }
}

/// Wakes every task that waits, and remembers nothing: check the condition, then wait.
#[derive(Default)]
pub struct Notify {
    count: Cell<u64>,
    wakers: RefCell<slab::Slab<Waker>>,
}

impl Notify {
    pub fn notify_all(&self) {
        self.count.set(self.count.get() + 1);
        self.wakers.borrow_mut().drain().for_each(Waker::wake);
    }

    /// Resolves at the first `notify_all` after this call.
    pub fn notified(&self) -> impl Future<Output = ()> {
        let mut waiter = Waiter { notify: self, count: self.count.get(), slot: None };
        poll_fn(move |context| waiter.poll(context))
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.notified().await;
        }
    }
}

struct Waiter<'a> {
    notify: &'a Notify,
    count: u64,
    slot: Option<usize>,
}

impl Waiter<'_> {
    fn poll(&mut self, context: &Context<'_>) -> Poll<()> {
        if self.notify.count.get() != self.count {
            return Poll::Ready(());
        }
        let mut wakers = self.notify.wakers.borrow_mut();
        match self.slot {
            Some(slot) => wakers[slot].clone_from(context.waker()),
            None => self.slot = Some(wakers.insert(context.waker().clone())),
        }
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.filter(|_| self.notify.count.get() == self.count) {
            self.notify.wakers.borrow_mut().remove(slot);
        }
    }
}
