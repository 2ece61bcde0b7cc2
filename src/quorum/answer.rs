//! Answers another controller's requests. A request that breaks Raft's rules closes the link, and never reaches Raft.

use super::format::{Ballot, Position, StoredEntry};
use super::member::Member;
use super::messages::{Call, Reply, Request};
use super::node::Node;
use super::pool::within;
use super::raft::Snapshot;
use super::{contents, election, voters};
use crate::metadata::{Image, Record, check_readable};
use crate::peer::{Link, LinkError};
use crate::runtime;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest};
use std::time::Duration;

/// A host that lost power never closes its links.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// Leaves room to count on.
const NUMBER_MAX: u64 = 1 << 62;

pub async fn serve(node: &Node, link: Link) {
    while let Ok(request) = within(IDLE_MAX.max(node.election_timeout * 4), link.receive()).await {
        let Some(reply) = answer(node, &link, request).await else { break };
        if within(IDLE_MAX, link.send(&reply)).await.is_err() {
            break;
        }
    }
    if let Some(member) = node.member() {
        member.contact.link_broke(link.peer.node);
    }
}

async fn answer(node: &Node, link: &Link, request: Request) -> Option<Reply> {
    match request {
        Request::Greet(status) => node.hear(&status),
        Request::Call(to, call) => {
            node.hear_of(to);
            if let Some(member) = node.member().filter(|member| member.own == to && !node.is_superseded.get()) {
                return perform(&member, link, call).await;
            }
        }
    }
    Some(Reply::Status(node.status()))
}

async fn perform(member: &Member, link: &Link, call: Call) -> Option<Reply> {
    let raft = &member.raft;
    match call {
        Call::Append { leader, previous, entries, committed } => {
            let follows = |last: Option<Position>, next: Position| {
                last.is_some_and(|last| last.term <= next.term && last.index + 1 == next.index)
            };
            check_leader(member, leader, previous)?;
            check_leader(member, leader, committed)?;
            let last =
                entries.iter().try_fold(previous, |last, next| follows(last, next.id).then_some(Some(next.id)))?;
            check_leader(member, leader, last)?;
            entries.iter().try_for_each(|entry| check_records(member, entry.records()))?;
            let entries = entries.into_iter().map(StoredEntry::into_entry).collect::<Result<_, _>>().ok()?;
            member.hear_leader(leader.into());
            let (prev_log_id, leader_commit) = (previous.map(Into::into), committed.map(Into::into));
            let request = AppendEntriesRequest { vote: leader.into(), prev_log_id, entries, leader_commit };
            raft.append_entries(request).await.ok().map(Into::into)
        }
        Call::Snapshot { leader, head, pieces } => {
            check_leader(member, leader, Some(head.last?))?;
            let snapshot =
                Snapshot { meta: head.try_into().ok()?, snapshot: receive_image(member, link, pieces).await? };
            member.hear_leader(leader.into());
            Some(Reply::Ballot(raft.install_full_snapshot(leader.into(), snapshot).await.ok()?.vote.into()))
        }
        Call::PreVote(candidacy) | Call::Vote(candidacy) if !is_candidate(member, candidacy.ballot) => None,
        Call::PreVote(candidacy) => election::answer_pre_vote(member, candidacy.into()).await.map(Into::into),
        Call::Vote(candidacy) => election::answer_vote(member, candidacy.into()).await.map(Into::into),
        Call::Transfer { leader, to, last } => {
            check_leader(member, leader, last)?;
            let request = TransferLeaderRequest::new(leader.into(), to, last.map(Into::into));
            raft.handle_transfer_leader(request).await.ok().map(|_| Reply::Done)
        }
        Call::Join(joiner) => {
            // The joiner sees the outcome in the log, and asks again.
            _ = voters::admit(member, joiner).await;
            Some(Reply::Done)
        }
    }
}

async fn receive_image(member: &Member, link: &Link, pieces: u64) -> Option<Image> {
    let mut image = Image::new(member.own.cluster);
    link.send(&Reply::Done).await.ok()?;
    for _ in 0..pieces {
        let records: Result<Vec<Record>, LinkError> = within(IDLE_MAX, link.receive()).await;
        let records = records.ok()?;
        check_records(member, &records)?;
        contents::replay(&mut image, &records).ok()?;
        runtime::pace().await;
    }
    Some(image)
}

/// Whether another node can have won `leader`, and have `position` in its log.
fn check_leader(member: &Member, leader: Ballot, position: Option<Position>) -> Option<()> {
    let is_reachable = position.is_none_or(|at| at.term <= leader.term && at.index < NUMBER_MAX);
    (is_reachable && leader.won && leader.term < NUMBER_MAX && leader.candidate != member.own.key).then_some(())
}

fn is_candidate(member: &Member, ballot: Ballot) -> bool {
    !ballot.won && ballot.term < NUMBER_MAX && ballot.candidate != member.own.key
}

fn check_records(member: &Member, records: &[Record]) -> Option<()> {
    check_readable(records, member.node.profile.feature_levels).map_err(|error| member.node.fail(error.into())).ok()
}
