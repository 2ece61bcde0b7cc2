//! A link from this shard to another broker, on one lane. It is dialled when there is something to send, and again
//! when it breaks.

use super::{LinkError, PING_INTERVAL, SILENCES_MAX};
use crate::{
    net::{Input, Link},
    peer::{
        self,
        replication::{Hello, REPLY_BYTES_MAX, Reply, VERSIONS, Welcome},
    },
    replica::Lane,
    runtime::{
        self,
        sync::{Budget, Signal},
    },
    shard::{Shard, partition::Partition},
    store::envelope,
    types::{BrokerId, PartitionKey},
};
use futures_util::future::select;
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    convert::Infallible,
    pin::pin,
    rc::Rc,
    time::Duration,
};

const DIAL_TIME_MAX: Duration = Duration::from_secs(2);
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

pub(super) struct Outbound {
    pub peer: BrokerId,
    pub lane: Lane,
    /// Partitions with something to send. It is kept only while the link is up.
    pub queue: RefCell<VecDeque<PartitionKey>>,
    pub ready: Signal,
    /// Frames that the follower has yet to end. The live lane does not count them.
    pub unanswered: Cell<usize>,
    pub wants_ping: Cell<bool>,
    is_up: Cell<bool>,
    is_wanted: Cell<bool>,
}

impl Outbound {
    pub fn start(shard: Rc<Shard>, peer: BrokerId, lane: Lane) -> Rc<Self> {
        let (queue, ready, unanswered, wants_ping, is_up, is_wanted) = Default::default();
        let link = Rc::new(Self { peer, lane, queue, ready, unanswered, wants_ping, is_up, is_wanted });
        runtime::spawn(link.clone().keep(shard)).detach();
        link
    }

    /// False if the link is down. It looks for its partitions when it is up again.
    #[inline]
    pub fn queue(&self, key: PartitionKey, at_once: bool) -> bool {
        if !self.is_up.get() {
            self.is_wanted.set(true);
            self.ready.raise();
            return false;
        }
        self.queue.borrow_mut().push_back(key);
        if at_once {
            self.ready.raise();
        }
        true
    }

    pub fn wake_if_queued(&self) {
        if !self.queue.borrow().is_empty() {
            self.ready.raise();
        }
    }

    async fn keep(self: Rc<Self>, shard: Rc<Shard>) {
        let (mut pause, mut has_warned) = (PAUSE_MIN, false);
        loop {
            while !self.is_wanted.get() {
                self.ready.raised().await;
            }
            let (broker_epoch, host, port) = self.await_peer(&shard).await;
            let began = runtime::now();
            let Err(error) = {
                let replaced = async {
                    while shard.image().brokers.get(&self.peer).is_some_and(|broker| broker.epoch == broker_epoch) {
                        shard.view_changed().await;
                    }
                    Err(LinkError::Replaced)
                };
                select(pin!(self.run(&shard, &host, port)), pin!(replaced)).await.factor_first().0
            };
            let was_up = self.is_up.replace(false);
            has_warned &= !was_up;
            // A broker that stops or restarts is no news here, and is fenced or back before the pauses have grown.
            if pause == PAUSE_MAX && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("Cannot replicate to broker {} at {host}:{port}: {error}", self.peer);
            }
            if was_up {
                self.queue.take();
                self.unanswered.set(0);
                self.is_wanted.set(false);
                shard.visit_leaders(|partition| self.with_stream(partition, |stream| stream.lose(self.lane))).await;
            }
            pause = if was_up && began.elapsed() > PAUSE_MAX { PAUSE_MIN } else { PAUSE_MAX.min(pause * 2) };
            runtime::timeout(pause, shard.view_changed()).await;
        }
    }

    async fn await_peer(&self, shard: &Shard) -> (i64, String, u16) {
        loop {
            if let Some(broker) = shard.image().brokers.get(&self.peer).filter(|it| !it.fenced && !it.stopping) {
                let endpoint = broker.peer_endpoint();
                return (broker.epoch, endpoint.host.clone(), endpoint.port);
            }
            shard.view_changed().await;
        }
    }

    async fn run(&self, shard: &Rc<Shard>, host: &str, port: u16) -> Result<Infallible, LinkError> {
        // Replies have memory of their own, or two brokers that are both full would wait for each other.
        let mut input = Input::new(&Budget::new(REPLY_BYTES_MAX), &Budget::new(1));
        let greeting = runtime::timeout(DIAL_TIME_MAX, self.greet(shard, host, port, &mut input));
        let (link, welcome) = greeting.await.ok_or(LinkError::Silent)??;
        self.is_up.set(true);
        shard.visit_leaders(|partition| self.with_stream(partition, |_| {})).await;
        let hear = async {
            loop {
                let frame = input.frame(&link, |_| REPLY_BYTES_MAX).await?.ok_or(LinkError::Closed)?;
                let reply: Reply = envelope::decode(&mut &frame[..])?;

                self.unanswered.update(|count| count.saturating_sub(reply.ends_frame.into()));
                shard.hear(self.peer, welcome.broker_epoch, &reply.answers);
                if self.lane != Lane::Live {
                    self.wake_if_queued();
                }
            }
        };
        let (push, hear, watch) = (pin!(shard.push(self, &link)), pin!(hear), pin!(self.watch(&link)));
        let talk = async { select(hear, push).await.factor_first().0 };
        select(pin!(talk), watch).await.factor_first().0
    }

    async fn greet(
        &self,
        shard: &Shard,
        host: &str,
        port: u16,
        input: &mut Input,
    ) -> Result<(Link, Welcome), LinkError> {
        let link = Link::new(peer::dial(host, port).await?);
        let hello = Hello {
            versions: VERSIONS.into_inner(),
            cluster: shard.image().cluster_id,
            from: shard.settings.node_id,
            to: self.peer,
            lane: self.lane,
        };
        link.socket.send_all(&mut hello.encode().into()).await?;
        let frame = input.frame(&link, |_| REPLY_BYTES_MAX).await?.ok_or(LinkError::Closed)?;
        let welcome: Welcome = envelope::decode(&mut &frame[..])?;
        if VERSIONS.contains(&welcome.version) { Ok((link, welcome)) } else { Err(LinkError::Version) }
    }

    /// A host that has lost power sends no reset. A large frame that keeps leaving is a sign of life too.
    async fn watch(&self, link: &Link) -> Result<Infallible, LinkError> {
        let (mut active_at, mut silences) = (link.active_at.get(), 0);
        while silences < SILENCES_MAX {
            runtime::sleep(PING_INTERVAL).await;
            let is_silent = std::mem::replace(&mut active_at, link.active_at.get()) == active_at;
            silences = if is_silent { silences + 1 } else { 0 };
            if silences > 0 {
                self.wants_ping.set(true);
                self.ready.raise();
            }
        }
        Err(LinkError::Silent)
    }

    /// False if the partition has no follower on this link's broker.
    fn with_stream(&self, partition: &mut Partition, change: impl FnOnce(&mut crate::replica::Stream)) -> bool {
        let member = partition.leader().and_then(|leader| leader.member(self.peer));
        member.map(|member| change(&mut member.stream)).is_some()
    }
}
