//! A bounded queue between the tasks of one thread, as openraft's `Mpsc` and, with room for one, its `Oneshot`.

use super::waiters::Waiters;
use openraft::async_runtime::{Mpsc, MpscReceiver, MpscSender, MpscWeakSender, Oneshot, OneshotSender};
use openraft::async_runtime::{SendError, TryRecvError};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

pub struct Queue;

struct Shared<T> {
    items: RefCell<VecDeque<T>>,
    capacity: usize,
    /// One end or the other is gone.
    closed: Cell<bool>,
    sending: Waiters,
    receiving: Waiters,
}

/// Shared by all senders, so it drops with the last of them.
struct SendingEnd<T>(Rc<Shared<T>>);

pub struct Sender<T>(Rc<SendingEnd<T>>);
pub struct WeakSender<T>(Weak<SendingEnd<T>>);
pub struct Receiver<T>(Rc<Shared<T>>);

#[derive(Debug, thiserror::Error)]
#[error("the sender is gone")]
pub struct Closed;

pub fn queue<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let shared = Rc::new(Shared {
        items: RefCell::default(),
        capacity: capacity.max(1),
        closed: Cell::new(false),
        sending: Waiters::default(),
        receiving: Waiters::default(),
    });
    (Sender(Rc::new(SendingEnd(shared.clone()))), Receiver(shared))
}

impl<T> Shared<T> {
    fn push(&self, item: T) -> Result<(), T> {
        if self.closed.get() {
            return Err(item);
        }
        self.items.borrow_mut().push_back(item);
        self.receiving.wake();
        Ok(())
    }
}

impl<T> Drop for SendingEnd<T> {
    fn drop(&mut self) {
        self.0.closed.set(true);
        self.0.receiving.wake();
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.closed.set(true);
        // Queued requests hold reply channels, whose receivers would otherwise wait for ever.
        drop(self.0.items.take());
        self.0.sending.wake();
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for WeakSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Mpsc for Queue {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type WeakSender<T> = WeakSender<T>;

    fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
        queue(capacity)
    }
}

impl<T> MpscSender<Queue, T> for Sender<T> {
    async fn send(&self, item: T) -> Result<(), SendError<T>> {
        let shared = &self.0.0;
        let has_room = || shared.items.borrow().len() < shared.capacity;
        poll_fn(|context| if has_room() { Poll::Ready(()) } else { shared.sending.wait(context) }).await;
        shared.push(item).map_err(SendError)
    }

    fn downgrade(&self) -> WeakSender<T> {
        WeakSender(Rc::downgrade(&self.0))
    }
}

impl<T> MpscWeakSender<Queue, T> for WeakSender<T> {
    fn upgrade(&self) -> Option<Sender<T>> {
        self.0.upgrade().map(Sender)
    }
}

impl<T> MpscReceiver<T> for Receiver<T> {
    async fn recv(&mut self) -> Option<T> {
        self.await.ok()
    }

    fn try_recv(&mut self) -> Result<T, TryRecvError> {
        let empty = if self.0.closed.get() { TryRecvError::Disconnected } else { TryRecvError::Empty };
        let item = self.0.items.borrow_mut().pop_front().ok_or(empty)?;
        self.0.sending.wake();
        Ok(item)
    }
}

impl Oneshot for Queue {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type ReceiverError = Closed;

    fn channel<T>() -> (Sender<T>, Receiver<T>) {
        queue(1)
    }
}

impl<T> OneshotSender<T> for Sender<T> {
    fn send(self, item: T) -> Result<(), T> {
        self.0.0.push(item)
    }
}

impl<T> Future for Receiver<T> {
    type Output = Result<T, Closed>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        match self.try_recv() {
            Ok(item) => Poll::Ready(Ok(item)),
            Err(TryRecvError::Disconnected) => Poll::Ready(Err(Closed)),
            Err(TryRecvError::Empty) => self.0.receiving.wait(context),
        }
    }
}
