//! Sends replies, from buffers that a shard's connections share.

use super::{Held, Link};
use crate::runtime::{self, net::Gather, sync::Budget};
use std::{cell::RefCell, io, time::Duration};

const SPARES_MAX: usize = 256;
/// The kernel takes under 100 µs over this much, even if a hypervisor has to find pages for it.
const SLICE_BYTES: usize = 32 << 10;
/// After this long, a reply stops referring to the cache and keeps a copy.
const REFERENCE_TIME_MAX: Duration = Duration::from_millis(250);

pub struct Output {
    budget: Budget,
    spares: RefCell<Spares>,
}

#[derive(Default)]
struct Spares {
    gathers: Vec<Gather>,
    bytes: usize,
}

impl Output {
    pub fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), spares: RefCell::default() }
    }

    pub fn buffer(&self) -> Gather {
        let spares = &mut *self.spares.borrow_mut();
        let mut gather = spares.gathers.pop().unwrap_or_default();
        spares.bytes -= gather.own().capacity();
        gather
    }

    pub fn send(&self, link: &Link, gather: Gather) -> impl Future<Output = io::Result<()>> {
        self.send_sliced(link, gather, || std::future::ready(false))
    }

    /// Awaits `give_way` before each send, and sends only a slice if that gives true.
    pub async fn send_sliced(
        &self,
        link: &Link,
        mut gather: Gather,
        give_way: impl AsyncFn() -> bool,
    ) -> io::Result<()> {
        let mut grant = self.budget.force(gather.len());
        let mut stalled_at = None;
        while !gather.is_empty() {
            let took_all = match give_way().await {
                true => Box::pin(link.socket.send_front(&mut gather, SLICE_BYTES)).await?,
                false => link.socket.send_some(&mut gather).await?,
            };
            if took_all {
                continue;
            }
            let now = runtime::now();
            let since = *stalled_at.get_or_insert(now);
            link.active_at.set(now);
            link.sending.set(Some(Held { bytes: grant.amount(), since, is_queued: false }));
            if !gather.has_references() {
                link.socket.writable().await?;
            } else if runtime::timeout_at(since + REFERENCE_TIME_MAX, link.socket.writable())
                .await
                .transpose()?
                .is_none()
            {
                gather.release_references();
                grant.resize(gather.len());
            }
        }
        link.sending.set(None);
        let (spares, bytes) = (&mut *self.spares.borrow_mut(), gather.own().capacity());
        if spares.gathers.len() < SPARES_MAX && spares.bytes + bytes <= self.budget.total() / 8 {
            spares.bytes += bytes;
            spares.gathers.push(gather);
        }
        Ok(())
    }
}
