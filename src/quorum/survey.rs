//! Asks the other controllers who and where they are.

use super::messages::Status;
use super::node::{self, Node};
use super::{QuorumError, pool};
use crate::peer::{Address, LinkError};
use crate::runtime::{self, Instant};
use crate::types::{BrokerId, ClusterId};
use futures_util::future::join_all;
use std::time::Duration;

const FIRST_REPORT_AFTER: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Survey(pub Vec<Answer>);

pub struct Answer {
    pub address: Address,
    /// Whether the settings name it, rather than only the log.
    pub is_listed: bool,
    id: Option<BrokerId>,
    pub status: Result<Status, Absence>,
}

#[derive(Debug, thiserror::Error)]
pub enum Absence {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("node {0} answers there")]
    OtherNode(BrokerId),
}

impl Survey {
    /// Of the listed controllers, and of `members`.
    pub async fn take(node: &Node, members: Vec<(BrokerId, Address)>) -> Self {
        let ask = async |id: Option<BrokerId>, address: Address, is_listed, is_own| {
            let status = match is_own {
                true => Ok(node.status()),
                false => pool::greet(node, &address, node.election_timeout).await.map_err(Absence::from),
            };
            let status = status.and_then(|status| match id {
                Some(id) if id != status.key.id => Err(Absence::OtherNode(status.key.id)),
                _ => Ok(status),
            });
            if let (Ok(status), None) = (&status, id) {
                node.found_at(status.key.id, address.clone());
            }
            Answer { address, is_listed, id, status }
        };
        let listed = node.listed.iter().map(|listed| (listed.id, node::address_of(listed), true, node.is_own(listed)));
        let is_listed = |address: &Address| node.listed.iter().any(|listed| node::address_of(listed) == *address);
        let others = members.into_iter().filter(|(id, address)| *id != node.id && !is_listed(address));
        let all = listed.chain(others.map(|(id, address)| (Some(id), address, false, false)));
        Self(join_all(all.map(|(id, address, is_listed, is_own)| ask(id, address, is_listed, is_own))).await)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.0.iter().filter_map(|answer| answer.status.as_ref().ok())
    }

    /// The cluster that most of the listed controllers belong to.
    pub fn majority(&self) -> Option<ClusterId> {
        let listed = self.0.iter().filter(|answer| answer.is_listed);
        let clusters: Vec<_> = listed.map(Answer::cluster).collect();
        let is_majority =
            |id: &ClusterId| clusters.iter().filter(|other| **other == Some(*id)).count() > clusters.len() / 2;
        clusters.iter().flatten().copied().find(is_majority)
    }

    pub fn check_cluster(&self, node: &Node) -> Result<(), QuorumError> {
        match (node.cluster.get(), self.majority()) {
            (Some(ours), Some(theirs)) if ours != theirs => Err(QuorumError::OtherCluster { ours, theirs }),
            _ => Ok(()),
        }
    }

    /// Names those that gave no answer, and why.
    pub fn absent(&self) -> Option<String> {
        let name = |Answer { id, address, status, .. }: &Answer| {
            let id = id.map(|id| format!("{id}@")).unwrap_or_default();
            status.as_ref().err().map(|why| format!("{id}{address} ({why})"))
        };
        Some(self.0.iter().filter_map(name).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
    }
}

impl Answer {
    pub fn cluster(&self) -> Option<ClusterId> {
        match &self.status {
            Ok(status) => status.cluster,
            Err(Absence::Link(LinkError::OtherCluster { theirs, .. })) => Some(*theirs),
            Err(_) => None,
        }
    }
}

/// Paces the surveys of a node that waits for others, and what it logs about them.
pub struct Wait {
    pause: Duration,
    report_at: Instant,
}

impl Wait {
    pub fn begin() -> Self {
        Self { pause: Duration::from_millis(10), report_at: runtime::now() + FIRST_REPORT_AFTER }
    }

    pub fn report_now(mut self) -> Self {
        self.report_at = runtime::now();
        self
    }

    pub fn report(&mut self, what: &str) {
        if runtime::now() >= self.report_at {
            tracing::info!("Waiting {what}");
            self.report_at = runtime::now() + REPORT_INTERVAL;
        }
    }

    pub async fn pause(&mut self, most: Duration) {
        runtime::sleep(self.pause).await;
        self.pause = most.min(self.pause * 3 / 2);
    }
}
