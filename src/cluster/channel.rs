//! A session's messages, in order in each direction, whether the other end is in this process or behind a link.
//! Sending never waits. An end that leaves too much unread is cut off.

use crate::peer::{Link, Message};
use crate::runtime::{self, Task, sync::Notify};
use futures_util::future::select;
use std::cell::{Cell, RefCell};
use std::{collections::VecDeque, pin::pin, rc::Rc};

const QUEUED_MAX: usize = 8 * super::message::REQUESTS_MAX;

pub struct Channel<Out, In> {
    outgoing: Rc<Queue<Out>>,
    incoming: Rc<Queue<In>>,
    _carrier: Option<Task<()>>,
}

impl<Out: Message + 'static, In: Message + 'static> Channel<Out, In> {
    pub fn pair() -> (Self, Channel<In, Out>) {
        let (outgoing, incoming) = (Queue::new(), Queue::new());
        let other = Channel { outgoing: incoming.clone(), incoming: outgoing.clone(), _carrier: None };
        (Self { outgoing, incoming, _carrier: None }, other)
    }

    pub fn over(link: Link) -> Self {
        let (mut near, far) = Self::pair();
        near._carrier = Some(runtime::spawn(far.carry(link)));
        near
    }

    /// Stands in for the end that is behind `link`.
    async fn carry(self, link: Link) {
        let send = async {
            while let Some(message) = self.receive().await
                && link.send(&message).await.is_ok()
            {}
        };
        let receive = async {
            while let Ok(message) = link.receive().await {
                self.send(message);
                self.taken().await;
            }
        };
        select(pin!(send), pin!(receive)).await;
    }
}

impl<Out, In> Channel<Out, In> {
    pub fn send(&self, message: Out) {
        if self.outgoing.is_closed.get() || self.outgoing.messages.borrow().len() >= QUEUED_MAX {
            return self.close();
        }
        self.outgoing.messages.borrow_mut().push_back(message);
        self.outgoing.changed.notify_all();
    }

    /// Waits until nothing that was sent is still queued here.
    pub async fn taken(&self) {
        self.outgoing.changed.until(|| self.outgoing.messages.borrow().is_empty()).await;
    }

    /// `None` once the channel is closed and read to its end. Dropping the future loses nothing.
    pub async fn receive(&self) -> Option<In> {
        let queue = &self.incoming;
        queue.changed.until(|| queue.is_closed.get() || !queue.messages.borrow().is_empty()).await;
        queue.changed.notify_all();
        queue.messages.borrow_mut().pop_front()
    }

    pub fn close(&self) {
        self.outgoing.close();
        self.incoming.close();
    }
}

impl<Out, In> Drop for Channel<Out, In> {
    fn drop(&mut self) {
        self.close();
    }
}

struct Queue<T> {
    messages: RefCell<VecDeque<T>>,
    is_closed: Cell<bool>,
    changed: Notify,
}

impl<T> Queue<T> {
    fn new() -> Rc<Self> {
        Rc::new(Self { messages: RefCell::default(), is_closed: Cell::new(false), changed: Notify::default() })
    }

    fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify_all();
    }
}
