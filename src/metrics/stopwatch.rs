//! Times the requests of one connection, which are answered in the order in which they began.

use super::{Latencies, record};
use crate::runtime::{self, Instant};
use kafka_protocol::messages::ApiKey;
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
};

/// From a request's arrival until its work has begun, from then until its reply is ready, and until that is sent.
pub const STAGES: [&str; 3] = ["intake", "answer", "send"];

/// The answered requests of one API.
#[derive(Clone)]
pub struct Requests {
    pub api: ApiKey,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub total: Latencies,
    /// In the order of [`STAGES`].
    pub stages: [Latencies; STAGES.len()],
}

impl Requests {
    pub fn new(api: ApiKey) -> Self {
        let (total, stages) = Default::default();
        Self { api, received_bytes: 0, sent_bytes: 0, total, stages }
    }

    pub fn add(&mut self, other: &Self) {
        self.received_bytes += other.received_bytes;
        self.sent_bytes += other.sent_bytes;
        self.total.add(&other.total);
        self.stages.iter_mut().zip(&other.stages).for_each(|(stage, other)| stage.add(other));
    }
}

#[derive(Default)]
pub struct Stopwatch {
    unsent: RefCell<VecDeque<Request>>,
    sending: Cell<Replies>,
}

struct Request {
    api: ApiKey,
    bytes: usize,
    arrived_at: Instant,
    begun_at: Instant,
}

#[derive(Clone, Copy, Default)]
struct Replies {
    count: usize,
    bytes: usize,
    ready_at: Instant,
}

impl Stopwatch {
    #[inline]
    pub fn begun(&self, api: ApiKey, bytes: usize, arrived_at: Instant) {
        record(|_| self.unsent.borrow_mut().push_back(Request { api, bytes, arrived_at, begun_at: runtime::now() }));
    }

    /// The replies to the oldest `count` requests, which are of one API, are about to be sent together.
    #[inline]
    pub fn answered(&self, count: usize, bytes: usize, clock: impl FnOnce() -> Instant) {
        record(|_| self.sending.set(Replies { count, bytes, ready_at: clock() }));
    }

    /// The socket has taken those replies.
    #[inline]
    pub fn sent(&self) {
        record(|tally| {
            let (now, Replies { count, bytes, ready_at }) = (runtime::now(), self.sending.take());
            let mut unsent = self.unsent.borrow_mut();
            let api = unsent.front().expect("a reply has a request").api;
            if tally.requests.len() <= api as usize {
                tally.requests.resize(api as usize + 1, None);
            }
            let requests = tally.requests[api as usize].get_or_insert_with(|| Box::new(Requests::new(api)));
            requests.sent_bytes += bytes as u64;
            for Request { bytes, arrived_at, begun_at, .. } in unsent.drain(..count) {
                requests.received_bytes += bytes as u64;
                requests.total.record(now - arrived_at);
                let times = [begun_at - arrived_at, ready_at - begun_at, now - ready_at];
                requests.stages.iter_mut().zip(times).for_each(|(stage, time)| stage.record(time));
            }
        });
    }
}
