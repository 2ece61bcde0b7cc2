//! A shard: the partitions of one core, and the stores that hold them.
//!
//! A shard plays two parts. As an *owner* it appends to and reads its own partitions. As a *front* it serves
//! connections, whose requests it routes to the owners, itself included.
//! - Batches from one front reach a partition in the order submitted.
//! - A batch is acknowledged and shown to readers only once it is committed.

mod appends;
mod collect;
mod commit;
mod compacting;
mod copies;
mod error;
mod feed;
mod figures;
mod lookup;
mod marks;
mod memory;
mod moving;
mod news;
mod outbox;
mod owner;
mod partition;
mod placement;
mod readers;
mod recovery;
mod repair;
mod replication;
mod retention;
mod roles;
mod seating;
mod sizes;
mod stalls;
mod stores;
mod view;
mod write;

pub use crate::{batch::Seek, replica::Marks};
pub use appends::{Acks, Appended, Appends, Outcome};
pub use collect::{Collected, Cursor, Report};
pub use copies::{Found, StoreSite};
pub use error::PartitionError;
pub use feed::Feed;
pub use lookup::FoundTime;
pub use memory::Memory;
pub use moving::{FutureReplica, MoveStep, Mover, WishError};
pub use placement::Publisher;
pub use recovery::{Recovery, StorePlan};
pub use replication::{LinkError, Proposer};
pub use sizes::Size;
pub use view::{Route, View};

use crate::{
    config::Settings,
    mailbox::{Address, Mailbox},
    metadata::Image,
    quota::Quotas,
    runtime::{self, sync::Notify},
    store::StoreError,
    types::{DirectoryId, LeaderEpoch, Offset, PartitionKey},
};
use partition::Partition;
use rustc_hash::FxHashMap;
use std::{
    cell::{Cell, Ref, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
};

/// What the simulator is told, through [`runtime::witness`].
#[derive(Clone, Copy, Debug)]
pub enum Event {
    Led {
        key: PartitionKey,
        epoch: LeaderEpoch,
    },
    /// A leader's marks have risen. Nothing is acknowledged yet.
    Committed {
        key: PartitionKey,
        epoch: LeaderEpoch,
        high_watermark: Offset,
    },
    /// A follower's log now ends there.
    Truncated {
        key: PartitionKey,
        end: Offset,
    },
    /// The connections are closed, so nothing should be charged to the budgets that they draw on.
    Settling {
        charged_bytes: usize,
    },
}

pub struct Shard {
    mailbox: Rc<Mailbox>,
    settings: Arc<Settings>,
    pub memory: Memory,
    view: RefCell<Arc<View>>,
    view_changed: Notify,
    /// What the partitions have been told, which is a moment ahead of the view.
    image: RefCell<Arc<Image>>,
    marks_changed: Notify,
    replication: replication::Replication,
    sites: Arc<[StoreSite]>,
    /// There may be none.
    stores: Vec<stores::OwnedStore>,
    partitions: RefCell<FxHashMap<PartitionKey, Partition>>,
    unclaimed: RefCell<BTreeMap<copies::CopyKey, Partition>>,
    departures: moving::Departures,
    /// Producers remembered over all of `partitions`.
    producer_count: Cell<usize>,
    readers: RefCell<readers::Readers>,
    appends: RefCell<appends::Table>,
    feeds: RefCell<feed::Table>,
    outbox: outbox::Outbox,
    read_errors: runtime::OncePerSecond,
}

impl Shard {
    pub fn address(&self) -> Address {
        self.mailbox.address()
    }

    pub fn mailbox(&self) -> &Rc<Mailbox> {
        &self.mailbox
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Those of the view. It must not be kept across an `await`.
    #[inline]
    pub fn quotas(&self) -> Ref<'_, Quotas> {
        Ref::map(self.view.borrow(), |view| &view.quotas)
    }

    /// The newest metadata, in which a partition that has just refused a request has its new leader.
    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Resolves at the first change after this call.
    pub fn view_changed(&self) -> impl Future<Output = ()> {
        self.view_changed.notified()
    }

    /// Every store that the broker has open.
    pub fn sites(&self) -> &[StoreSite] {
        &self.sites
    }

    /// Does the shard's background work, for ever. `report` hears of each store that fails.
    pub async fn run(self: Rc<Self>, report: impl Fn(DirectoryId, StoreError) + Clone + 'static) {
        let _outbox = runtime::spawn(self.clone().send_outbox());
        let _retention = runtime::spawn(self.clone().enforce_retention());
        let _commits: Vec<_> =
            (0..self.stores.len()).map(|store| runtime::spawn(self.clone().follow_store(store))).collect();
        let _replication = self.start_replication();
        let _compacting = self.start_compacting();
        let _stores: Vec<_> =
            (0..self.stores.len()).map(|store| runtime::spawn(self.clone().run_store(store, report.clone()))).collect();
        let _repairs: Vec<_> =
            (0..self.stores.len()).map(|store| runtime::spawn(self.clone().keep_repairing(store))).collect();
        std::future::pending().await
    }
}
