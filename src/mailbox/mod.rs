//! Messages between the threads of a broker: one single-producer queue for each ordered pair.
//! - A message is a closure that runs on the receiving thread, with one of the services provided there.
//! - Messages from one thread to another run in the order sent.
//! - Senders hold credit for what they send (a connection's budgets), which is what bounds the backlog.

use crate::runtime::{
    self, Doorbell,
    sync::{Sender, Signal, oneshot},
};
use futures_util::FutureExt;
use slab::Slab;
use std::{
    any::Any,
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

const QUEUE_MESSAGES: usize = 256;
const FULL_QUEUE_PAUSE: Duration = Duration::from_micros(50);

/// A thread of the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(u16);

impl Address {
    pub const CONTROL: Self = Self(0);
    /// The thread that serves HTTP. Its queues come last.
    pub const ADMIN: Self = Self(u16::MAX);

    pub fn shard(number: usize) -> Self {
        Self(u16::try_from(number + 1).expect("fewer than 65,535 shards"))
    }

    /// The number of the shard at this address.
    pub fn number(self) -> usize {
        usize::from(self.0).checked_sub(1).expect("the control thread is no shard")
    }
}

type Message = Box<dyn FnOnce(&Rc<Mailbox>) + Send>;

/// A thread's ends of the queues, on their way to it.
pub struct Port {
    address: Address,
    doorbell: Arc<Doorbell>,
    inbound: Vec<rtrb::Consumer<Message>>,
    outbound: Vec<Outbound>,
}

struct Outbound {
    queue: rtrb::Producer<Message>,
    doorbell: Arc<Doorbell>,
    /// What found the queue full.
    backlog: VecDeque<Message>,
}

/// The ports of the control thread, of each shard and of the admin thread, in that order.
pub fn connect(shards: usize) -> Vec<Port> {
    let port = |address| Port { address, doorbell: Arc::default(), inbound: Vec::new(), outbound: Vec::new() };
    let mut ports: Vec<Port> = (0..=shards as u16).map(Address).chain([Address::ADMIN]).map(port).collect();
    for from in 0..ports.len() {
        for to in 0..ports.len() {
            let (queue, consumer) = rtrb::RingBuffer::new(QUEUE_MESSAGES);
            let doorbell = ports[to].doorbell.clone();
            ports[to].inbound.push(consumer);
            ports[from].outbound.push(Outbound { queue, doorbell, backlog: VecDeque::new() });
        }
    }
    ports
}

pub struct Mailbox {
    address: Address,
    outbound: RefCell<Vec<Outbound>>,
    backlogged: Signal,
    services: RefCell<Vec<Rc<dyn Any>>>,
    calls: RefCell<Slab<Sender<Box<dyn Any + Send>>>>,
}

impl Mailbox {
    /// Starts delivering this thread's messages, for as long as the thread runs.
    pub fn open(port: Port) -> Rc<Self> {
        let (backlogged, services, calls) = Default::default();
        let outbound = RefCell::new(port.outbound);
        let mailbox = Rc::new(Self { address: port.address, outbound, backlogged, services, calls });
        runtime::spawn(Delivery(mailbox.clone()).run(port.doorbell, port.inbound)).detach();
        runtime::spawn(mailbox.clone().clear_backlogs()).detach();
        mailbox
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn shards(&self) -> impl ExactSizeIterator<Item = Address> + use<> {
        (0..self.outbound.borrow().len() - 2).map(Address::shard)
    }

    pub fn provide<S: 'static>(&self, service: Rc<S>) {
        self.services.borrow_mut().push(service);
    }

    /// One of this thread's own services.
    pub fn service<S: 'static>(&self) -> Rc<S> {
        let services = self.services.borrow();
        let found = services.iter().find(|service| service.is::<S>()).and_then(|found| found.clone().downcast().ok());
        found.unwrap_or_else(|| panic!("{:?} has no {}", self.address, std::any::type_name::<S>()))
    }

    /// Runs `work` on the thread `to`, later, also if that is this thread.
    pub fn send<S: 'static>(&self, to: Address, work: impl FnOnce(Rc<S>) + Send + 'static) {
        self.post(to, Box::new(|mailbox| work(mailbox.service())));
    }

    /// Runs `work` on the thread `to` and returns its result. On another thread it runs to its end even if the caller
    /// is dropped; on this one it runs in place.
    pub async fn call<S: 'static, F, R>(&self, to: Address, work: impl FnOnce(Rc<S>) -> F + Send + 'static) -> R
    where
        F: Future<Output = R> + 'static,
        R: Send + 'static,
    {
        if to == self.address {
            return work(self.service()).await;
        }
        let (sender, reply) = oneshot();
        let (from, call) = (self.address, self.calls.borrow_mut().insert(sender));
        let answer = move |mailbox: &Self, result: R| {
            let result = Box::new(result);
            mailbox.post(from, Box::new(move |mailbox| mailbox.calls.borrow_mut().remove(call).send(result)));
        };
        let start = move |mailbox: &Rc<Self>| {
            // Its first step runs here, in the order sent. Most calls need no more, and so no task.
            let mut future = Box::pin(work(mailbox.service()));
            match future.poll_unpin(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => answer(mailbox, result),
                Poll::Pending => {
                    let mailbox = mailbox.clone();
                    runtime::spawn(async move { answer(&mailbox, future.await) }).detach();
                }
            }
        };
        self.post(to, Box::new(start));
        *reply.await.and_then(|result| result.downcast().ok()).expect("a call is answered with its own type")
    }

    fn post(&self, to: Address, message: Message) {
        let mut all = self.outbound.borrow_mut();
        let at = if to == Address::ADMIN { all.len() - 1 } else { to.0.into() };
        let outbound = &mut all[at];
        outbound.backlog.push_back(message);
        if !outbound.flush() {
            self.backlogged.raise();
        }
    }

    async fn clear_backlogs(self: Rc<Self>) {
        loop {
            self.backlogged.raised().await;
            runtime::sleep(FULL_QUEUE_PAUSE).await;
            for outbound in self.outbound.borrow_mut().iter_mut().filter(|outbound| !outbound.backlog.is_empty()) {
                if !outbound.flush() {
                    self.backlogged.raise();
                }
            }
        }
    }
}

/// Lasts as long as the thread. Services refer to their mailbox, so its end lets go of them to break the cycle.
struct Delivery(Rc<Mailbox>);

impl Delivery {
    async fn run(self, doorbell: Arc<Doorbell>, mut inbound: Vec<rtrb::Consumer<Message>>) {
        loop {
            doorbell.rung().await;
            for queue in &mut inbound {
                // Only those that are there now, so that one busy sender cannot hold this thread.
                for _ in 0..queue.slots() {
                    queue.pop().expect("counted above")(&self.0);
                }
            }
            runtime::pace().await;
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.0.services.take();
    }
}

impl Outbound {
    /// False if a backlog remains.
    fn flush(&mut self) -> bool {
        while let Some(message) = self.backlog.pop_front_if(|_| !self.queue.is_full()) {
            assert!(self.queue.push(message).is_ok());
        }
        self.doorbell.ring();
        self.backlog.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::ThreadOptions;

    #[test]
    fn messages_keep_their_order_through_a_full_queue_and_calls_return() {
        type Log = RefCell<Vec<usize>>;
        let count = 10 * QUEUE_MESSAGES;
        let seen = runtime::block_on(async {
            let [control, shard, _] = connect(1).try_into().ok().unwrap();
            let main = async || {
                Mailbox::open(shard).provide(Rc::new(Log::default()));
                runtime::sleep(Duration::from_secs(60)).await;
            };
            runtime::spawn_thread(ThreadOptions { name: "shard".into(), core: None }, main).unwrap();
            let mailbox = Mailbox::open(control);
            for number in 0..count {
                mailbox.send(Address::shard(0), move |log: Rc<Log>| log.borrow_mut().push(number));
            }
            let take_later = async |log: Rc<Log>| {
                runtime::sleep(Duration::from_millis(1)).await;
                log.take()
            };
            mailbox.call(Address::shard(0), take_later).await
        });
        assert_eq!(seen.unwrap(), (0..count).collect::<Vec<_>>());
    }
}
