//! This node as a member of one cluster in one era: its Raft, and whether it is in office.
//!
//! An office is never resumed. Once a commit has failed, the leader gives up its term, so that nobody decides on an
//! image that lacks an entry which may yet be committed.

use super::contact::Contact;
use super::contents::Contents;
use super::identity::NodeKey;
use super::log::Log;
use super::machine::Machine;
use super::messages::Addressee;
use super::network::Network;
use super::node::Node;
use super::raft::{self, Change, Metrics, Raft, StoredMembership, Types, Vote};
use super::{NotLeader, QuorumError, Term};
use crate::metadata::Record;
use crate::peer::Address;
use crate::runtime::{self, Instant};
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::lock::Mutex;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::WriteOption;
use openraft::type_config::alias::WatchReceiverOf;
use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const CONFIRM_PAUSE: Duration = Duration::from_millis(10);

pub struct Member {
    pub node: Rc<Node>,
    pub own: Addressee,
    pub raft: Raft,
    pub log: Log,
    pub machine: Machine,
    pub contact: Contact,
    /// Held while the membership changes.
    pub changing: Mutex<()>,
    /// When each follower last had the whole log, as far as this node saw while it led.
    pub caught_up: RefCell<BTreeMap<NodeKey, Instant>>,
    metrics: WatchReceiverOf<Types, Metrics>,
    /// The last term whose office has ended, and when to resign if nobody has taken over.
    ended: Cell<Option<(Term, Instant)>>,
}

impl Member {
    pub async fn start(node: &Rc<Node>, contents: Contents) -> Result<Self, QuorumError> {
        let own = node.addressee(contents.identity.key).expect("a member has a charter");
        let empty = contents.empty_image().expect("a member has a charter");
        let log = Log::new(contents);
        let machine = Machine::new(log.clone(), empty);
        let config = Arc::new(raft::config().validate().map_err(QuorumError::raft)?);
        let network = Network { node: node.clone(), own };
        let raft = Box::pin(Raft::new(own.key, config, network, log.clone(), machine.clone())).await;
        let raft = raft.map_err(QuorumError::raft)?;
        let (node, metrics, (contact, changing, caught_up, ended)) = (node.clone(), raft.metrics(), Default::default());
        Ok(Self { node, own, raft, log, machine, contact, changing, caught_up, metrics, ended })
    }

    /// Passes Raft's changes on to those who wait for them, until it fails.
    pub async fn observe(&self) -> QuorumError {
        let (mut metrics, mut seen, mut announced) = (self.metrics.clone(), None, None);
        loop {
            let state = {
                let now = self.metrics();
                if let Err(fatal) = &now.running_state {
                    return QuorumError::raft(fatal);
                }
                let memberships = [&now.membership_config, &now.committed_membership_config].map(|it| *it.log_id());
                (now.last_applied, now.vote, now.current_term, now.state, memberships)
            };
            if seen.replace(state) != Some(state) {
                self.node.changed.notify_all();
                if self.is_committed_voter() {
                    self.log.note_is_voter();
                }
                if self.machine.wants_snapshot() {
                    _ = self.raft.trigger().snapshot().await;
                }
                self.announce(&mut announced);
            }
            if metrics.changed().await.is_err() {
                return QuorumError::Stopped;
            }
        }
    }

    fn announce(&self, announced: &mut Option<Term>) {
        if let Some((leader, _)) = self.leader().filter(|_| self.has_company())
            && announced.replace(self.term()) != Some(self.term())
        {
            tracing::info!("Node {} leads the controllers in term {}", leader.id, self.term());
        }
    }

    pub fn metrics(&self) -> Ref<'_, Metrics> {
        self.metrics.borrow_watched()
    }

    /// The latest in the log, committed or not.
    pub fn membership(&self) -> Arc<StoredMembership> {
        self.metrics().membership_config.clone()
    }

    pub fn is_committed_voter(&self) -> bool {
        self.metrics().committed_membership_config.voter_ids().any(|key| key == self.own.key)
    }

    pub fn has_company(&self) -> bool {
        self.membership().nodes().any(|(key, _)| *key != self.own.key)
    }

    pub fn term(&self) -> Term {
        Term(self.metrics().current_term)
    }

    /// The term in which Raft has this node as the leader.
    pub fn leading(&self) -> Option<Term> {
        let metrics = self.metrics();
        (metrics.running_state.is_ok() && metrics.state.is_leader()).then_some(Term(metrics.current_term))
    }

    pub fn office(&self) -> Option<Term> {
        let applied = Term(self.machine.applied()?.leader_id.term);
        self.leading().filter(|&term| term == applied && self.resignation(term).is_none())
    }

    /// This node, or the leader that it hears.
    pub fn leader(&self) -> Option<(NodeKey, Address)> {
        if self.leading().is_some_and(|term| !self.must_resign(term)) {
            return Some((self.own.key, self.node.endpoint().address));
        }
        let key = self.contact.leader(self.term())?;
        Some((key, self.address_of(key)?))
    }

    pub fn address_of(&self, key: NodeKey) -> Option<Address> {
        Some(self.node.locate(key.id, &self.membership().get_node(&key)?.address))
    }

    pub fn hear_leader(&self, vote: Vote) {
        let term = Term(vote.leader_id.term);
        if term >= self.term() && self.contact.hear(term, vote.leader_id.voted_for) {
            self.node.changed.notify_all();
        }
    }

    /// Ends the office now, and the leadership after `grace`.
    pub fn end_office(&self, term: Term, grace: Duration) {
        if self.ended.get().is_none_or(|(ended, _)| ended < term) {
            self.ended.set(Some((term, runtime::now() + grace)));
            self.node.changed.notify_all();
        }
    }

    pub fn resignation(&self, term: Term) -> Option<Instant> {
        self.ended.get().filter(|&(ended, _)| ended == term).map(|(_, at)| at)
    }

    pub fn must_resign(&self, term: Term) -> bool {
        self.resignation(term).is_some_and(|at| runtime::now() >= at)
    }

    /// Runs `work` until this node no longer leads in `term`.
    pub async fn during<T>(&self, term: Term, work: impl Future<Output = T>) -> Result<T, NotLeader> {
        match select(pin!(work), pin!(self.node.changed.until(|| self.leading() != Some(term)))).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => Err(NotLeader),
        }
    }

    pub async fn commit(&self, term: Term, records: Rc<Vec<Record>>) -> Result<u64, NotLeader> {
        self.office().filter(|&office| office == term).ok_or(NotLeader)?;
        let write = async {
            let mut results =
                self.raft.client_write_many([Change(records)], WriteOption::expect_leader(term.0)).await.ok()?;
            Some(results.next().await?.ok()?.ok()?.log_id.index)
        };
        let index = self.during(term, write).await?;
        index.ok_or(NotLeader).inspect_err(|_| self.end_office(term, Duration::ZERO))
    }

    pub async fn confirm(&self, term: Term) -> Result<(), NotLeader> {
        while self.office() == Some(term) {
            let confirmed = self.during(term, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await?;
            if confirmed.is_ok() && self.office() == Some(term) {
                return Ok(());
            }
            runtime::sleep(CONFIRM_PAUSE).await;
        }
        Err(NotLeader)
    }
}
