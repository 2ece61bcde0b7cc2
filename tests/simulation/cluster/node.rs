//! One node, whose process is started again whenever it has ended, as a service manager would.

use super::medium::Medium;
use crate::{
    broker::{Broker, Installation},
    run::Run,
};
use penstock::{
    runtime::{self, Instant, sim::Host, sync::Notify},
    types::BrokerId,
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

pub struct Node {
    pub id: BrokerId,
    pub host: Host,
    pub medium: RefCell<Medium>,
    pub starts: Cell<u64>,
    /// The index of the metadata that its process has applied, as a controller.
    pub applied: Cell<Option<u64>>,
    pub is_stopping: Cell<bool>,
    broker: RefCell<Option<Rc<Broker>>>,
    /// It is not started before then.
    down_until: Cell<Instant>,
    rescheduled: Notify,
}

impl Node {
    pub fn new(id: BrokerId, host: Host) -> Self {
        let (medium, starts, applied, is_stopping, broker, down_until, rescheduled) = Default::default();
        Self { id, host, medium, starts, applied, is_stopping, broker, down_until, rescheduled }
    }

    /// Its process, if that runs.
    pub fn broker(&self) -> Option<Rc<Broker>> {
        self.broker.borrow().clone().filter(|broker| broker.process.is_running())
    }

    pub fn hold_down(&self, time: Duration) {
        self.down_until.set(runtime::now() + time);
        self.rescheduled.notify_all();
    }

    pub fn ask_to_stop(&self) {
        if let Some(broker) = self.broker() {
            broker.ask_to_stop();
            self.is_stopping.set(true);
        }
    }

    /// A process may end by itself only if it was asked to, or after a disk error.
    pub async fn keep_running(self: Rc<Self>, mut installation: Installation, run: Rc<Run>) {
        loop {
            while runtime::now() < self.down_until.get() {
                runtime::timeout_at(self.down_until.get(), self.rescheduled.notified()).await;
            }
            let (broker, errors) = (Rc::new(installation.start()), self.host.disk().counts().errors);
            self.broker.replace(Some(broker.clone()));
            self.starts.update(|starts| starts + 1);
            run.count("starts", 1);
            let exit = broker.process.exited().await;
            let (id, was_asked) = (self.id, self.is_stopping.take());
            self.applied.take();
            tracing::info!("node {id} has ended: {exit:?}");
            match exit {
                None => {}
                Some(Ok(())) if was_asked => run.count("clean stops", 1),
                Some(Err(_)) if self.host.disk().counts().errors > errors => run.count("exits after a disk error", 1),
                Some(exit) => panic!("no progress: node {id} exited with {exit:?}"),
            }
            self.host.disk().heal();
        }
    }
}
