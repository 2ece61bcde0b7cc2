//! The follower's end of a link. It routes each frame's items to their owners, and passes their answers on.

use super::{PING_INTERVAL, SILENCES_MAX, credit::DISK_PATIENCE, follow::Delivery, throttle::Side};
use crate::{
    mailbox::Address,
    net::{Input, InputError, Link},
    peer::replication::{self, Answer, Body, Hello, ITEMS_MAX, Item, Outcome, Reply, Welcome},
    protocol::TopicRef,
    replica::Lane,
    runtime::{
        self,
        sync::{Signal, oneshot},
    },
    shard::{Route, Shard, View},
    store::envelope::{self, EnvelopeError},
    types::{BrokerId, PartitionKey},
};
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, join_all, select},
    stream::FuturesUnordered,
};
use smallvec::SmallVec;
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    io,
    pin::pin,
    rc::Rc,
    task::Poll,
};

/// A frame is far smaller, unless one batch is this large.
const FRAME_BYTES_MAX: usize = 1 << 30;
/// Of parked questions and unsent replies. It is more than a broker can lead.
const BACKLOG_MAX: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("a replication frame is malformed")]
    Malformed,
    #[error("the connection was closed")]
    Closed,
    #[error("nothing has been heard from the other broker")]
    Silent,
    #[error("the broker has restarted")]
    Replaced,
    #[error("the two brokers have no version of the replication link in common")]
    Version,
    #[error("it is meant for another broker or another cluster; check advertised.listeners")]
    Misdirected,
}

impl From<EnvelopeError> for LinkError {
    fn from(_: EnvelopeError) -> Self {
        Self::Malformed
    }
}

struct Inbound<'a> {
    shard: &'a Rc<Shard>,
    link: &'a Link,
    leader: BrokerId,
    lane: Lane,
    /// Frames that are with their owners.
    replies: RefCell<FuturesUnordered<LocalBoxFuture<'a, Reply>>>,
    added: Signal,
    /// Questions from a leader epoch that this broker has yet to hear of.
    parked: RefCell<BTreeMap<PartitionKey, Item>>,
    is_busy: Cell<bool>,
}

/// The items of one frame that are for one directory.
struct Share {
    directory: usize,
    bytes: usize,
    deliveries: Vec<(Address, Delivery)>,
}

type Shares = SmallVec<[Share; 2]>;

impl Shard {
    /// Serves a connection that has opened with `hello`, until it ends.
    pub async fn follow_link(self: &Rc<Self>, link: &Link, hello: Hello) -> Result<(), LinkError> {
        let (image, own_id) = (self.image(), self.settings.node_id);
        let own = image.brokers.get(&own_id).filter(|_| (hello.cluster, hello.to) == (image.cluster_id, own_id));
        let broker_epoch = own.ok_or(LinkError::Misdirected)?.epoch;
        let (version, mut welcome) = (hello.common_version().ok_or(LinkError::Version)?, Vec::new());
        drop(image);
        replication::put_frame(&Welcome { version, broker_epoch }, 0, &mut welcome);
        link.socket.send_all(&mut welcome.into()).await?;

        let (replies, added, parked, is_busy) = Default::default();
        let inbound =
            Inbound { shard: self, link, leader: hello.from, lane: hello.lane, replies, added, parked, is_busy };
        let talk = async { select(pin!(inbound.read()), pin!(inbound.reply())).await.factor_first().0 };
        let wait = async { select(pin!(inbound.unpark()), pin!(inbound.watch())).await.factor_first().0 };
        select(pin!(talk), pin!(wait)).await.factor_first().0
    }
}

impl<'a> Inbound<'a> {
    async fn read(&self) -> Result<(), LinkError> {
        let memory = &self.shard.memory;
        let mut input = Input::new(&memory.replication_input, &memory.replication_overdraft);
        while let Some(frame) = input.frame(self.link, |_| FRAME_BYTES_MAX).await? {
            let mut payloads = &frame[..];
            let items: Vec<Item> = envelope::decode(&mut payloads)?;
            let payload_bytes: usize = items.iter().map(|item| item.payload_bytes as usize).sum();
            let backlog = self.parked.borrow().len() + self.replies.borrow().len();
            if payload_bytes != payloads.len() || items.len() > ITEMS_MAX || backlog > BACKLOG_MAX {
                return Err(LinkError::Malformed);
            }
            if items.is_empty() {
                self.expect(async { Reply::default() });
                continue;
            }
            self.is_busy.set(true);
            self.deliver(items, frame.slice_ref(payloads), self.lane != Lane::Live).await;
            self.is_busy.set(false);
            drop(frame);
            // The owners take their copies first, so that the buffer can be used again.
            runtime::poll_again().await;
            input.end_overdraft();
        }
        Ok(())
    }

    /// Each directory's items are answered on their own, so that one disk holds up no other.
    async fn deliver(&self, items: Vec<Item>, payloads: Bytes, ends_frame: bool) {
        let (shard, credits) = (self.shard, &self.shard.replication.credits);
        let (shares, throttled_bytes) = self.share_out(&items, &payloads);
        // The receiver resolves when the last clone of the sender is dropped.
        let (unanswered, answered) = ends_frame.then(oneshot::<()>).map(|(from, to)| (Rc::new(from), to)).unzip();
        for Share { directory, bytes, deliveries } in shares {
            if !credits.await_room(directory).await {
                let items = deliveries.iter().flat_map(|(_, delivery)| &delivery.items);
                let answers = items.map(|(item, _)| Answer { tag: item.tag, outcome: Outcome::Refused }).collect();
                self.expect(async { Reply { ends_frame: false, answers } });
                continue;
            }
            let held = (credits.take(directory, bytes), unanswered.clone());
            let follow = |(owner, delivery)| shard.mailbox.call(owner, |shard: Rc<Shard>| shard.follow(delivery));
            let answers = join_all(deliveries.into_iter().map(follow));
            self.expect(async move {
                let answers = answers.await.into_iter().reduce(|mut all, mut more| {
                    all.append(&mut more);
                    all
                });
                drop(held);
                Reply { ends_frame: false, answers: answers.unwrap_or_default() }
            });
        }
        let Some(answered) = answered else { return };
        self.expect(async move {
            match credits.has_several() {
                true => drop(runtime::timeout(DISK_PATIENCE, answered).await),
                false => drop(answered.await),
            }
            if throttled_bytes > 0 {
                shard.throttle(Side::Follower, throttled_bytes).await;
            }
            Reply { ends_frame, answers: Vec::new() }
        });
    }

    /// Sorts items by directory and owner. Also gives the bytes that count against this broker's rate.
    fn share_out(&self, items: &[Item], payloads: &Bytes) -> (Shares, usize) {
        let (shard, leader, view) = (self.shard, self.leader, self.shard.view());
        let (mut shares, mut route, mut start, mut throttled_bytes) = (Shares::new(), None::<&Route>, 0, 0);
        for item in items {
            let (key, at) = (item.tag.key, start);
            start += item.payload_bytes as usize;
            if matches!(item.body, Body::Ask(_)) && is_ahead(&view, item) {
                self.parked.borrow_mut().insert(key, *item);
                continue;
            }
            route = route.filter(|route| route.id == key.topic).or_else(|| view.route(TopicRef::Id(key.topic)));
            // Otherwise the leader is behind, and will hear of it from the controller.
            let Some((route, (owner, store))) = route.and_then(|it| Some((it, it.site(key.index)?))) else { continue };
            if self.lane == Lane::Throttled
                && route.config.follower_throttled.contains(key.index, shard.settings.node_id)
            {
                throttled_bytes += item.payload_bytes as usize;
            }
            let directory = shard.replication.credits.directory_of(owner.number(), store);
            let known = shares.iter().position(|share| share.directory == directory).unwrap_or_else(|| {
                shares.push(Share { directory, bytes: 0, deliveries: Vec::new() });
                shares.len() - 1
            });
            let Share { bytes, deliveries, .. } = &mut shares[known];
            *bytes += item.payload_bytes as usize + size_of::<Item>();
            let known = deliveries.iter().position(|(known, _)| *known == owner).unwrap_or_else(|| {
                let items = Vec::with_capacity(items.len().div_ceil(shard.sites().len()));
                deliveries.push((owner, Delivery { leader, items, payloads: payloads.clone() }));
                deliveries.len() - 1
            });
            deliveries[known].1.items.push((*item, at));
        }
        (shares, throttled_bytes)
    }

    /// Replies start in the order that they are added, so the frames reach their owners in order.
    fn expect(&self, reply: impl Future<Output = Reply> + 'a) {
        self.replies.borrow_mut().push(reply.boxed_local());
        self.added.raise();
    }

    async fn reply(&self) -> Result<(), LinkError> {
        let output = &self.shard.replication.output;
        loop {
            let mut out = output.buffer();
            let gather = poll_fn(|context| {
                while self.added.poll(context).is_ready() {}
                while let Poll::Ready(Some(reply)) = self.replies.borrow_mut().poll_next_unpin(context) {
                    replication::put_frame(&reply, 0, out.own());
                }
                if out.is_empty() { Poll::Pending } else { Poll::Ready(()) }
            });
            gather.await;
            output.send(self.link, out).await?;
        }
    }

    async fn unpark(&self) -> Result<(), LinkError> {
        loop {
            let (changed, view) = (self.shard.view_changed(), self.shard.view());
            let due: Vec<_> = self.parked.borrow_mut().extract_if(.., |_, item| !is_ahead(&view, item)).collect();
            drop(view);
            for some in due.chunks(ITEMS_MAX) {
                self.deliver(some.iter().map(|(_, item)| *item).collect(), Bytes::new(), false).await;
            }
            changed.await;
        }
    }

    /// A leader pings, so silence means that it has gone without a reset.
    async fn watch(&self) -> Result<(), LinkError> {
        let (mut heard_at, mut silences) = (self.link.active_at.get(), 0);
        while silences <= SILENCES_MAX {
            runtime::sleep(PING_INTERVAL).await;
            let is_silent = std::mem::replace(&mut heard_at, self.link.active_at.get()) == heard_at;
            silences = if is_silent && !self.is_busy.get() { silences + 1 } else { 0 };
        }
        Err(LinkError::Silent)
    }
}

/// Whether a leader asks its first question before this broker has the metadata that made it a follower.
fn is_ahead(view: &View, item: &Item) -> bool {
    let key = item.tag.key;
    let is_unknown = || match view.image.partition(key) {
        Some(state) => {
            state.leader_epoch < item.tag.epoch || (state.leader_epoch == item.tag.epoch && view.owner(key).is_none())
        }
        None => !view.image.was_deleted(&key.topic),
    };
    item.payload_bytes == 0 && is_unknown()
}
