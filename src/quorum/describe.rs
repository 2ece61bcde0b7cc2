//! How far each member is, as the leader sees it.

use super::identity::{Endpoint, NodeKey};
use super::member::Member;
use super::{QuorumState, ReplicaState};
use crate::runtime::{self, Instant};
use openraft::LogIdOptionExt;

pub fn state(member: &Member) -> QuorumState {
    note_who_is_caught_up(member);
    let wall_clock = |at: Instant| runtime::wall_clock_ms() - runtime::millis(at.elapsed());
    let replica = |key: NodeKey, endpoint: &Endpoint| {
        let is_own = key == member.own.key;
        let endpoint = Some(if is_own { member.node.endpoint() } else { endpoint.clone() });
        let caught_up = if is_own { Some(runtime::now()) } else { member.caught_up.borrow().get(&key).copied() };
        ReplicaState {
            id: key.id,
            directory: key.directory,
            endpoint: endpoint.filter(|it| *it != Endpoint::default()).map(|it| (it.listener, it.address)),
            log_end: log_end(member, key),
            last_fetch_ms: heard(member, key).map(wall_clock),
            last_caught_up_ms: caught_up.map(wall_clock),
        }
    };
    let membership = member.membership();
    let (voters, observers): (Vec<_>, Vec<_>) = membership.nodes().partition(|(key, _)| is_voter(member, **key));
    let [voters, observers] =
        [voters, observers].map(|nodes| nodes.into_iter().map(|(key, endpoint)| replica(*key, endpoint)).collect());
    let (leader, committed_end) = (member.leader().map(|(key, _)| key.id), member.machine.applied().next_index());
    QuorumState { leader, term: member.term(), committed_end, voters, observers }
}

pub fn is_voter(member: &Member, key: NodeKey) -> bool {
    member.membership().voter_ids().any(|voter| voter == key)
}

fn log_end(member: &Member, key: NodeKey) -> Option<u64> {
    let metrics = member.metrics();
    let last = match key == member.own.key {
        true => metrics.last_log_index,
        false => metrics.replication.as_ref()?.get(&key)?.index(),
    };
    last.map(|index| index + 1)
}

/// When the last request that `key` answered was sent.
pub fn heard(member: &Member, key: NodeKey) -> Option<Instant> {
    match key == member.own.key {
        true => Some(runtime::now()),
        false => member.metrics().heartbeat.as_ref()?.get(&key)?.map(|at| *at),
    }
}

pub fn is_responsive(member: &Member, key: NodeKey) -> bool {
    heard(member, key).is_some_and(|at| at.elapsed() < member.node.election_timeout)
}

/// Whether `key` answers, and has the log up to `end`.
pub fn has_reached(member: &Member, key: NodeKey, end: u64) -> bool {
    is_responsive(member, key) && log_end(member, key) >= Some(end)
}

pub fn note_who_is_caught_up(member: &Member) {
    let (membership, mut caught_up) = (member.membership(), member.caught_up.borrow_mut());
    let committed_end = member.machine.applied().next_index();
    caught_up.retain(|key, _| membership.get_node(key).is_some());
    let whole = membership.nodes().filter(|(key, _)| log_end(member, **key) >= Some(committed_end));
    caught_up.extend(whole.filter_map(|(&key, _)| Some((key, heard(member, key)?))));
}

pub fn best_follower(member: &Member) -> Option<NodeKey> {
    let others = member.membership().voter_ids().filter(|&key| key != member.own.key).collect::<Vec<_>>();
    others.into_iter().max_by_key(|&key| (is_responsive(member, key), log_end(member, key), heard(member, key)))
}
