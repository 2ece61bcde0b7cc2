//! The shards' threads, as the control thread starts, feeds and stops them.

use super::{front::Front, health::Health, stores};
use crate::{
    cluster::Shards,
    config::Settings,
    controller::LogEnd,
    coordinator::Coordinator,
    host,
    mailbox::{Mailbox, Port},
    metadata::{Delta, Image, LogDir, Place},
    metrics,
    runtime::{self, Task, ThreadOptions},
    shard::{Publisher, Recovery, Shard},
    store::{Directories, Directory, DirectoryError, Slot},
    types::{DirectoryId, PartitionKey},
};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join_all, pending},
};
use std::{
    cell::{Cell, OnceCell, RefCell},
    io,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

const LAST_SYNC_TIME_MAX: Duration = Duration::from_secs(1);
/// For the kernel's workers to close the stores' files, where the end of the process may not.
const CLOSING_TIME: Duration = Duration::from_millis(200);

pub(super) struct ShardThreads {
    pub mailbox: Rc<Mailbox>,
    settings: Arc<Settings>,
    directories: Rc<Directories>,
    /// Set once the stores are open.
    publisher: OnceCell<Rc<Publisher>>,
    watchers: RefCell<Vec<Task<()>>>,
    /// Which directories were online when the session last heard of a change.
    reported: RefCell<Vec<bool>>,
    has_fronts: Cell<bool>,
}

impl ShardThreads {
    /// `ports` are the control thread's and then the shards'.
    pub fn start(settings: Arc<Settings>, directories: Rc<Directories>, ports: Vec<Port>) -> io::Result<Self> {
        let mailbox = start_threads(&settings, ports)?;
        mailbox.provide(directories.clone());
        let (publisher, watchers, reported, has_fronts) = Default::default();
        Ok(Self { mailbox, settings, directories, publisher, watchers, reported, has_fronts })
    }

    /// Does nothing if they are open. The directories must be settled.
    pub async fn open_stores(&self) {
        if self.publisher.get().is_some() {
            return;
        }
        let (directories, mailbox) = (self.directories.clone(), self.mailbox.clone());
        let health = Rc::new(Health { directories, mailbox, has_shards: false.into() });
        let watch = |slot: &Rc<Slot>| runtime::spawn(health.clone().watch(slot.clone()));
        self.watchers.replace(self.directories.data().map(watch).collect());
        let (sites, found) = stores::open(&self.mailbox, &self.settings, &self.directories).await;
        health.has_shards.set(true);
        self.watchers.borrow_mut().push(runtime::spawn(health.tell_shards()));
        self.publisher
            .get_or_init(|| Rc::new(Publisher::new(self.mailbox.clone(), self.settings.clone(), sites, found)));
    }

    pub fn publisher(&self) -> &Rc<Publisher> {
        self.publisher.get().expect("the stores are open")
    }

    /// The shards must have their first image.
    pub async fn start_fronts(&self) {
        if let unclaimed @ [first, ..] = &self.publisher().unclaimed()[..] {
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

    /// Closes every connection. Gives the directories in which all that was appended is synced.
    pub async fn stop(&self) -> Vec<&Directory> {
        if self.publisher.get().is_none() {
            return Vec::new();
        }
        let mut unsynced = if self.has_fronts.get() { self.on_each(Front::stop).await.concat() } else { Vec::new() };
        // A shard that had settled may since have been sent writes by a front that had not.
        unsynced.extend(self.on_each(async |shard: Rc<Shard>| shard.settle(LAST_SYNC_TIME_MAX).await).await.concat());
        self.on_each(async |shard: Rc<Shard>| shard.close().await).await;
        if self.directories.data().any(|slot| !slot.is_online()) {
            runtime::sleep(CLOSING_TIME).await;
        }
        let (unsynced, synced): (Vec<_>, Vec<_>) =
            self.directories.data().filter(|slot| slot.is_online()).partition(|slot| unsynced.contains(&slot.id()));
        for path in unsynced.into_iter().map(|slot| slot.path.display()) {
            tracing::warn!("{path} is full or stalled; stopping without its last writes, which were not acknowledged");
        }
        synced.into_iter().filter_map(|slot| slot.directory()).collect()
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
        self.publisher().publish(image, delta).boxed_local()
    }

    fn log_ends(&self, keys: Vec<PartitionKey>) -> LocalBoxFuture<'_, Vec<LogEnd>> {
        self.publisher().log_ends(keys).boxed_local()
    }

    fn ping(&self) -> LocalBoxFuture<'_, ()> {
        self.on_each(async |_: Rc<Recovery>| {}).map(drop).boxed_local()
    }

    fn open_directories(&self, remembered: Vec<LogDir>) -> LocalBoxFuture<'_, Result<(), DirectoryError>> {
        Box::pin(async move {
            self.directories.settle(&remembered).await?;
            self.open_stores().await;
            // With none left the node is about to exit, and must not register first.
            if self.directories.data().all(|slot| slot.has_failed()) { pending().await } else { Ok(()) }
        })
    }

    fn directories(&self) -> Vec<LogDir> {
        let describe = |slot: &Rc<Slot>| LogDir {
            id: slot.id(),
            path: slot.path.to_string_lossy().into(),
            mount_point: slot.mount_point().into(),
            is_online: slot.is_online(),
            is_cordoned: false,
        };
        self.directories.data().map(describe).collect()
    }

    fn directories_changed(&self) -> LocalBoxFuture<'_, ()> {
        let has_changed = || {
            let online: Vec<_> = self.directories.data().map(|slot| slot.is_online()).collect();
            self.reported.replace(online.clone()) != online
        };
        self.directories.until(has_changed).boxed_local()
    }

    fn clean_directories(&self) -> Vec<DirectoryId> {
        let opened = self.directories.data().filter_map(|slot| slot.directory());
        opened.filter(|directory| directory.stopped_cleanly()).map(Directory::id).collect()
    }

    fn stored_copies(&self) -> Vec<(PartitionKey, Place)> {
        self.publisher().stored_copies()
    }
}

/// Starts a pinned thread for each shard. Each waits for messages.
fn start_threads(settings: &Arc<Settings>, ports: Vec<Port>) -> io::Result<Rc<Mailbox>> {
    let mut ports = ports.into_iter();
    let control = ports.next().expect("the control thread's port");
    let main = async |port: Port, settings: Arc<Settings>| {
        if settings.admin_listener.is_some() {
            metrics::start_recording();
        }
        let mailbox = Mailbox::open(port);
        mailbox.provide(mailbox.clone());
        mailbox.provide(Rc::new(Recovery::new(mailbox.clone(), settings)));
        pending().await
    };
    for ((number, port), core) in ports.enumerate().zip(host::cores().into_iter().cycle()) {
        let (options, settings) =
            (ThreadOptions { name: format!("shard-{number}"), core: Some(core) }, settings.clone());
        runtime::spawn_thread(options, move || main(port, settings))?;
    }
    Ok(Mailbox::open(control))
}
