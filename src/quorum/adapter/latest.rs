//! A value whose changes the tasks of one thread can wait for: openraft's `Watch`.

use super::waiters::Waiters;
use openraft::async_runtime::watch::{RecvError, SendError, Watch, WatchReceiver, WatchSender};
use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

pub struct Latest;

/// Held by each receiver, and once by all the senders together.
struct Shared<T> {
    value: RefCell<T>,
    version: Cell<u64>,
    closed: Cell<bool>,
    waiters: Waiters,
}

struct SendingEnd<T>(Rc<Shared<T>>);

pub struct Sender<T>(Rc<SendingEnd<T>>);

pub struct Receiver<T> {
    shared: Rc<Shared<T>>,
    seen: u64,
}

impl<T> Drop for SendingEnd<T> {
    fn drop(&mut self) {
        self.0.closed.set(true);
        self.0.waiters.wake();
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), seen: self.seen }
    }
}

impl Watch for Latest {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type Ref<'a, T: 'a> = Ref<'a, T>;

    fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
        let value = RefCell::new(value);
        let shared =
            Rc::new(Shared { value, version: Cell::new(0), closed: Cell::new(false), waiters: Waiters::default() });
        (Sender(Rc::new(SendingEnd(shared.clone()))), Receiver { shared, seen: 0 })
    }
}

impl<T> WatchSender<Latest, T> for Sender<T> {
    fn send(&self, value: T) -> Result<(), SendError<T>> {
        if Rc::strong_count(&self.0.0) == 1 {
            return Err(SendError(value));
        }
        self.send_if_modified(|current| {
            *current = value;
            true
        });
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let shared = &self.0.0;
        let modified = modify(&mut shared.value.borrow_mut());
        if modified {
            shared.version.update(|version| version + 1);
            shared.waiters.wake();
        }
        modified
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        self.0.0.value.borrow()
    }

    fn subscribe(&self) -> Receiver<T> {
        Receiver { shared: self.0.0.clone(), seen: self.0.0.version.get() }
    }
}

impl<T> WatchReceiver<Latest, T> for Receiver<T> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        poll_fn(|context| {
            let version = self.shared.version.get();
            if std::mem::replace(&mut self.seen, version) != version {
                Poll::Ready(Ok(()))
            } else if self.shared.closed.get() {
                Poll::Ready(Err(RecvError(())))
            } else {
                self.shared.waiters.wait(context)
            }
        })
        .await
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        self.shared.value.borrow()
    }

    fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.seen = self.shared.version.get();
        self.shared.value.borrow()
    }
}
