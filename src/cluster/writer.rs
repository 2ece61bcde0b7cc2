//! The one task that changes the metadata. It decides the waiting requests in order, commits their records as one
//! entry, publishes the new image, and only then answers. Requests that arrive meanwhile form the next batch.

use super::adapter::Receiver;
use super::machine::Machine;
use super::raft::{Change, Raft};
use super::{ClusterError, Publish};
use crate::controller::Controller;
use crate::metadata::{Delta, Record};
use openraft::async_runtime::MpscReceiver;
use std::rc::Rc;
use std::sync::Arc;

/// A batch takes no further request once it has this many records, or this many requests.
const BATCH_MAX: usize = 1024;

/// Makes a decision, and returns what delivers its answer.
pub type Request = Box<dyn FnOnce(&mut Controller) -> Box<dyn FnOnce()>>;

pub struct Writer {
    pub raft: Raft,
    pub machine: Machine,
    pub publish: Publish,
}

impl Writer {
    /// Commits the first records of this run, and publishes the whole image.
    pub async fn begin(&self, decide: impl FnOnce(&mut Controller)) -> Result<(), ClusterError> {
        let mut controller = Controller::new(self.machine.image());
        decide(&mut controller);
        self.commit(controller.into_records()).await?;
        let (image, _) = self.machine.take_changes();
        let delta = Delta::everything(&image);
        (self.publish)(Arc::new(image), delta).await;
        Ok(())
    }

    pub async fn run(self, mut requests: Receiver<Request>) -> Result<(), ClusterError> {
        while let Some(first) = requests.recv().await {
            let mut controller = Controller::new(self.machine.image());
            let mut answers = vec![first(&mut controller)];
            while controller.records().len().max(answers.len()) < BATCH_MAX
                && let Ok(request) = requests.try_recv()
            {
                answers.push(request(&mut controller));
            }
            if !controller.records().is_empty() {
                self.commit(controller.into_records()).await?;
                let (image, delta) = self.machine.take_changes();
                (self.publish)(Arc::new(image), delta).await;
            }
            answers.into_iter().for_each(|answer| answer());
        }
        Ok(())
    }

    async fn commit(&self, records: Vec<Record>) -> Result<(), ClusterError> {
        self.raft.client_write(Change(Rc::new(records))).await.map_err(ClusterError::raft)?;
        if self.machine.wants_snapshot() {
            self.raft.trigger().snapshot().await.map_err(ClusterError::raft)?;
        }
        Ok(())
    }
}
