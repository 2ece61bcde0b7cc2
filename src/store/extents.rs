//! The leases that keep extents from being recycled, and count what is live in them.

use super::format::Extent;
use crate::runtime::BLOCK;
use std::{
    cell::{Cell, RefCell},
    ops::Deref,
    rc::Rc,
};

/// Held by every run in an extent, by reads of it, and by the log while it writes there.
pub(super) struct Lease {
    leased: Rc<Leased>,
    /// Those of the run that holds it, if one does.
    live_bytes: u32,
}

struct Leased {
    extent: Extent,
    live_bytes: Cell<u64>,
    leases: Leases,
}

/// All the leases of a store.
#[derive(Clone, Default)]
pub(super) struct Leases(Rc<Ledger>);

#[derive(Default)]
struct Ledger {
    runs: Cell<usize>,
    total: Cell<Usage>,
    /// The extents whose last lease has ended. The durable checkpoint may still need them.
    dead: RefCell<Vec<Extent>>,
}

/// Of one extent or of several.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Without each file's last block, which no copy could save.
    pub file_bytes: u64,
    pub live_bytes: u64,
}

impl Usage {
    pub fn dead_bytes(&self) -> u64 {
        self.file_bytes.saturating_sub(self.live_bytes)
    }

    pub fn with(self, other: Self) -> Self {
        Self { file_bytes: self.file_bytes + other.file_bytes, live_bytes: self.live_bytes + other.live_bytes }
    }

    pub fn without(self, other: Self) -> Self {
        Self { file_bytes: self.file_bytes - other.file_bytes, live_bytes: self.live_bytes - other.live_bytes }
    }
}

impl Leases {
    pub fn lease(&self, extent: Extent) -> Lease {
        let leased = Leased { extent, live_bytes: Cell::new(0), leases: self.clone() };
        self.0.total.update(|total| total.with(leased.usage()));
        Lease { leased: Rc::new(leased), live_bytes: 0 }
    }

    pub fn runs(&self) -> usize {
        self.0.runs.get()
    }

    pub fn usage(&self) -> Usage {
        self.0.total.get()
    }

    pub fn has_dead(&self) -> bool {
        !self.0.dead.borrow().is_empty()
    }

    pub fn take_dead(&self) -> Vec<Extent> {
        self.0.dead.take()
    }
}

impl Lease {
    pub fn for_run(&self, live_bytes: u32) -> Self {
        let (ledger, usage) = (&self.leased.leases.0, Usage { file_bytes: 0, live_bytes: live_bytes.into() });
        ledger.runs.update(|runs| runs + 1);
        ledger.total.update(|total| total.with(usage));
        self.leased.live_bytes.update(|bytes| bytes + usage.live_bytes);
        Self { leased: self.leased.clone(), live_bytes }
    }

    /// Of the whole extent.
    pub fn usage(&self) -> Usage {
        self.leased.usage()
    }
}

impl Leased {
    fn usage(&self) -> Usage {
        Usage {
            file_bytes: u64::from(self.extent.bytes).saturating_sub(BLOCK as u64),
            live_bytes: self.live_bytes.get(),
        }
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        Self { leased: self.leased.clone(), live_bytes: 0 }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.live_bytes > 0 {
            let (ledger, usage) = (&self.leased.leases.0, Usage { file_bytes: 0, live_bytes: self.live_bytes.into() });
            ledger.runs.update(|runs| runs - 1);
            ledger.total.update(|total| total.without(usage));
            self.leased.live_bytes.update(|bytes| bytes - usage.live_bytes);
        }
    }
}

impl Deref for Lease {
    type Target = Extent;

    fn deref(&self) -> &Extent {
        &self.leased.extent
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        self.leases.0.total.update(|total| total.without(self.usage()));
        self.leases.0.dead.borrow_mut().push(self.extent);
    }
}
