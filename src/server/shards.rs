//! The shards' threads, as the control thread starts, feeds and stops them.

use super::{ServeError, front::Front};
use crate::{
    cluster::Shards,
    config::Settings,
    controller::LogEnd,
    coordinator::Coordinator,
    host,
    mailbox::{self, Address, Mailbox, Port},
    metadata::{Delta, Image, LogDir, Place},
    runtime::{self, ThreadOptions, sync::Notify},
    shard::{Found, Publisher, Recovery, Shard, StorePlan, StoreSite},
    store::{Directory, DirectoryError, StoreError},
    types::{DirectoryId, PartitionKey},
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
    publisher: Rc<Publisher>,
    failure: Rc<Failure>,
    has_fronts: Cell<bool>,
    directory: LogDir,
    stopped_cleanly: bool,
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
        let (sites, found) = open_stores(&mailbox, settings, directory, store_count).await?;
        directory.complete(store_count).await?;
        let publisher = Rc::new(Publisher::new(mailbox.clone(), settings.clone(), sites, found));
        let (path, stopped_cleanly) = (settings.log_dirs[0].display().to_string(), directory.stopped_cleanly());
        let directory =
            LogDir { id: directory.id(), path, mount_point: "/".into(), is_online: true, is_cordoned: false };
        Ok(Self { mailbox, publisher, failure, has_fronts: false.into(), directory, stopped_cleanly })
    }

    pub fn publisher(&self) -> &Rc<Publisher> {
        &self.publisher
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
        if self.has_fronts.get() && !self.on_each(Front::stop).await.concat().is_empty() {
            return false;
        }
        // A shard that had settled may since have been sent writes by a front that had not.
        let settle = async |shard: Rc<Shard>| shard.settle(LAST_SYNC_TIME_MAX).await.is_empty();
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
        self.on_each(async |shard: Rc<Shard>| shard.await_disk(shard.sites()[0].directory).await)
            .map(drop)
            .boxed_local()
    }

    fn open_directories(&self, _: Vec<LogDir>) -> LocalBoxFuture<'_, Result<(), DirectoryError>> {
        std::future::ready(Ok(())).boxed_local()
    }

    fn directories(&self) -> Vec<LogDir> {
        vec![self.directory.clone()]
    }

    fn directories_changed(&self) -> LocalBoxFuture<'_, ()> {
        std::future::pending().boxed_local()
    }

    fn clean_directories(&self) -> Vec<DirectoryId> {
        Vec::from_iter(self.stopped_cleanly.then_some(self.directory.id))
    }

    fn stored_copies(&self) -> Vec<(PartitionKey, Place)> {
        self.publisher.stored_copies()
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

/// Deals the stores to the shards, and returns the copies that they hold.
async fn open_stores(
    mailbox: &Mailbox,
    settings: &Arc<Settings>,
    directory: &Directory,
    store_count: usize,
) -> Result<(Vec<StoreSite>, Vec<Found>), StoreError> {
    let shards = settings.shards;
    let site = |at| StoreSite { shard: Address::shard(at % shards), store: at / shards, directory: directory.id() };
    let sites: Arc<[_]> = (0..store_count).map(site).collect();
    let open = |address: Address| {
        let numbers = (address.number()..store_count).step_by(shards);
        let plan = |number| StorePlan {
            path: directory.store_path(number),
            is_new: number >= directory.stores(),
            is_rotational: false,
            stores_on_disk: store_count,
            stores_on_shard: numbers.len(),
        };
        let (settings, sites, plans) = (settings.clone(), sites.clone(), Vec::from_iter(numbers.clone().map(plan)));
        mailbox.call(address, async move |mailbox: Rc<Mailbox>| {
            let recovery = Recovery::new(mailbox.clone(), settings);
            for plan in &plans {
                recovery.open_store(plan.clone()).await?;
            }
            let (shard, found) = recovery.finish(sites, plans.into_iter().map(|plan| plan.path).collect());
            mailbox.provide(shard.clone());
            let report = move |_, error| {
                mailbox.send(Address::CONTROL, |failure: Rc<Failure>| {
                    failure.first.borrow_mut().get_or_insert(error);
                    failure.reported.notify_all();
                });
            };
            runtime::spawn(shard.run(report)).detach();
            Ok(found)
        })
    };
    let found: Result<Vec<_>, StoreError> = join_all(mailbox.shards().map(open)).await.into_iter().collect();
    Ok((sites.to_vec(), found?.concat()))
}
