//! Appends one partition's records, and tells when all that was appended so far is committed.
//!
//! Appends count as committed in their order, and none does after one has failed. None reaches the log under
//! another leader epoch than the one whose records the state was loaded from.

use super::CoordinatorError;
use crate::{
    batch::Builder,
    group::Record,
    runtime::{
        self,
        sync::{Notify, Signal},
    },
    shard::{Marks, PartitionError, Shard},
    types::{LeaderEpoch, Offset, PartitionKey},
};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, err},
};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

/// Keeps any ordinary commit in one batch, and so whole after a crash.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// Past this, requests are turned away until the disk has caught up.
const BACKLOG_BYTES_MAX: u64 = 4 << 20;
/// Keeps answers from piling up behind a stuck disk.
const COMMIT_WAIT: Duration = Duration::from_secs(15);

/// An append, and the count of bytes that it brings the journal to.
type InFlight = (LocalBoxFuture<'static, Result<Offset, PartitionError>>, u64);

pub(super) struct Journal {
    shard: Rc<Shard>,
    key: PartitionKey,
    epoch: LeaderEpoch,
    batch_bytes_max: usize,
    in_flight: RefCell<VecDeque<InFlight>>,
    queued: Signal,
    appended_bytes: Cell<u64>,
    committed_bytes: Cell<u64>,
    closed: Cell<Option<CoordinatorError>>,
    progressed: Notify,
}

impl Journal {
    pub fn new(shard: Rc<Shard>, key: PartitionKey, epoch: LeaderEpoch, record_bytes_max: usize) -> Self {
        let (in_flight, queued, appended_bytes, committed_bytes, closed, progressed) = Default::default();
        let batch_bytes_max = BATCH_BYTES_MAX.min(record_bytes_max);
        Self {
            shard,
            key,
            epoch,
            batch_bytes_max,
            in_flight,
            queued,
            appended_bytes,
            committed_bytes,
            closed,
            progressed,
        }
    }

    /// The records take their place in the log now.
    pub fn append(&self, records: &[Record]) {
        if records.is_empty() {
            return;
        }
        let timestamp = runtime::wall_clock_ms();
        let mut builder = Builder::default();
        for record in records {
            if !builder.is_empty() && builder.len() + record.bytes() > self.batch_bytes_max {
                self.append_batch(&mut builder);
            }
            builder.push(timestamp, Some(&record.key()), record.value().as_deref());
        }
        self.append_batch(&mut builder);
    }

    fn append_batch(&self, builder: &mut Builder) {
        let batch = builder.finish();
        self.appended_bytes.update(|bytes| bytes + batch.len() as u64);
        // The partition gets its new epoch a moment before the coordinator sees the image that ends the old one.
        let append = match self.marks() {
            Ok(_) => self.shard.append(self.key, &batch).boxed_local(),
            Err(error) => err(error).boxed_local(),
        };
        self.in_flight.borrow_mut().push_back((append, self.appended_bytes.get()));
        self.queued.raise();
    }

    /// Fails once the epoch is over.
    pub fn marks(&self) -> Result<Marks, PartitionError> {
        self.shard.marks(self.key, Some(self.epoch))
    }

    /// A refused append costs a new load, so what is likely to write asks this before it changes anything.
    pub fn check_replicas(&self) -> Result<(), CoordinatorError> {
        match self.shard.view().image.partition(self.key) {
            Some(it) if it.in_sync.len() < usize::from(it.min_in_sync) => Err(CoordinatorError::TooFewReplicas),
            _ => Ok(()),
        }
    }

    pub fn is_backlogged(&self) -> bool {
        self.appended_bytes.get() - self.committed_bytes.get() > BACKLOG_BYTES_MAX
    }

    /// Waits for everything that is appended by now.
    pub async fn committed(&self) -> Result<(), CoordinatorError> {
        let goal = self.appended_bytes.get();
        let reached = || self.committed_bytes.get() >= goal;
        runtime::timeout(COMMIT_WAIT, self.progressed.until(|| reached() || self.closed.get().is_some())).await;
        if reached() { Ok(()) } else { Err(self.closed.get().unwrap_or(CoordinatorError::NotCommitted)) }
    }

    /// Follows the appends until one fails.
    pub async fn watch(&self) -> PartitionError {
        loop {
            let Some((append, end)) = self.next_in_flight() else {
                self.queued.raised().await;
                continue;
            };
            if let Err(error) = append.await {
                return error;
            }
            self.committed_bytes.set(end);
            self.progressed.notify_all();
        }
    }

    pub fn close(&self, reason: CoordinatorError) {
        self.closed.set(Some(reason));
        self.progressed.notify_all();
    }

    /// Waits until the remaining appends have ended, one way or the other.
    pub async fn drain(&self) {
        while let Some((append, _)) = self.next_in_flight() {
            _ = append.await;
        }
    }

    fn next_in_flight(&self) -> Option<InFlight> {
        self.in_flight.borrow_mut().pop_front()
    }
}
