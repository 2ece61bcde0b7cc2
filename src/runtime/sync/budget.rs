//! A bounded amount of something, usually bytes of memory, granted first come, first served.

use super::{Sender, oneshot};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
};

#[derive(Clone)]
pub struct Budget(Rc<Shared>);

struct Shared {
    total: usize,
    used: Cell<usize>,
    waiters: RefCell<VecDeque<(usize, Sender<Grant>)>>,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self(Rc::new(Shared { total, used: Cell::new(0), waiters: RefCell::default() }))
    }

    pub fn total(&self) -> usize {
        self.0.total
    }

    pub fn used(&self) -> usize {
        self.0.used.get()
    }

    pub fn available(&self) -> usize {
        self.0.total.saturating_sub(self.0.used.get())
    }

    pub fn has_waiters(&self) -> bool {
        self.0.waiters.borrow().iter().any(|(_, waiter)| !waiter.is_closed())
    }

    pub fn try_acquire(&self, amount: usize) -> Option<Grant> {
        if !self.0.waiters.borrow().is_empty() {
            self.serve_waiters();
        }
        (self.0.waiters.borrow().is_empty() && self.fits(amount)).then(|| self.force(amount))
    }

    /// More than the total is granted once nothing else is held.
    pub async fn acquire(&self, amount: usize) -> Grant {
        if let Some(grant) = self.try_acquire(amount) {
            return grant;
        }
        let (sender, granted) = oneshot();
        self.0.waiters.borrow_mut().push_back((amount, sender));
        granted.await.expect("a waiter is dropped only once it has gone")
    }

    /// Waits its turn until the budget is not spent, for a caller that learns what it needs by using it.
    pub async fn has_room(&self) {
        if self.available() == 0 || !self.0.waiters.borrow().is_empty() {
            // Those ahead may have taken the room that was free when this one's turn came.
            while self.acquire(1).await.budget.0.used.get() > self.0.total.max(1) {}
        }
    }

    /// Counts what is already in use, even past the total.
    pub fn force(&self, amount: usize) -> Grant {
        self.0.used.set(self.0.used.get() + amount);
        Grant { budget: self.clone(), amount }
    }

    fn fits(&self, amount: usize) -> bool {
        self.0.used.get() == 0 || self.0.used.get() + amount <= self.0.total
    }

    fn serve_waiters(&self) {
        loop {
            let next = self.0.waiters.borrow_mut().pop_front_if(|(amount, to)| to.is_closed() || self.fits(*amount));
            match next {
                Some((amount, waiter)) if !waiter.is_closed() => waiter.send(self.force(amount)),
                Some(_) => {}
                None => return,
            }
        }
    }
}

/// A part of a budget, given back when dropped.
pub struct Grant {
    budget: Budget,
    amount: usize,
}

impl Grant {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Gives some back, or takes more whether or not the budget has it.
    pub fn resize(&mut self, amount: usize) {
        let shared = &self.budget.0;
        shared.used.set(shared.used.get() - self.amount + amount);
        if amount < std::mem::replace(&mut self.amount, amount) && !shared.waiters.borrow().is_empty() {
            self.budget.serve_waiters();
        }
    }

    /// Takes more only if the budget has it.
    pub fn try_resize(&mut self, amount: usize) -> bool {
        let fits = amount <= self.amount + self.budget.available();
        if fits {
            self.resize(amount);
        }
        fits
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn waiters_are_served_in_order_and_those_that_left_are_skipped() {
        let budget = Budget::new(10);
        let held = budget.try_acquire(8).unwrap();
        let [mut large, mut gone, mut small] = [9, 5, 1].map(|amount| Box::pin(budget.acquire(amount)));
        for waiter in [&mut large, &mut gone, &mut small] {
            assert!(waiter.now_or_never().is_none());
        }
        drop((gone, held));
        assert_eq!(budget.available(), 0);
        assert_eq!(large.now_or_never().unwrap().amount(), 9);
        assert_eq!(small.now_or_never().unwrap().amount(), 1);
        assert_eq!(budget.available(), 10);
    }

    #[test]
    fn more_than_the_total_is_granted_alone() {
        let budget = Budget::new(10);
        let held = budget.try_acquire(1);
        assert!(budget.try_acquire(11).is_none());
        drop(held);
        assert!(budget.try_acquire(11).is_some());
    }
}
