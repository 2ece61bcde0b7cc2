//! One value from one task to another.

use super::Signal;
use std::{
    cell::Cell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

pub fn oneshot<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Rc::new(Shared { value: Cell::new(None), done: Signal::default() });
    (Sender(shared.clone()), Receiver(shared))
}

struct Shared<T> {
    value: Cell<Option<T>>,
    done: Signal,
}

pub struct Sender<T>(Rc<Shared<T>>);

impl<T> Sender<T> {
    pub fn send(self, value: T) {
        self.0.value.set(Some(value));
    }

    /// Whether the receiver has been dropped.
    pub fn is_closed(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.done.raise();
    }
}

/// Resolves to `None` if the sender was dropped unused.
pub struct Receiver<T>(Rc<Shared<T>>);

impl<T> Future for Receiver<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.done.poll(context).map(|()| self.0.value.take())
    }
}
