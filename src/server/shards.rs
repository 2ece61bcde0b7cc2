//! The shards' threads, as the control thread starts, feeds and stops them.

use super::{ServeError, front::Front};
use crate::{
    cluster::Shards,
    config::Settings,
    controller::LogEnd,
    coordinator::Coordinator,
    host,
    mailbox::{self, Address, Mailbox, Port},
    metadata::{Delta, Image},
    runtime::{self, ThreadOptions, sync::Notify},
    shard::{Publisher, Shard, StorePlan},
    store::{Directory, StoreError},
    types::PartitionKey,
};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

const LAST_SYNC_TIME_MAX: Duration = Duration::from_secs(1);

pub(super) struct ShardThreads {
    pub mailbox: Rc<Mailbox>,
    publisher: Publisher,
    failure: Rc<Failure>,
    has_fronts: Cell<bool>,
}

/// Where shards report that a store has failed.
#[derive(Default)]
struct Failure {
    first: RefCell<Option<StoreError>>,
    reported: Notify,
}

impl ShardThreads {
    pub async fn open(settings: &Arc<Settings>, directory: &Directory) -> Result<Self, ServeError> {
        let (mailbox, failure) = (start_threads(settings.shards)?, Rc::<Failure>::default());
        mailbox.provide(failure.clone());
        let store_count = directory.stores().max(settings.shards);
        let stored = open_stores(&mailbox, settings, directory, store_count).await?;
        directory.complete(store_count).await?;
        let publisher = Publisher::new(mailbox.clone(), settings.clone(), stored);
        Ok(Self { mailbox, publisher, failure, has_fronts: false.into() })
    }

    /// The shards must have their first image.
    pub async fn start_fronts(&self) {
        if let unclaimed @ [first, ..] = &self.publisher.unclaimed()[..] {
            let count = unclaimed.len();
            tracing::warn!("{count} stored partitions, such as {first}, are not in the metadata; they are kept");
        }
        let start = async |shard: Rc<Shard>| {
            shard.mailbox().provide(Coordinator::start(&shard, shard.memory.groups_bytes()));
            Front::start(&shard);
        };
        self.has_fronts.set(true);
        self.on_each(start).await;
    }

    pub async fn failed(&self) -> StoreError {
        self.failure.reported.until(|| self.failure.first.borrow().is_some()).await;
        self.failure.first.take().expect("it was reported")
    }

    /// Closes every connection. Returns whether all that was appended is synced.
    pub async fn stop(&self) -> bool {
        if self.has_fronts.get() && self.on_each(Front::stop).await.contains(&false) {
            return false;
        }
        // A shard that had settled may since have been sent writes by a front that had not.
        let settle = async |shard: Rc<Shard>| runtime::timeout(LAST_SYNC_TIME_MAX, shard.settle()).await.is_some();
        !self.on_each(settle).await.contains(&false)
    }

    async fn on_each<S: 'static, F, R>(&self, work: impl FnOnce(Rc<S>) -> F + Copy + Send + 'static) -> Vec<R>
    where
        F: Future<Output = R> + 'static,
        R: Send + 'static,
    {
        join_all(self.mailbox.shards().map(|shard| self.mailbox.call(shard, work))).await
    }
}

impl Shards for ShardThreads {
    fn publish(&self, image: Arc<Image>, delta: Delta) -> LocalBoxFuture<'_, ()> {
        self.publisher.publish(image, delta).boxed_local()
    }

    fn log_ends(&self, keys: Vec<PartitionKey>) -> LocalBoxFuture<'_, Vec<LogEnd>> {
        self.publisher.log_ends(keys).boxed_local()
    }

    fn ping(&self) -> LocalBoxFuture<'_, ()> {
        self.on_each(async |shard: Rc<Shard>| shard.await_disks().await).map(drop).boxed_local()
    }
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
async fn open_stores(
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
                mailbox.send(Address::CONTROL, |failure: Rc<Failure>| {
                    failure.first.borrow_mut().get_or_insert(error);
                    failure.reported.notify_all();
                });
            };
            runtime::spawn(run).detach();
            Ok(stored)
        })
    };
    join_all(mailbox.shards().map(open)).await.into_iter().collect()
}
