//! One client connection. Consecutive Produce requests overlap; any other request waits for them and runs alone.
//! Replies keep the order of the requests. A client that is over a quota is answered at once, and then not read.

use super::front::Front;
use crate::{
    api::{self, Context, Throttle, fetch::Fetcher, produce},
    metadata::QuotaKey,
    metrics::Stopwatch,
    net::{Input, InputError, Link},
    peer::{repair, replication::Hello},
    protocol::{self, ProtocolError, RequestHeader},
    quota,
    runtime::{self, Instant, net::Gather, sync::Signal},
    shard::{LinkError, Shard},
};
use bytes::Bytes;
use futures_util::future::{Either, select};
use kafka_protocol::{messages::ApiKey, protocol::StrBytes};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::pin,
    rc::Rc,
    task::Poll,
    time::Duration,
};

/// Topics and partitions of the Produce requests that a connection may have unanswered. One request may have more.
const PIPELINE_SIZE_MAX: usize = 2048;
const SPARE_OUTLINES_MAX: usize = 8;
/// A connection that has waited this long gives back its buffer, and watches for its client leaving.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a request that has been read may wait for a quota. Its client has been told of no delay, and must not time out.
const QUOTA_WAIT_MAX: Duration = Duration::from_secs(10);
/// A connection that came too fast is closed only after this, which slows a client that would try again at once.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Closed {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error(transparent)]
    Unacknowledged(#[from] produce::Unacknowledged),
    #[error(transparent)]
    Replication(#[from] LinkError),
    #[error("{0}")]
    Evicted(&'static str),
}

impl Closed {
    /// Clients vanish all the time.
    pub fn is_worth_telling(&self) -> bool {
        !matches!(
            self,
            Self::Io(_)
                | Self::Input(InputError::Io(_))
                | Self::Replication(LinkError::Io(_) | LinkError::Input(InputError::Io(_)))
        )
    }
}

/// What a connection counts as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Client,
    /// Let in past the limits, in case it is a broker.
    OnProbation,
    Broker,
}

pub(super) struct Connection {
    pub link: Link,
    peer: SocketAddr,
    listener: Rc<str>,
    /// Whose quotas its requests count against.
    user: Rc<str>,
    throttle: Rc<Throttle>,
    stopwatch: Stopwatch,
    pub standing: Cell<Standing>,
    pub opened_at: Instant,
    /// Produce requests that are not answered yet, and the sum of their sizes.
    pipeline: RefCell<VecDeque<produce::Pending>>,
    pipeline_size: Cell<usize>,
    spare_outlines: RefCell<Vec<produce::Outline>>,
    /// The first of the pipeline may be ready.
    committed: Rc<Signal>,
    /// Some of the pipeline has been answered.
    answered: Signal,
    is_answering: Cell<bool>,
    eviction: Cell<Option<&'static str>>,
    interrupted: Signal,
}

impl Connection {
    pub fn new(shard: &Rc<Shard>, link: Link, peer: SocketAddr, listener: Rc<str>, standing: Standing) -> Self {
        let (pipeline, pipeline_size, spare_outlines, committed, answered) = Default::default();
        let (is_answering, eviction, interrupted) = Default::default();
        Self {
            link,
            peer,
            listener,
            user: quota::ANONYMOUS.into(),
            throttle: Rc::new(Throttle::new(shard)),
            stopwatch: Stopwatch::default(),
            standing: standing.into(),
            opened_at: runtime::now(),
            pipeline,
            pipeline_size,
            spare_outlines,
            committed,
            answered,
            is_answering,
            eviction,
            interrupted,
        }
    }

    pub fn close(&self, reason: &'static str) {
        self.eviction.set(Some(reason));
        self.interrupted.raise();
    }

    /// Takes no more requests, and closes once the writes under way are answered.
    pub fn drain(&self) {
        self.interrupted.raise();
    }

    /// Whether the client is waiting for us.
    pub fn is_working(&self) -> bool {
        self.link.sending.get().is_none() && (self.is_answering.get() || self.pipeline_size.get() > 0)
    }

    /// Answers the writes that have waited past their timeouts.
    pub fn expire_writes(&self, now: Instant) {
        let mut pipeline = self.pipeline.borrow_mut();
        pipeline.iter_mut().for_each(|pending| pending.expire(now));
        if pipeline.front().is_some_and(produce::Pending::is_ready) {
            self.committed.raise();
        }
    }

    pub async fn serve(&self, front: &Front) -> Result<(), Closed> {
        let mut reading = pin!(Some(self.read(front)));
        let mut answering = pin!(self.answer_writes(front));
        let mut ended = None;
        let mut turn = |context: &mut std::task::Context<'_>| {
            if self.interrupted.poll(context).is_ready() || front.is_stopping.get() {
                if let Some(reason) = self.eviction.get() {
                    return Poll::Ready(Err(Closed::Evicted(reason)));
                }
                reading.set(None);
                let _ = self.interrupted.poll(context);
            }
            if let Some(Poll::Ready(result)) = reading.as_mut().as_pin_mut().map(|reading| reading.poll(context)) {
                ended = Some(result);
                reading.set(None);
            }
            if let Poll::Ready(error) = answering.as_mut().poll(context) {
                return Poll::Ready(Err(error));
            }
            // The writes before a bad request, or before the end of the stream, are still answered.
            if reading.is_none() && self.pipeline_size.get() == 0 {
                Poll::Ready(ended.take().unwrap_or(Ok(())))
            } else {
                Poll::Pending
            }
        };
        poll_fn(|context| self.throttle.timed(|| turn(context))).await
    }

    async fn read(&self, front: &Front) -> Result<(), Closed> {
        let (shard, memory) = (&front.shard, &front.shard.memory);
        let mut input = Input::new(&memory.input, &memory.overdraft);
        let (mut fetcher, mut first_batches, mut is_first) = (None, produce::FirstBatches::default(), true);
        let any_max = shard.settings().request_bytes_max.min(memory.request_bytes_max());
        let limit = |start: &[u8]| {
            start
                .first_chunk()
                .map_or(any_max, |key| api::request_bytes_max(i16::from_be_bytes(*key), memory.total).min(any_max))
        };
        loop {
            self.shrink_pipeline(&mut input, PIPELINE_SIZE_MAX).await;
            if let Some(delay) = self.throttle.delay() {
                self.sit_out(&mut input, delay).await;
            }
            let Some(frame) = input.frame(&self.link, limit).await? else { return Ok(()) };
            let arrived_at = self.link.active_at.get();
            if std::mem::take(&mut is_first) {
                let is_peers = *self.listener == shard.settings().peer_listener;
                if let Some(hello) = Hello::parse(&frame).filter(|_| is_peers) {
                    drop((frame, input));
                    let hello = hello.map_err(LinkError::from)?;
                    front.release(self.standing.replace(Standing::Broker), self.peer);
                    return Ok(Box::pin(shard.follow_link(&self.link, hello)).await?);
                }
                if let Some(request) = repair::Request::parse(&frame).filter(|_| is_peers) {
                    drop((frame, input));
                    let request = request.map_err(LinkError::from)?;
                    front.release(self.standing.replace(Standing::Broker), self.peer);
                    return Ok(Box::pin(shard.serve_copies(&self.link, request)).await?);
                }
                if self.standing.get() == Standing::OnProbation {
                    return Ok(());
                }
                // Only now is it known to be a client's. Brokers' links are held to no rate.
                let admitted = shard.quotas().admit_connection(runtime::now(), self.peer.ip());
                match admitted {
                    Ok(turn) => self.keep_waiting(&input, runtime::sleep_until(turn)).await,
                    Err(reason) => {
                        drop((frame, input));
                        runtime::sleep(REFUSAL_DELAY).await;
                        return Err(Closed::Evicted(reason));
                    }
                }
            }
            let (header, body) = RequestHeader::parse(&frame)?;
            self.throttle.begin(&self.user, &header);
            if self.throttle.delay().is_some() {
                self.keep_waiting(&input, self.throttle.released()).await;
            }
            if header.api_key == ApiKey::Produce {
                memory.appends.has_room().await;
                let outline = self.spare_outlines.borrow_mut().pop().unwrap_or_default();
                let pending =
                    produce::begin(shard, &header, (&frame, body), (outline, &mut first_batches), &self.committed)
                        .await?;
                self.throttle.charge(QuotaKey::ProducedBytes, frame.len() as u64);
                self.throttle.charge_time();
                self.stopwatch.begun(header.api_key, frame.len(), arrived_at);
                self.pipeline_size.update(|size| size + pending.size() + 1);
                if pending.is_ready() {
                    self.committed.raise();
                }
                self.pipeline.borrow_mut().push_back(pending);
                drop(frame);
                input.end_overdraft();
                continue;
            }
            self.shrink_pipeline(&mut input, 0).await;
            self.is_answering.set(true);
            // A request waits for memory in its receive buffer, where it is counted and holds back further input.
            memory.output.has_room().await;
            self.stopwatch.begun(header.api_key, frame.len(), arrived_at);
            let is_fetch = header.api_key == ApiKey::Fetch;
            let reply = if is_fetch {
                let fetcher = fetcher.get_or_insert_with(|| Box::new(Fetcher::new(shard, &self.listener)));
                let (mut fetch, version) = (fetcher.begin(&header, body)?, header.version);
                if let Some(bytes) = self.throttle.fetch_bytes_max() {
                    fetch.limit(bytes);
                }
                drop(frame);
                input.end_overdraft();
                let mut reply = self.attend(&mut input, fetcher.answer(fetch, || front.output.buffer())).await?;
                self.throttle.charge(QuotaKey::FetchedBytes, reply.len() as u64);
                self.throttle.charge_time();
                protocol::fetch::set_throttle_time(reply.own(), version, self.throttle.delay_ms());
                reply
            } else {
                let _decoded = memory.requests.acquire(api::request_cost(header.api_key, body.len())).await;
                let answer = self.answer(front, &header, body);
                drop(frame);
                input.end_overdraft();
                self.attend(&mut input, Box::pin(answer)).await??
            };
            self.is_answering.set(false);
            self.link.active_at.set(runtime::now());
            self.stopwatch.answered(1, reply.len(), || self.link.active_at.get());
            let is_cold = is_fetch && fetcher.as_ref().is_some_and(|fetcher| fetcher.is_cold());
            front.output.send_sliced(&self.link, reply, async || is_cold && Box::pin(shard.give_way()).await).await?;
            self.stopwatch.sent();
        }
    }

    /// Answers a request other than Produce and Fetch, from a copy, since it may wait long.
    fn answer(
        &self,
        front: &Front,
        header: &RequestHeader<'_>,
        body: &[u8],
    ) -> impl Future<Output = Result<Gather, Closed>> + use<> {
        let context = Context {
            version: header.version,
            client_id: StrBytes::from_string(
                String::from_utf8_lossy(header.client_id.unwrap_or_default()).into_owned(),
            ),
            peer: self.peer,
            listener: self.listener.clone(),
            shard: front.shard.clone(),
            throttle: self.throttle.clone(),
        };
        let (key, correlation_id, body) = (header.api_key, header.correlation_id, Bytes::copy_from_slice(body));
        async move { Ok(api::answer(&context, key, correlation_id, body).await?.into()) }
    }

    /// Waits for an answer, unless the client leaves first.
    async fn attend<T>(&self, input: &mut Input, answer: impl Future<Output = T>) -> io::Result<T> {
        let left = async {
            runtime::sleep(PATIENCE).await;
            input.shrink();
            self.link.socket.closed().await
        };
        match select(pin!(answer), pin!(left)).await {
            Either::Left((answer, _)) => Ok(answer),
            Either::Right(_) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    /// Reads nothing until the throttle lets go. It ends early if the client leaves, but what it sent is still served.
    async fn sit_out(&self, input: &mut Input, delay: Duration) {
        if delay > PATIENCE || !input.is_cheap_to_keep() {
            input.shrink();
        }
        self.excused(self.attend(input, self.throttle.released())).await.ok();
    }

    /// Makes a request that has been read wait, unless others need its memory.
    async fn keep_waiting(&self, input: &Input, wait: impl Future<Output = ()>) {
        if input.is_cheap_to_keep() {
            self.excused(runtime::timeout(QUOTA_WAIT_MAX, wait)).await;
        }
    }

    /// A wait of our making, for which the client counts as neither idle nor slow.
    async fn excused<T>(&self, wait: impl Future<Output = T>) -> T {
        self.is_answering.set(true);
        let outcome = wait.await;
        self.is_answering.set(false);
        self.link.active_at.set(runtime::now());
        outcome
    }

    async fn shrink_pipeline(&self, input: &mut Input, size_max: usize) {
        while self.pipeline_size.get() > size_max {
            if runtime::timeout(PATIENCE, self.answered.raised()).await.is_none() {
                input.shrink();
                self.answered.raised().await;
            }
        }
    }

    async fn answer_writes(&self, front: &Front) -> Closed {
        loop {
            self.committed.raised().await;
            let (mut replies, mut count, mut size) = (None, 0, 0);
            let mut failure = None;
            while let Some(pending) =
                self.pipeline.borrow_mut().pop_front_if(|first| failure.is_none() && first.is_ready())
            {
                count += 1;
                size += pending.size() + 1;
                match pending.finish(
                    &front.shard,
                    &self.listener,
                    self.throttle.delay_ms(),
                    replies.get_or_insert_with(|| front.output.buffer()).own(),
                ) {
                    Ok(outline) => {
                        let mut spares = self.spare_outlines.borrow_mut();
                        let has_room = spares.len() < SPARE_OUTLINES_MAX;
                        spares.extend(has_room.then_some(outline));
                    }
                    Err(error) => failure = Some(error),
                }
            }
            let Some(replies) = replies else { continue };
            self.stopwatch.answered(count, replies.len(), runtime::now);
            match (front.output.send(&self.link, replies).await, failure) {
                (Err(error), _) => return error.into(),
                (_, Some(error)) => return error.into(),
                _ => self.stopwatch.sent(),
            }
            self.pipeline_size.update(|pending| pending - size);
            self.answered.raise();
        }
    }
}
