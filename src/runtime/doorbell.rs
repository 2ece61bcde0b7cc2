//! How one thread gets another's attention. Only a sleeping thread costs a wake-up.

use super::platform;
use std::{
    future::poll_fn,
    os::fd::OwnedFd,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU8, Ordering},
    },
    task::Poll,
};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

#[derive(Default)]
#[repr(align(128))] // a cache line of its own, and its prefetched twin
pub struct Doorbell {
    state: AtomicU8,
    /// The ring in which the listening thread sleeps.
    pub(super) ring: OnceLock<OwnedFd>,
}

impl Doorbell {
    /// What the caller wrote before is visible to the listener when `rung` returns.
    pub fn ring(self: &Arc<Self>) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            platform::with(|platform| platform.wake(self));
        }
    }

    /// Waits until it has been rung since the last call.
    pub async fn rung(self: &Arc<Self>) {
        poll_fn(|context| {
            if self.state.swap(AWAKE, Ordering::AcqRel) == RUNG {
                return Poll::Ready(());
            }
            platform::with(|platform| platform.watch(self, context.waker()));
            Poll::Pending
        })
        .await
    }

    /// False if it has been rung, and the listener must not sleep.
    pub(super) fn fall_asleep(&self) -> bool {
        self.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire) != Err(RUNG)
    }

    /// True if it has been rung.
    pub(super) fn wake_up(&self) -> bool {
        self.state.compare_exchange(ASLEEP, AWAKE, Ordering::AcqRel, Ordering::Acquire) == Err(RUNG)
    }
}
