//! The members of a classic group, and the ids given to clients that have yet to come back with them ("pending").
//!
//! A member changes only by leaving and re-entering the indexes, so they cannot drift from it, and no request of a
//! single member walks the group.

use super::member::Member;
use crate::group::{GroupError, Identity, Name};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

const PENDING_BYTES: usize = 192;

#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<Name, Box<Member>>,
    by_instance: BTreeMap<Name, Name>,
    pending: BTreeMap<Name, Duration>,
    /// Of pending ids, and of the members that are not parked.
    deadlines: BTreeSet<(Duration, Name)>,
    /// How many members list each protocol.
    support: BTreeMap<Name, usize>,
    joining: usize,
    bytes: usize,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn joining(&self) -> usize {
        self.joining
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values().map(Box::as_ref)
    }

    pub fn ids(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Name> {
        self.iter().filter(|member| wanted(member)).map(|member| member.id.clone()).collect()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub fn instance(&self, instance_id: &str) -> Option<&Member> {
        self.get(self.by_instance.get(instance_id)?)
    }

    /// The member that a request comes from.
    pub fn identify(&self, identity: &Identity) -> Result<&Member, GroupError> {
        match &identity.instance_id {
            Some(instance_id) => match self.instance(instance_id) {
                Some(member) if Some(&member.id) == identity.member_id.as_ref() => Ok(member),
                Some(_) => Err(GroupError::FencedInstance),
                None => Err(GroupError::UnknownMember),
            },
            None => identity.member_id.as_ref().and_then(|id| self.get(id)).ok_or(GroupError::UnknownMember),
        }
    }

    pub fn insert(&mut self, member: Box<Member>) {
        self.remove(&member.id);
        self.by_instance.extend(member.instance_id.clone().map(|instance_id| (instance_id, member.id.clone())));
        self.deadlines.extend(member.deadline());
        for protocol in &member.protocols {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        self.joining += usize::from(member.is_joining());
        self.bytes += member.bytes();
        self.by_id.insert(member.id.clone(), member);
    }

    /// Removes a member, which it returns, or a pending id.
    pub fn remove(&mut self, id: &Name) -> Option<Box<Member>> {
        if let Some(deadline) = self.pending.remove(id) {
            self.deadlines.remove(&(deadline, id.clone()));
            self.bytes -= Self::pending_cost(id);
        }
        let member = self.by_id.remove(id)?;
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.remove(instance_id);
        }
        if let Some(deadline) = member.deadline() {
            self.deadlines.remove(&deadline);
        }
        for protocol in &member.protocols {
            let count = self.support.get_mut(&protocol.name).expect("a member's protocols are counted");
            *count -= 1;
            if *count == 0 {
                self.support.remove(&protocol.name);
            }
        }
        self.joining -= usize::from(member.is_joining());
        self.bytes -= member.bytes();
        Some(member)
    }

    pub fn update<T>(&mut self, id: &Name, change: impl FnOnce(&mut Member) -> T) -> T {
        let mut member = self.remove(id).expect("only members are updated");
        let result = change(&mut member);
        self.insert(member);
        result
    }

    pub fn pending_cost(id: &str) -> usize {
        PENDING_BYTES + id.len()
    }

    pub fn add_pending(&mut self, id: Name, deadline: Duration) {
        self.remove(&id);
        self.bytes += Self::pending_cost(&id);
        self.deadlines.insert((deadline, id.clone()));
        self.pending.insert(id, deadline);
    }

    pub fn is_pending(&self, id: &str) -> bool {
        self.pending.contains_key(id)
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whose session or pending id runs out first, and when.
    pub fn first_deadline(&self) -> Option<&(Duration, Name)> {
        self.deadlines.first()
    }

    pub fn rebalance_timeout(&self) -> Duration {
        self.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// Whether every member, `except` aside, lists the protocol.
    pub fn all_support(&self, protocol: &Name, except: Option<&Member>) -> bool {
        let excused = except.is_some_and(|member| member.protocols.iter().all(|it| it.name != *protocol));
        self.support.get(protocol).copied().unwrap_or(0) + usize::from(excused) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all list. A tie goes to the first by name.
    pub fn elect_protocol(&self) -> Option<Name> {
        let mut votes = BTreeMap::<&Name, usize>::new();
        for member in self.iter() {
            let favourite = member.protocols.iter().find(|it| self.all_support(&it.name, None))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }
}
