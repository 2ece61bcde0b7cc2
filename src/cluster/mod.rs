//! Drives the controller: commits its records through Raft and publishes the images. Lives on the control thread.
//!
//! - A request is answered only after its records are synced and every shard has the image that holds them.
//! - A request that has been queued runs to its end, whether or not its caller still waits.
//! - After a failed write or sync nothing more is committed, and [`Cluster::failed`] resolves.

mod adapter;
#[cfg(test)]
mod crash_tests;
mod directory;
mod error;
mod format;
mod log;
mod machine;
mod raft;
mod recovery;
#[cfg(test)]
mod tests;
mod writer;

pub use error::{ClusterError, Unavailable};

use crate::config::Settings;
use crate::controller::{Ask, Controller, Registration};
use crate::metadata::{Delta, Image};
use crate::runtime::{self, Task, sync::oneshot};
use crate::types::{BrokerId, ClusterId, DirectoryId, ProducerId};
use directory::Directory;
use futures_util::future::LocalBoxFuture;
use openraft::BasicNode;
use openraft::async_runtime::{MpscSender, WatchReceiver};
use raft::Raft;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use writer::{Request, Writer};

/// Further callers wait for room.
const QUEUED_REQUESTS_MAX: usize = 1024;

/// Hands an image to the shards, and resolves once they have it.
pub type Publish = Box<dyn Fn(Arc<Image>, Delta) -> LocalBoxFuture<'static, ()>>;

pub struct Cluster {
    raft: Raft,
    directory: Rc<Directory>,
    requests: adapter::Sender<Request>,
    writer: RefCell<Option<Task<()>>>,
    /// What is left of the block that this run reserved last.
    producer_ids: RefCell<Range<i64>>,
}

impl Cluster {
    /// Recovers the log in `dir`, which must exist and be locked, registers this broker and publishes the first image.
    /// Unless `fresh`, an empty log is an error.
    pub async fn open(
        settings: Arc<Settings>,
        cluster_id: ClusterId,
        dir: PathBuf,
        fresh: bool,
        publish: Publish,
    ) -> Result<Rc<Self>, ClusterError> {
        let node = settings.node_id;
        let owner = format::Owner { cluster: cluster_id, node };
        let (directory, log, machine) = recovery::recover(dir, owner, fresh).await?;
        let config = Arc::new(raft::config().validate().map_err(ClusterError::raft)?);
        let raft = Box::pin(Raft::new(node, config, raft::NoPeers, log, machine.clone())).await;
        let raft = raft.map_err(ClusterError::raft)?;
        lead(&raft, node).await?;

        let writer = Writer { raft: raft.clone(), machine, publish };
        let registration = Registration::new(&settings, DirectoryId(0), runtime::random_u128(), false);
        writer.begin(|controller| _ = controller.register_broker(registration)).await?;
        let (requests, queued) = adapter::queue(QUEUED_REQUESTS_MAX);
        let failing = raft.clone();
        let writer = runtime::spawn(async move {
            if let Err(error) = writer.run(queued).await {
                tracing::error!("{error}");
                _ = failing.shutdown().await;
            }
        });
        Ok(Rc::new(Self { raft, directory, requests, writer: Some(writer).into(), producer_ids: RefCell::default() }))
    }

    /// Runs `decide` on the latest state, and gives its answer once its records are committed and published.
    pub async fn decide<T: 'static>(
        &self,
        decide: impl FnOnce(&mut Controller) -> T + 'static,
    ) -> Result<T, Unavailable> {
        let (reply, answered) = oneshot();
        let request: Request = Box::new(|controller| {
            let answer = decide(controller);
            Box::new(|| reply.send(answer))
        });
        self.requests.send(request).await.map_err(|_| Unavailable)?;
        answered.await.ok_or(Unavailable)
    }

    pub async fn ask<A: Ask>(&self, ask: A) -> Result<A::Answer, Unavailable> {
        let command = ask.into();
        A::answer(self.decide(|controller| controller.decide(command, runtime::random_u128)).await?).ok_or(Unavailable)
    }

    /// An id that was never given before. Its block is committed first, and a restart abandons the rest of it.
    pub async fn next_producer_id(&self) -> Result<ProducerId, Unavailable> {
        loop {
            if let Some(id) = self.producer_ids.borrow_mut().next() {
                return Ok(ProducerId(id));
            }
            let block = self.decide(Controller::reserve_producer_ids).await?;
            self.producer_ids.replace(block);
        }
    }

    /// Resolves when the log can commit nothing more, also after `stop`.
    pub async fn failed(&self) -> ClusterError {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_watched().running_state {
                return ClusterError::raft(fatal);
            }
            if metrics.changed().await.is_err() {
                return ClusterError::Stopped;
            }
        }
    }

    /// Turns away the requests that wait. Once it returns, the directory is no longer written.
    pub async fn stop(&self) {
        self.writer.take();
        _ = self.raft.shutdown().await;
        self.directory.close().await;
    }
}

/// Elects this node at once, founding the quorum if it is new, and waits until the whole log is applied.
async fn lead(raft: &Raft, node: BrokerId) -> Result<(), ClusterError> {
    if !raft.is_initialized().await.map_err(ClusterError::raft)? {
        raft.initialize(BTreeMap::from([(node, BasicNode::default())])).await.map_err(ClusterError::raft)?;
    } else {
        raft.trigger().elect(false).await.map_err(ClusterError::raft)?;
    }
    let mut metrics = raft.metrics();
    loop {
        {
            let now = metrics.borrow_watched();
            now.running_state.as_ref().map_err(ClusterError::raft)?;
            if now.state.is_leader() && now.last_applied.is_some_and(|id| id.leader_id.term == now.current_term) {
                return Ok(());
            }
        }
        metrics.changed().await.map_err(|_| ClusterError::Stopped)?;
    }
}
