//! A shard's connections. Closes those that are idle, and the slow ones when others need their memory.

use super::{
    accept::Census,
    connection::{Connection, Standing},
};
use crate::{
    mailbox::Address,
    net::{Held, Link, Output},
    runtime::{self, OncePerSecond, net::Accepted, sync::Notify},
    shard::Shard,
    types::DirectoryId,
};
use slab::Slab;
use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// How long a connection may hold memory for one request or reply while others wait for it.
const HOLD_TIME_MAX: Duration = Duration::from_secs(2);
/// How long a client may read nothing at all while others wait to be answered.
const STALL_TIME_MAX: Duration = Duration::from_millis(200);
/// How long a connection that is past the limits has to show that it is a broker's.
const PROBATION_TIME_MAX: Duration = Duration::from_millis(500);
/// How long a stop waits for replies to go out.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(2);
/// How long it then waits for the disk, which takes nothing more if it is full and the log needs a new extent.
const SETTLE_TIME_MAX: Duration = Duration::from_secs(10);

pub(super) struct Front {
    pub shard: Rc<Shard>,
    pub output: Output,
    listeners: Vec<Rc<str>>,
    connections: RefCell<Slab<Rc<Connection>>>,
    /// A connection has opened or closed.
    changed: Notify,
    pub is_stopping: Cell<bool>,
    warnings: OncePerSecond,
}

impl Front {
    /// Starts what a shard needs to serve clients. It must have its first view.
    pub fn start(shard: &Rc<Shard>) {
        let front = Rc::new(Self {
            shard: shard.clone(),
            output: Output::new(&shard.memory.output),
            listeners: shard.settings().listeners.iter().map(|listener| listener.name.as_str().into()).collect(),
            connections: RefCell::default(),
            changed: Notify::default(),
            is_stopping: Cell::new(false),
            warnings: OncePerSecond::default(),
        });
        shard.mailbox().provide(front.clone());
        runtime::spawn(front.sweep()).detach();
    }

    pub fn serve(self: Rc<Self>, accepted: Accepted, peer: SocketAddr, listener: usize, standing: Standing) {
        let link = Link::new(accepted.into_socket());
        let connection = Rc::new(Connection::new(&self.shard, link, peer, self.listeners[listener].clone(), standing));
        let slot = self.connections.borrow_mut().insert(connection.clone());
        self.changed.notify_all();
        let serve = async move {
            if let Err(reason) = connection.serve(&self).await
                && reason.is_worth_telling()
                && self.warnings.allows()
            {
                tracing::warn!("Closed the connection from {peer}: {reason}");
            }
            self.connections.borrow_mut().remove(slot);
            self.changed.notify_all();
            self.release(connection.standing.get(), peer);
        };
        runtime::spawn(serve).detach();
    }

    pub fn connection_count(&self) -> usize {
        self.connections.borrow().len()
    }

    /// A connection has ceased to count as this.
    pub fn release(&self, standing: Standing, peer: SocketAddr) {
        let shard = self.shard.address();
        self.shard
            .mailbox()
            .send(Address::CONTROL, move |census: Rc<Census>| census.release(standing, shard, peer.ip()));
    }

    /// Answers the writes that are under way, closes every connection, and syncs. Gives the directories where it could not.
    pub async fn stop(self: Rc<Self>) -> Vec<DirectoryId> {
        self.is_stopping.set(true);
        self.connections.borrow().iter().for_each(|(_, connection)| connection.drain());
        runtime::timeout(DRAIN_TIME_MAX, self.changed.until(|| self.connections.borrow().is_empty())).await;
        self.shard.settle(SETTLE_TIME_MAX).await
    }

    async fn sweep(self: Rc<Self>) {
        loop {
            self.changed.until(|| !self.connections.borrow().is_empty()).await;
            runtime::sleep(if self.shard.memory.output.has_waiters() { STALL_TIME_MAX / 4 } else { SWEEP_INTERVAL })
                .await;
            let (now, idle_max, memory) = (runtime::now(), self.shard.settings().connection_idle, &self.shard.memory);
            self.shard.relieve_producers();
            for (_, connection) in self.connections.borrow().iter() {
                let quiet = now - connection.link.active_at.get();
                connection.expire_writes(now);
                if connection.standing.get() == Standing::OnProbation && now - connection.opened_at > PROBATION_TIME_MAX
                {
                    connection.close("too many are open");
                } else if quiet > idle_max && !connection.is_working() && is_client(connection) {
                    connection.close("it was idle for connections.max.idle.ms");
                } else if quiet > SWEEP_INTERVAL && connection.link.can_shrink.get() {
                    connection.link.socket.interrupt_receive();
                }
            }
            let holds = |link: &Link| {
                link.receiving.get().or(link.sending.get()).filter(|held| now - held.since > HOLD_TIME_MAX)
            };
            // While only the queued are late, the queue is moving. Behind a slow one, they may all be slow too.
            let is_slow = |(_, connection): (_, &Rc<Connection>)| {
                is_client(connection) && holds(&connection.link).is_some_and(|held| !held.is_queued)
            };
            if memory.overdraft.has_waiters() && self.connections.borrow().iter().any(is_slow) {
                self.evict(
                    memory.input.total() / 2,
                    holds,
                    "its request was slow or found no room, and memory.bytes was short",
                );
            }
            if memory.output.available() < memory.output.total() / 8 {
                let excess = memory.output.used() - memory.output.total() / 2;
                // Until somebody waits, a client that keeps reading may take its time: it would only ask again.
                let is_wanted = memory.output.has_waiters();
                let holds = |link: &Link| {
                    let (held, stalled) = (link.sending.get()?, now - link.active_at.get());
                    let is_slow = if is_wanted {
                        stalled > STALL_TIME_MAX || now - held.since > HOLD_TIME_MAX
                    } else {
                        stalled > HOLD_TIME_MAX
                    };
                    is_slow.then_some(held)
                };
                self.evict(excess, holds, "it did not read its replies, and memory was short");
            }
        }
    }

    /// Closes the slow connections that hold most, until `bytes` are freed.
    fn evict(&self, mut bytes: usize, holds: impl Fn(&Link) -> Option<Held>, reason: &'static str) {
        let connections = self.connections.borrow();
        let mut slow: Vec<_> = connections
            .iter()
            .filter(|(_, connection)| is_client(connection))
            .filter_map(|(_, connection)| Some((holds(&connection.link)?, connection)))
            .collect();
        slow.sort_by_key(|(held, _)| Reverse(held.bytes));
        for (held, connection) in slow {
            connection.close(reason);
            bytes = bytes.saturating_sub(held.bytes);
            if bytes == 0 {
                break;
            }
        }
    }
}

/// A broker's link has its own memory and its own timeouts.
fn is_client(connection: &Connection) -> bool {
    connection.standing.get() != Standing::Broker
}
