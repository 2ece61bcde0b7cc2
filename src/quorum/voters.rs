//! The leader's changes to the membership: one at a time, and only in office, so after a commit in its own term.
//!
//! A newcomer is first an observer, and becomes a voter only once it has caught up.

use super::describe::{self, is_responsive, is_voter};
use super::identity::{Endpoint, NodeKey};
use super::member::Member;
use super::messages::Joiner;
use super::{NewVoter, Term, VoterError, election};
use crate::runtime;
use futures_util::lock::MutexGuard;
use openraft::{ChangeMembers, LogIdOptionExt};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const MEMBERS_MAX: usize = 32;
/// An observer that is silent for this long is forgotten. It may always join again.
const OBSERVER_SILENCE_MAX: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(10);
/// Lets the reply to a leader's own removal out before its office ends.
const FAREWELL: Duration = Duration::from_millis(50);

type Edit = ChangeMembers<NodeKey, Endpoint>;

/// The right to change the membership.
struct Turn<'a> {
    member: &'a Member,
    term: Term,
    _lock: MutexGuard<'a, ()>,
}

impl<'a> Turn<'a> {
    /// First finishes a change that an earlier leader, or a caller that gave up, left half done.
    async fn take(member: &'a Member) -> Result<Self, VoterError> {
        let term = member.office().ok_or(VoterError::NotLeader)?;
        let lock = runtime::timeout(member.node.election_timeout * 2, member.changing.lock()).await;
        let turn = Self { member, term, _lock: lock.ok_or(VoterError::Busy)? };
        if let [_, .., last] = &member.membership().get_joint_config()[..] {
            turn.change(Edit::ReplaceAllVoters(last.clone())).await?;
        }
        Ok(turn)
    }

    fn voters(&self) -> BTreeSet<NodeKey> {
        self.member.membership().voter_ids().collect()
    }

    async fn change(&self, edit: Edit) -> Result<(), VoterError> {
        let member = self.member;
        let change = async {
            let index = member.raft.change_membership(edit, false).await.ok()?.log_id.index;
            member.node.changed.until(|| member.membership().log_id().index() >= Some(index)).await;
            Some(())
        };
        member.office().filter(|&term| term == self.term).ok_or(VoterError::NotLeader)?;
        let refusal = || if member.office().is_some() { VoterError::Busy } else { VoterError::NotLeader };
        member.during(self.term, change).await?.ok_or_else(refusal)
    }

    async fn set_voters(&self, voters: BTreeSet<NodeKey>) -> Result<(), VoterError> {
        let names: Vec<_> = voters.iter().map(ToString::to_string).collect();
        self.change(Edit::ReplaceAllVoters(voters)).await?;
        tracing::info!("The voters are now {}", names.join(", "));
        Ok(())
    }
}

pub async fn add(member: &Member, new: NewVoter) -> Result<(), VoterError> {
    let key = NodeKey { id: new.id, directory: new.directory };
    let check_is_new = || match member.membership().voter_ids().any(|voter| voter.id == key.id) {
        true => Err(VoterError::Duplicate(key.id)),
        false => Ok(()),
    };
    let term = member.office().ok_or(VoterError::NotLeader)?;
    check_is_new()?;
    if new.endpoints.is_empty() {
        return Err(VoterError::Invalid("The new voter has no endpoint.".into()));
    }
    // It joins as an observer by itself, and says where it listens.
    let (end, limit) = (member.machine.applied().next_index(), Duration::from_millis(new.timeout_ms.into()));
    member.during(term, poll(limit, || describe::has_reached(member, key, end))).await?.ok_or(VoterError::TimedOut)?;
    let level = member.machine.image().1.metadata_level();
    let profile = member.node.profile_of(key.id).ok_or(VoterError::TimedOut)?;
    profile.check_level(level).map_err(|error| VoterError::Invalid(error.to_string()))?;

    let turn = Turn::take(member).await?;
    check_is_new()?;
    turn.set_voters(turn.voters().into_iter().chain([key]).collect()).await
}

pub async fn remove(member: &Member, key: NodeKey) -> Result<(), VoterError> {
    let turn = Turn::take(member).await?;
    let mut voters = turn.voters();
    if !voters.remove(&key) {
        return Err(VoterError::NotFound(key.id));
    }
    if voters.is_empty() {
        return Err(VoterError::LastVoter);
    }
    let have_majority = || voters.iter().filter(|&&key| is_responsive(member, key)).count() > voters.len() / 2;
    if poll(member.node.election_timeout, have_majority).await.is_none() {
        return Err(VoterError::Invalid("Too few of the remaining voters answer to form a majority.".into()));
    }
    turn.set_voters(voters).await
}

/// Takes the next step for a node that asks to follow, to vote, or to take the place of its former self.
pub async fn admit(member: &Member, Joiner { key, endpoint, wants_vote }: Joiner) -> Result<(), VoterError> {
    let turn = Turn::take(member).await?;
    let (membership, end) = (member.membership(), member.machine.applied().next_index());
    let namesakes = membership.nodes().map(|(&other, _)| other).filter(|&other| other.id == key.id && other != key);
    let (old_voters, old_observers): (BTreeSet<_>, BTreeSet<_>) = namesakes.partition(|&old| is_voter(member, old));
    // Either it has only just gone, or two nodes have the same id.
    if old_voters.iter().chain(&old_observers).any(|&old| is_responsive(member, old)) {
        return Err(VoterError::Duplicate(key.id));
    }
    if membership.get_node(&key) != Some(&endpoint) {
        if membership.nodes().count() >= MEMBERS_MAX && membership.get_node(&key).is_none() {
            return Err(VoterError::Busy);
        }
        tracing::info!("Node {key} follows the metadata log from {}", endpoint.address);
        let set = Edit::SetNodes(BTreeMap::from([(key, endpoint)]));
        turn.change(Edit::Batch(vec![Edit::RemoveNodes(old_observers), set])).await?;
    }
    if !is_voter(member, key) && (wants_vote || !old_voters.is_empty()) {
        let limit = member.node.election_timeout / 2;
        poll(limit, || describe::has_reached(member, key, end)).await.ok_or(VoterError::TimedOut)?;
        turn.set_voters(turn.voters().difference(&old_voters).copied().chain([key]).collect()).await?;
    }
    Ok(())
}

/// What nobody asks for: leaving after a removal, finishing a change, and forgetting observers.
pub async fn keep_house(member: &Member) -> ! {
    let (node, own) = (&member.node, member.own.key);
    let is_removed = || !is_voter(member, own) && !member.is_committed_voter();
    // When each observer was first found not to answer.
    let mut silent = BTreeMap::new();
    loop {
        node.changed.until(|| member.office().is_some() && member.has_company()).await;
        if runtime::timeout(node.election_timeout, node.changed.until(is_removed)).await.is_some() {
            runtime::sleep(FAREWELL).await;
            election::hand_over(member).await;
            continue;
        }
        let Ok(turn) = Turn::take(member).await else { continue };
        let membership = member.membership();
        let observers = membership.membership().non_write_voter_ids().filter(|&key| !is_responsive(member, key));
        silent = observers.map(|key| (key, silent.get(&key).copied().unwrap_or_else(runtime::now))).collect();
        if let Some((&key, _)) = silent.iter().find(|(_, since)| since.elapsed() > OBSERVER_SILENCE_MAX) {
            _ = turn.change(Edit::RemoveNodes([key].into())).await;
        }
        if membership.get_node(&own).is_some_and(|endpoint| *endpoint != node.endpoint()) {
            _ = turn.change(Edit::SetNodes([(own, node.endpoint())].into())).await;
        }
    }
}

/// For what followers do, which wakes nobody.
async fn poll(limit: Duration, condition: impl Fn() -> bool) -> Option<()> {
    let wait = async {
        while !condition() {
            runtime::sleep(POLL).await;
        }
    };
    runtime::timeout(limit, wait).await
}
