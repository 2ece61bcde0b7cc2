//! The metadata log, replicated among the controllers by Raft. Lives on the control thread of each node that has the
//! controller role. `docs/quorum.md` describes the protocol.
//!
//! - A vote or an entry is synced before anyone is told of it. No safety rests on a clock.
//! - A member is its node id and the id of its log, so a node that lost its log never passes for its former self.
//! - After a failed write or sync nothing more is committed here, and [`Quorum::failed`] resolves.

mod accept;
mod adapter;
mod answer;
mod contact;
mod contents;
mod describe;
mod election;
mod error;
mod format;
mod founding;
mod home;
mod identity;
mod joining;
mod journal;
mod layout;
mod life;
mod log;
mod machine;
mod member;
mod messages;
mod network;
mod node;
mod peek;
mod pool;
mod raft;
mod recover;
mod state;
mod survey;
#[cfg(test)]
mod tests;
mod voters;

pub use error::QuorumError;
pub use machine::Committed;
pub use peek::peek_image;
pub use recover::{Inspection, Survivor};
pub use state::{Applied, NewVoter, NotLeader, QuorumState, ReplicaState, Term, VoterError};

use crate::config::Settings;
use crate::metadata::{Image, Profile, Record};
use crate::peer::{Address, Link};
use crate::runtime::{self, Instant, Task, net::Listener};
use crate::store::Directories;
use crate::types::{BrokerId, ClusterId, DirectoryId};
use home::Home;
use identity::NodeKey;
use node::Node;
use std::cell::RefCell;
use std::rc::Rc;

pub struct Quorum {
    node: Rc<Node>,
    life: RefCell<Option<Task<()>>>,
    accepting: RefCell<Option<Task<()>>>,
}

impl Quorum {
    /// Reads the log and returns; founding, joining and elections go on behind.
    /// `serve_session` gets each broker's link, once this node has a cluster.
    pub async fn open(
        settings: &Settings,
        directories: Rc<Directories>,
        listener: Option<Listener>,
        serve_session: impl Fn(Link) + 'static,
    ) -> Result<Rc<Self>, QuorumError> {
        let port = listener.as_ref().map(|listener| listener.address().port());
        let node = Rc::new(Node::new(settings, port, directories.cluster_id()));
        // Such a broker does not wait for the log's disk, which it can do without or has to ask the cluster about.
        let is_deferred = settings.is_broker
            && !node.lists_only_itself()
            && (directories.count() > 1 || directories.metadata().is_none());
        let entered = match is_deferred {
            true => None,
            false => Some(Home::enter(settings, directories.clone(), &node).await?),
        };
        let (living, settings) = (node.clone(), settings.clone());
        let life = runtime::spawn(Box::pin(async move {
            if let Err(error) = life::begin(&living, &settings, directories, entered).await {
                living.fail(error);
            }
        }));
        let accept = |listener| runtime::spawn(accept::run(node.clone(), listener, Box::new(serve_session)));
        Ok(Rc::new(Self { accepting: listener.map(accept).into(), life: Some(life).into(), node }))
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.node.cluster.get()
    }

    /// Whether the settings name another controller.
    pub fn has_company(&self) -> bool {
        !self.node.lists_only_itself()
    }

    /// This node, or the leader that it hears.
    pub fn leader(&self) -> Option<(BrokerId, Address)> {
        self.node.member()?.leader().map(|(key, address)| (key.id, address))
    }

    /// The last leader other than this node, and when this node last heard it.
    pub fn previous_leader(&self) -> Option<(BrokerId, Instant)> {
        self.node.member()?.contact.last()
    }

    pub fn voters(&self) -> Vec<(BrokerId, Address)> {
        let Some(member) = self.node.member() else { return Vec::new() };
        let locate = |key: NodeKey| Some((key.id, member.address_of(key)?));
        let mut voters: Vec<_> = member.membership().voter_ids().filter_map(locate).collect();
        // A node is there twice while it replaces its former self.
        voters.dedup_by_key(|(id, _)| *id);
        voters
    }

    /// Of each voter; `None` for one that this process has not heard.
    pub fn profiles(&self) -> Vec<(BrokerId, Option<Profile>)> {
        self.voters().into_iter().map(|(id, _)| (id, self.node.profile_of(id))).collect()
    }

    /// Resolves when what any other method gives may have changed since this call, a follower's progress aside.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.node.changed.notified()
    }

    /// `Some` while this node leads and has applied every earlier term's entries. An office that ends never resumes.
    pub fn office(&self) -> Option<Term> {
        self.node.member()?.office()
    }

    /// All that this node knows to be committed, and the index of its last entry.
    pub fn image(&self) -> Option<(u64, Image)> {
        let empty = || self.cluster_id().map(|cluster| (0, Image::new(cluster)));
        self.node.member().map(|member| member.machine.image()).or_else(empty)
    }

    /// Every entry between `index` and the image, if they are still at hand. Some have no records.
    pub fn changes_after(&self, index: u64) -> Option<Vec<Committed>> {
        self.node.member()?.machine.changes_after(index)
    }

    /// Gives the entry's index, once it is applied. Entries take effect in the order of their first polls.
    pub async fn commit(&self, term: Term, records: Rc<Vec<Record>>) -> Result<u64, NotLeader> {
        self.node.member().ok_or(NotLeader)?.commit(term, records).await
    }

    /// Proves that no later leader had been elected when it was called.
    pub async fn confirm(&self, term: Term) -> Result<(), NotLeader> {
        self.node.member().ok_or(NotLeader)?.confirm(term).await
    }

    /// For a clean stop: passes the leadership to another voter, if this node has it.
    pub async fn hand_over(&self) {
        if let Some(member) = self.node.member() {
            election::hand_over(&member).await;
        }
    }

    pub fn describe(&self) -> QuorumState {
        self.node.member().map(|member| describe::state(&member)).unwrap_or_default()
    }

    pub async fn add_voter(&self, voter: NewVoter) -> Result<(), VoterError> {
        voters::add(&*self.node.member().ok_or(NotLeader)?, voter).await
    }

    pub async fn remove_voter(&self, id: BrokerId, directory: DirectoryId) -> Result<(), VoterError> {
        voters::remove(&*self.node.member().ok_or(NotLeader)?, NodeKey { id, directory }).await
    }

    /// Resolves when this node can take no more part, also after `stop`. The first caller gets the reason.
    pub async fn failed(&self) -> QuorumError {
        self.node.changed.until(|| self.node.has_failed()).await;
        self.node.failure.replace(Some(QuorumError::Stopped)).expect("it has failed")
    }

    /// Once it returns, the log is no longer written.
    pub async fn stop(&self) {
        self.accepting.take();
        self.node.fail(QuorumError::Stopped);
        let life = self.life.take();
        if let Some(life) = life {
            life.await;
        }
    }
}

impl Drop for Quorum {
    fn drop(&mut self) {
        // The member refers to the node.
        self.node.member.take();
    }
}
