//! The broker as a whole: starts the shards and the controller, serves, and stops. Runs on the control thread.

mod accept;
mod connection;
mod front;

use crate::{
    cluster::{Cluster, ClusterError},
    config::Settings,
    coordinator::Coordinator,
    host,
    mailbox::{self, Address, Mailbox, Port},
    runtime::{
        self, StopSignals, ThreadOptions,
        net::Listener,
        sync::{Receiver, Sender, oneshot},
    },
    shard::{Publisher, Shard, StorePlan},
    store::{Directory, DirectoryError, StoreError},
    types::PartitionKey,
};
use front::Front;
use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};
use std::{cell::Cell, io, io::Write, rc::Rc, sync::Arc};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {host}:{port}: {source}; {}set listeners to another address",
        if source.kind() == io::ErrorKind::AddrInUse { "stop what uses it, or " } else { "" })]
    Listen { host: String, port: u16, source: io::Error },
    #[error(transparent)]
    Runtime(#[from] io::Error),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}. Stopping, with nothing acknowledged that is not on the disk")]
    StoreFailed(StoreError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// Runs a broker on this thread and new ones, until SIGTERM or SIGINT, and says how to connect.
pub fn serve(settings: Settings) -> Result<(), ServeError> {
    let signals = StopSignals::catch()?;
    runtime::block_on(run_and_announce(settings, signals.received(), announce))?
}

/// Runs a broker until `stop`, or until it cannot go on.
pub async fn run(settings: Settings, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
    run_and_announce(settings, stop, |_, _| {}).await
}

fn announce(settings: &Settings, listeners: &[Listener]) {
    let first = &settings.listeners[0];
    let host = &first.advertised_host;
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let mut text: String = listeners.iter().map(|listener| format!("Listening on {}\n", listener.address())).collect();
    text += &format!("Data is in {}, on {} shard(s)\n", settings.log_dir.display(), settings.shards);
    text += &format!("Connect any Kafka client with bootstrap.servers={host}:{}\n", first.advertised_port);
    // A closed standard output is no reason to stop serving.
    let _ = io::stdout().write_all(text.as_bytes());
}

async fn run_and_announce(
    mut settings: Settings,
    stop: impl Future<Output = ()>,
    announce: fn(&Settings, &[Listener]),
) -> Result<(), ServeError> {
    let directory = Directory::open(&settings.log_dir, settings.node_id).await?;
    let cluster_id = directory.cluster_id().unwrap_or_else(|| ClusterId::from_random(runtime::random_u128()));
    directory.adopt(cluster_id).await?;
    let metadata_directory = match settings.metadata_dir == settings.log_dir {
        true => None,
        false => Some(Directory::open(&settings.metadata_dir, settings.node_id).await?),
    };
    let listeners = accept::bind(&mut settings).await?;
    let settings = Arc::new(settings);

    let mailbox = start_threads(settings.shards)?;
    let failure = Failure::watch(&mailbox);
    let store_count = directory.stores().max(settings.shards);
    let stored = open_shards(&mailbox, &settings, &directory, store_count).await?;

    let publisher = Rc::new(Publisher::new(mailbox.clone(), settings.clone(), stored));
    let publish = {
        let publisher = publisher.clone();
        move |image, delta| {
            let publisher = publisher.clone();
            async move { publisher.publish(image, delta).await }.boxed_local()
        }
    };
    let metadata_path = metadata_directory.as_ref().unwrap_or(&directory).metadata_path().await?;
    let is_fresh = directory.stores() == 0;
    let cluster = Cluster::open(settings.clone(), cluster_id, metadata_path, is_fresh, Box::new(publish)).await?;
    mailbox.provide(cluster.clone());
    directory.complete(store_count).await?;
    if let unclaimed @ [first, ..] = &publisher.unclaimed()[..] {
        tracing::warn!(
            "{} stored partitions, such as {first}, are not in the metadata; they are kept",
            unclaimed.len()
        );
    }

    let start = async |shard: Rc<Shard>| {
        shard.mailbox().provide(Coordinator::start(&shard, shard.memory.groups_bytes()));
        Front::start(&shard);
    };
    join_all(mailbox.shards().map(|shard| mailbox.call(shard, start))).await;
    announce(&settings, &listeners);
    let accepting = accept::start(&mailbox, &settings, listeners);
    let orderly = async {
        stop.await;
        drop(accepting);
        join_all(mailbox.shards().map(|shard| mailbox.call(shard, Front::stop))).await;
        Ok(())
    };
    let store_failed = async { Err(ServeError::StoreFailed(failure.await.expect("the mailbox keeps its sender"))) };
    let cluster_failed = async { Err(cluster.failed().await.into()) };
    select_all([store_failed.boxed_local(), cluster_failed.boxed_local(), orderly.boxed_local()]).await.0?;
    cluster.stop().await;
    tracing::info!("Stopped");
    Ok(())
}

/// Starts a pinned thread for each shard. Each waits for messages.
fn start_threads(shards: usize) -> io::Result<Rc<Mailbox>> {
    let mut ports = mailbox::connect(shards).into_iter();
    let control = ports.next().expect("the control thread's port");
    let main = async |port: Port| {
        let mailbox = Mailbox::open(port);
        mailbox.provide(mailbox.clone());
        std::future::pending().await
    };
    for ((number, port), core) in ports.enumerate().zip(host::cores().into_iter().cycle()) {
        runtime::spawn_thread(ThreadOptions { name: format!("shard-{number}"), core: Some(core) }, move || main(port))?;
    }
    Ok(Mailbox::open(control))
}

/// Deals the stores to the shards, and returns the partitions that each found in them.
async fn open_shards(
    mailbox: &Mailbox,
    settings: &Arc<Settings>,
    directory: &Directory,
    store_count: usize,
) -> Result<Vec<Vec<PartitionKey>>, StoreError> {
    let open = |address: Address| {
        let numbers = (address.number()..store_count).step_by(settings.shards);
        let stores = numbers.map(|number| (directory.store_path(number), number >= directory.stores())).collect();
        let (settings, plan) = (settings.clone(), StorePlan { stores, store_count });
        mailbox.call(address, async move |mailbox: Rc<Mailbox>| {
            let (shard, stored) = Shard::open(mailbox.clone(), settings, plan).await?;
            mailbox.provide(shard.clone());
            let run = async move {
                let error = shard.run().await;
                mailbox.send(Address::CONTROL, |failure: Rc<Failure>| failure.report(error));
            };
            runtime::spawn(run).detach();
            Ok(stored)
        })
    };
    join_all(mailbox.shards().map(open)).await.into_iter().collect()
}

/// Where shards report that a store has failed.
struct Failure(Cell<Option<Sender<StoreError>>>);

impl Failure {
    fn watch(mailbox: &Mailbox) -> Receiver<StoreError> {
        let (sender, first) = oneshot();
        mailbox.provide(Rc::new(Self(Cell::new(Some(sender)))));
        first
    }

    fn report(&self, error: StoreError) {
        if let Some(sender) = self.0.take() {
            sender.send(error);
        }
    }
}
