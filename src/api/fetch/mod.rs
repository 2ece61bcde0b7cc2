//! Fetch, 4 to 18, with long polling and sessions (KIP-227), leader hints (KIP-951) and reads from followers (KIP-392).
//!
//! Departures: a session belongs to its connection, and ends with it; a response holds only whole batches, and at most
//! 8 MiB beyond its first; a fetch that claims to be a replica's is refused.

mod cursors;
mod detour;
mod reply;

use super::leaders::Hints;
use crate::{
    protocol::{ProtocolError, RequestHeader, fetch::Request},
    runtime::{self, Instant, net::Gather},
    shard::Shard,
};
use cursors::Cursors;
use kafka_protocol::ResponseError;
use reply::Reply;
use std::{rc::Rc, time::Duration};

const REPLY_BYTES_MAX: usize = 8 << 20;
/// A reply may have this much however little memory is left.
const REPLY_BYTES_MIN: usize = 64 << 10;
const OPEN_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;

/// What a connection remembers between fetches. A client without a session gains from it too, since it tends to ask
/// for the same partitions again.
pub struct Fetcher {
    shard: Rc<Shard>,
    listener: Rc<str>,
    cursors: Cursors,
    /// The session's id, and the epoch of its next request.
    session: Option<(i32, i32)>,
    reply: Reply,
    is_cold: bool,
}

/// A request whose partitions have been noted, and whose frame is no longer needed.
pub struct Fetch {
    correlation_id: i32,
    version: i16,
    error: Option<ResponseError>,
    /// Whether the response lists all partitions, not just those with news.
    is_full: bool,
    read_committed: bool,
    /// The client's rack, if a replica there should serve it.
    rack: Option<Box<str>>,
    min_bytes: usize,
    max_bytes: usize,
    deadline: Instant,
}

impl Fetch {
    /// Asks for no more than `bytes`, which must not be 0.
    pub fn limit(&mut self, bytes: usize) {
        (self.min_bytes, self.max_bytes) = (self.min_bytes.min(bytes), self.max_bytes.min(bytes));
    }
}

impl Fetcher {
    pub fn new(shard: &Rc<Shard>, listener: &Rc<str>) -> Self {
        Self {
            shard: shard.clone(),
            listener: listener.clone(),
            cursors: Cursors::new(shard),
            session: None,
            reply: Reply::default(),
            is_cold: false,
        }
    }

    pub fn begin(&mut self, header: &RequestHeader<'_>, body: &[u8]) -> Result<Fetch, ProtocolError> {
        let request = Request::parse(body, header.version)?;
        let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0);
        let max_bytes = size(request.max_bytes).min(self.shard.settings().fetch_bytes_max);
        let mut fetch = Fetch {
            correlation_id: header.correlation_id,
            version: header.version,
            error: None,
            is_full: matches!(request.session_epoch, OPEN_SESSION | NO_SESSION),
            read_committed: request.read_committed,
            rack: (self.shard.settings().rack_aware_fetch && !request.rack_id.is_empty())
                .then(|| request.rack_id.into()),
            min_bytes: size(request.min_bytes).min(max_bytes.max(1)),
            max_bytes,
            deadline: runtime::now() + Duration::from_millis(size(request.max_wait_ms) as u64),
        };
        if request.replica_id.is_some() {
            return Err(ProtocolError::Undecodable("brokers of another kind cannot replicate from this one".into()));
        }
        if fetch.is_full {
            self.cursors.replace(&request, header.version);
            let opens = request.session_epoch == OPEN_SESSION && !self.cursors.is_empty();
            self.session = opens.then(|| ((runtime::random() % i32::MAX as u64) as i32 + 1, 1));
        } else {
            fetch.error = self.advance_session(&request, header.version).err();
        }
        if !self.cursors.fits_in_memory() {
            // It is answered at once and then forgotten, so that it holds its memory only briefly.
            fetch.error = fetch.error.or((!fetch.is_full).then_some(ResponseError::FetchSessionIdNotFound));
            (fetch.min_bytes, self.session) = (0, None);
        }
        Ok(fetch)
    }

    fn advance_session(&mut self, request: &Request<'_>, version: i16) -> Result<(), ResponseError> {
        let session = self.session.as_mut().filter(|(id, _)| *id == request.session_id);
        let (_, epoch) = session.ok_or(ResponseError::FetchSessionIdNotFound)?;
        if *epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if !self.cursors.names_topics_as(version) {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        *epoch = epoch.checked_add(1).unwrap_or(1);
        self.cursors.update(request);
        if self.cursors.is_empty() {
            self.session = None;
        }
        Ok(())
    }

    /// Waits for records or for the deadline, then writes the response into the buffer that `buffer` gives.
    pub async fn answer(&mut self, fetch: Fetch, buffer: impl FnOnce() -> Gather) -> Gather {
        self.give_way().await;
        if fetch.error.is_none() {
            self.gather(&fetch).await;
        }
        self.is_cold = self.cursors.feed.is_cold();
        self.give_way().await;
        let mut out = buffer();
        let (session_id, hints) = (self.session.map_or(0, |(id, _)| id), Hints::new(&self.shard, &self.listener));
        self.reply.write(&fetch, session_id, &mut self.cursors, hints, &mut out);
        self.reply.discard(&mut self.cursors);
        if !self.cursors.fits_in_memory() {
            self.cursors = Cursors::new(&self.shard);
        }
        out
    }

    /// Whether the last response came from a disk, so that it should be sent in slices beside live commits.
    pub fn is_cold(&self) -> bool {
        self.is_cold
    }

    async fn give_way(&self) {
        if self.is_cold {
            Box::pin(self.shard.give_way()).await;
        }
    }

    async fn gather(&mut self, fetch: &Fetch) {
        self.cursors.may_detour |= fetch.rack.is_some();
        if self.cursors.may_detour {
            Box::pin(self.cursors.find_detours(fetch.rack.as_deref(), &self.listener)).await;
        }
        // With a larger minimum the owners report only once enough has come, so some may have news that is untold.
        let tells_all = fetch.min_bytes <= 1;
        let output = &self.shard.memory.output;
        let mut is_last = fetch.min_bytes == 0 || self.cursors.is_empty() || runtime::now() >= fetch.deadline;
        loop {
            self.cursors.send(!tells_all);
            if self.cursors.feed.has_news() {
                output.has_room().await;
                let room = (output.available() / 8).clamp(REPLY_BYTES_MIN, REPLY_BYTES_MAX);
                // The first batch may be of any size that its topic allows.
                let _reserved = output.force(room.min(fetch.max_bytes).max(self.cursors.batch_bytes_max));
                self.cursors.feed.collect(room.min(fetch.max_bytes), tells_all).await;
            }
            let found = self.reply.admit(fetch, &mut self.cursors);
            if is_last || found.is_urgent || found.available_bytes >= fetch.min_bytes {
                return;
            }
            self.reply.discard(&mut self.cursors);
            if !tells_all {
                self.cursors.feed.arm(fetch.min_bytes - found.available_bytes);
            }
            is_last = runtime::timeout_at(fetch.deadline, self.cursors.feed.news()).await.is_none();
        }
    }
}
