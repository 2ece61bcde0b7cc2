//! A node's broker role, from the recovery of its stores to the mark of a clean stop.

use super::{ServeError, accept, announce, shards::ShardThreads};
use crate::{
    cluster::{Cluster, ClusterError, Seat},
    config::Settings,
    controller::{ChangeInSync, SwitchPlaces},
    mailbox::{Mailbox, Port},
    runtime::{self, Task, net::Listener, sync::Receiver},
    shard::{Mover, Proposer, View},
    store::{Directories, Directory, unless_hung},
};
use futures_util::{
    FutureExt,
    future::{join_all, select},
};
use std::{cell::Cell, pin::pin, rc::Rc, sync::Arc, time::Duration};

/// Longer than a working shard waits for its clients and its disk.
const CLOSE_TIME_MAX: Duration = Duration::from_secs(20);

pub(super) struct Broker {
    settings: Arc<Settings>,
    directories: Rc<Directories>,
    shards: Rc<ShardThreads>,
    cluster: Rc<Cluster>,
    expulsion: Cell<Option<Receiver<ClusterError>>>,
    tasks: Cell<Vec<Task<()>>>,
}

impl Broker {
    /// Recovers the stores, and only then calls the controller: a broker is live from its registration on. If a path has
    /// no identity, they wait until the controller has said what it remembers.
    pub async fn open(
        settings: Arc<Settings>,
        directories: Rc<Directories>,
        seat: Option<Rc<Seat>>,
        ports: Vec<Port>,
    ) -> Result<Self, ServeError> {
        let shards = Rc::new(ShardThreads::start(settings.clone(), directories.clone(), ports)?);
        if directories.are_all_known() {
            directories.settle(&[]).await?;
        }
        if directories.is_settled() {
            shards.open_stores().await;
        }
        let (cluster, expulsion) = Cluster::start(settings.clone(), directories.clone(), seat, shards.clone());
        shards.mailbox.provide(cluster.clone());
        let proposing = cluster.clone();
        shards.mailbox.provide(Rc::new(Proposer::new(move |changes| {
            let cluster = proposing.clone();
            // A shard learns the outcome from its image, and proposes again if it must.
            async move { _ = cluster.ask(ChangeInSync(changes)).await }.boxed_local()
        })));
        Ok(Self { settings, directories, shards, cluster, expulsion: Some(expulsion).into(), tasks: Cell::default() })
    }

    /// Returns once it accepts clients.
    pub async fn start(&self, listeners: Vec<Listener>) {
        announce::while_waiting(self.cluster.joined(), || self.cluster.obstacles()).await;
        let cluster = self.cluster.clone();
        let (mover, moves) = Mover::start(self.shards.publisher().clone(), move |switches| {
            let cluster = cluster.clone();
            async move { cluster.ask(SwitchPlaces(switches)).await.is_ok() }.boxed_local()
        });
        self.shards.mailbox.provide(mover);
        self.shards.start_fronts().await;
        self.tasks
            .set(moves.into_iter().chain(accept::start(&self.shards.mailbox, &self.settings, listeners)).collect());
    }

    pub fn mailbox(&self) -> &Rc<Mailbox> {
        &self.shards.mailbox
    }

    /// It must have started.
    pub fn view(&self) -> View {
        self.shards.publisher().view()
    }

    /// Only one caller may wait.
    pub async fn failed(&self) -> ServeError {
        let expulsion = self.expulsion.take().expect("one caller");
        let expelled = async {
            match expulsion.await {
                Some(error) => error.into(),
                None => std::future::pending().await,
            }
        };
        select(pin!(self.directories.all_failed().map(ServeError::DirectoriesFailed)), pin!(expelled))
            .await
            .factor_first()
            .0
    }

    pub async fn leave(&self) {
        self.cluster.leave().await;
    }

    pub async fn close(&self) {
        self.tasks.take();
        self.cluster.stop();
        let synced = runtime::timeout(CLOSE_TIME_MAX, self.shards.stop()).await.unwrap_or_else(|| {
            tracing::warn!("A shard is stuck; stopping without it");
            Vec::new()
        });
        // A crash that no controller has been told of must not be forgotten.
        let owes_nothing = |directory: &&Directory| self.cluster.is_registered() || directory.stopped_cleanly();
        let mark = async |directory: &Directory| match unless_hung(directory.mark_stopped_cleanly()).await {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::warn!("The next start will take this stop for a crash: {error}"),
            None => tracing::warn!("The next start may take this stop for a crash: a disk does not answer"),
        };
        join_all(synced.into_iter().filter(owes_nothing).map(mark)).await;
    }
}
