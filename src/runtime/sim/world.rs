//! The clock and the queue of events, which tie the threads, the network and the disks together.

use super::{
    chance::Chance,
    executor::{self, Executor, Thread},
    host::Machine,
    network::{Network, Packet},
    operations::Operations,
    process::Kernel,
};
use crate::runtime::{Instant, operation::OperationId, platform, timers::Timers};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    hash::{Hash, Hasher},
    rc::Rc,
    time::Duration,
};

/// Far enough from zero that subtracting a timeout does not saturate.
const START: Instant = Instant::from_nanos(1_000_000_000_000_000);
const POLL_COST: Duration = Duration::from_micros(1);

pub(super) struct World {
    pub chance: Chance,
    pub executor: Executor,
    pub timers: RefCell<Timers>,
    pub network: RefCell<Network>,
    pub operations: Operations,
    pub machines: RefCell<Vec<Rc<Machine>>>,
    pub polls: Cell<u64>,
    now: Cell<Instant>,
    events: RefCell<BTreeMap<(Instant, u64), Event>>,
    scheduled: Cell<u64>,
    current: RefCell<Option<Rc<Thread>>>,
    trace: RefCell<rustc_hash::FxHasher>,
    /// A thread loses its core about once in this many polls.
    stall_interval: usize,
}

pub(super) enum Event {
    Perform(OperationId),
    Arrive(Packet),
}

impl World {
    pub fn new(seed: u64) -> Self {
        let chance = Chance::new(seed).fork();
        Self {
            network: RefCell::new(Network::new(chance.fork())),
            stall_interval: chance.pick(&[20, 200, 2000]),
            chance,
            now: Cell::new(START),
            executor: Executor::default(),
            timers: RefCell::default(),
            operations: Operations::default(),
            machines: RefCell::default(),
            polls: Cell::new(0),
            events: RefCell::default(),
            scheduled: Cell::new(0),
            current: RefCell::default(),
            trace: RefCell::default(),
        }
    }

    pub fn now(&self) -> Instant {
        self.now.get()
    }

    pub fn age(&self) -> Duration {
        self.now() - START
    }

    pub fn thread(&self) -> Rc<Thread> {
        self.running().expect("called from a simulated thread")
    }

    pub fn running(&self) -> Option<Rc<Thread>> {
        self.current.borrow().clone()
    }

    pub fn trace(&self, what: impl Hash) {
        (self.now(), what).hash(&mut *self.trace.borrow_mut());
    }

    pub fn digest(&self) -> u64 {
        self.trace.borrow().finish()
    }

    /// Events at the same instant happen in the order scheduled.
    pub fn schedule(&self, at: Instant, event: Event) {
        self.events.borrow_mut().insert((at, self.scheduled.replace(self.scheduled.get() + 1)), event);
    }

    /// Calls the network, then carries the packets that it sent and retries the operations that it stirred.
    pub fn with_network<T>(&self, call: impl FnOnce(&mut Network) -> T) -> T {
        let mut network = self.network.borrow_mut();
        network.now = self.now();
        let output = call(&mut network);
        network.sent.drain(..).for_each(|(at, packet)| self.schedule(at, Event::Arrive(packet)));
        network.stirred.drain(..).for_each(|id| self.schedule(self.now(), Event::Perform(id)));
        output
    }

    /// Fires what is due, then polls one task or moves the clock on.
    pub fn step(&self) {
        let now = self.now();
        while let Some(waker) = self.timers.borrow_mut().pop_due(now) {
            waker.wake();
        }
        while let Some(event) = self.pop_due() {
            match event {
                Event::Perform(id) => self.operations.perform(self, id),
                Event::Arrive(packet) => self.with_network(|network| network.arrive(packet)),
            }
        }
        match self.executor.pick(now, &self.chance) {
            Ok(thread) => self.run(&thread),
            Err(resumes) => {
                let event = self.events.borrow().first_key_value().map(|(key, _)| key.0);
                let next = [resumes, event, self.timers.borrow().next_deadline()].into_iter().flatten().min();
                self.now.set(next.expect("deadlock: every task waits, and nothing is due"));
            }
        }
    }

    /// Drops a process's tasks and closes its descriptors. Its writes in flight may still land.
    pub fn kill(&self, kernel: &Kernel) {
        if !kernel.alive.replace(false) {
            return;
        }
        executor::as_kernel(|| {
            self.operations.orphan(self, kernel.process);
            for thread in self.executor.threads(|thread| thread.kernel.process == kernel.process) {
                self.on(&thread, || self.executor.end_thread(&thread));
            }
            self.with_network(|network| network.close_all(kernel.process));
            kernel.release();
        });
    }

    /// Frees everything, also what a process's reference cycles would keep.
    pub fn end(&self) {
        self.executor.threads(|_| true).iter().for_each(|thread| self.kill(&thread.kernel));
        self.operations.clear();
        self.events.take();
        self.timers.take();
        self.machines.take().iter().flat_map(|machine| machine.disks()).for_each(|disk| disk.discard());
    }

    fn run(&self, thread: &Rc<Thread>) {
        self.trace(thread.id());
        self.polls.update(|polls| polls + 1);
        if !self.on(thread, || thread.poll_next()) {
            if thread.kernel.has_returned() {
                self.kill(&thread.kernel);
            } else {
                self.on(thread, || self.executor.end_thread(thread));
            }
        }
        self.now.set(self.now() + POLL_COST);
        if self.chance.one_in(self.stall_interval) {
            thread.stalled_until.set(self.now() + self.chance.latency(Duration::from_micros(300)));
        }
    }

    fn on<T>(&self, thread: &Rc<Thread>, call: impl FnOnce() -> T) -> T {
        let outer = (self.current.replace(Some(thread.clone())), platform::replace(Some(thread.kernel.clone())));
        let output = call();
        self.current.replace(outer.0);
        platform::replace(outer.1);
        output
    }

    fn pop_due(&self) -> Option<Event> {
        self.events.borrow_mut().first_entry().filter(|first| first.key().0 <= self.now()).map(|first| first.remove())
    }
}
