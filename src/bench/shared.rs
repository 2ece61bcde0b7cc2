//! What the producers and consumers of a run share. They are all tasks of one thread.

use super::{
    Plan, Workload,
    ledger::Ledger,
    meter::Meter,
    payload::{Label, Payloads},
};
use crate::{
    client::{Client, ClientError, Connection, Led, Retry, Topic},
    runtime::{self, Instant},
    types::{ProducerEpoch, ProducerId},
};
use futures_util::future::try_join_all;
use rustc_hash::FxHashMap;
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

pub struct Shared {
    pub client: Rc<Client>,
    pub topic: Topic,
    pub workload: Workload,
    pub payloads: Payloads,
    /// Every other time is a duration from this one.
    pub start: Instant,
    pub start_ms: i64,
    /// When producers stop.
    pub end: Duration,
    pub ledger: RefCell<Ledger>,
    pub acknowledged: RefCell<Meter>,
    pub delivered: RefCell<Meter>,
    pub records_sent: Cell<u64>,
    records_max: Option<u64>,
    pub records_unsent: Cell<u64>,
    pub retries: Cell<u64>,
    /// The last error that was retried since the last progress line.
    pub trouble: Cell<Option<String>>,
    /// Those that have yet to hear from all their leaders since they last connected.
    pub consumers_connecting: Cell<usize>,
    identities: Vec<Identity>,
    producers: FxHashMap<Identity, usize>,
}

pub type Identity = (ProducerId, ProducerEpoch);

impl Shared {
    /// Starts the clock.
    pub fn new(client: Rc<Client>, topic: Topic, plan: &Plan, workload: Workload, identities: Vec<Identity>) -> Self {
        let Workload { producers, partitions, batch_records, .. } = workload;
        let window = plan.warmup..plan.warmup + plan.duration;
        Self {
            client,
            topic,
            workload,
            payloads: Payloads::new(&workload),
            end: window.end,
            ledger: Ledger::new(producers, partitions, workload.active_readers(), batch_records).into(),
            acknowledged: Meter::new(window.clone()).into(),
            delivered: Meter::new(window).into(),
            records_sent: Cell::new(0),
            records_max: plan.records_max,
            records_unsent: Cell::new(0),
            retries: Cell::new(0),
            trouble: Cell::new(None),
            consumers_connecting: Cell::new(0),
            producers: identities.iter().copied().zip(0..).collect(),
            identities,
            start: runtime::now(),
            start_ms: runtime::wall_clock_ms(),
        }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn has_sent_all(&self) -> bool {
        self.records_max.is_some_and(|max| self.records_sent.get() >= max)
    }

    pub fn label(&self, producer: usize, base_sequence: i32) -> Label {
        let (id, epoch) = self.identities[producer];
        Label { id, epoch, base_sequence }
    }

    pub fn producer(&self, label: Label) -> Option<usize> {
        self.producers.get(&(label.id, label.epoch)).copied()
    }

    /// Connects to the present leaders of the run's partitions that are `wanted`, and says which each one leads.
    pub async fn connect(&self, wanted: impl Fn(usize) -> bool) -> Result<Vec<(Connection, Vec<Led>)>, ClientError> {
        let mut leaders = self.client.routes(&self.topic.name).await?.leaders;
        for leader in &mut leaders {
            leader
                .partitions
                .retain(|&Led { index, .. }| (index as usize) < self.workload.partitions && wanted(index as usize));
        }
        let leaders = leaders.into_iter().filter(|leader| !leader.partitions.is_empty());
        try_join_all(
            leaders.map(async |leader| Ok((self.client.connect_to(&leader.address).await?, leader.partitions))),
        )
        .await
    }

    pub async fn back_off(&self, retry: &mut Retry, error: ClientError) -> Result<(), ClientError> {
        let trouble = error.to_string();
        let pause = retry.failed(error)?;
        self.trouble.set(Some(trouble));
        self.retries.update(|retries| retries + 1);
        self.client.distrust_metadata();
        pause.await;
        Ok(())
    }
}
