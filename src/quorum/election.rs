//! When to send heartbeats, stand for election and resign. openraft decides who wins; no safety rests on these times.
//!
//! - A follower stands once its leader is silent for the election timeout, or at once if the leader's process is gone.
//! - It first asks for pre-votes, which those who still hear the leader refuse.
//! - A lone voter needs no timer.

use super::identity::NodeKey;
use super::member::Member;
use super::raft::{self, Types, Vote};
use super::{Term, describe, pool};
use crate::peer::LinkError;
use crate::runtime::{self, Instant};
use futures_util::future::select;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;

const HEARTBEATS_PER_TIMEOUT: u32 = 5;
/// How many election timeouts one write to the leader's own disk may take.
const STALLED_TIMEOUTS_MAX: u32 = 10;
/// Voters stand one after another, so that the first has usually won before the second begins.
const STAGGER: Duration = Duration::from_millis(40);
const RETRY_MIN: Duration = Duration::from_millis(10);
/// How long an election may take before the next. It doubles each time, so that slow disks elect a leader too.
const PATIENCE_MIN: Duration = Duration::from_millis(100);
/// A killed process's listener may take connections for a little longer, and then resets them.
const PROBE_TIME: Duration = Duration::from_millis(50);
const PROBES: usize = 10;
const BROKEN_PROBES_MAX: usize = 3;

pub async fn run(member: &Member) -> ! {
    let (mut patience, mut pause) = (PATIENCE_MIN, stagger(member));
    loop {
        let term = member.term();
        if member.leading().is_some() {
            _ = member.during(term, lead(member, term)).await;
            // Broken links make the followers look, in case nobody has taken over.
            member.node.pool.clear();
            patience = PATIENCE_MIN;
        } else {
            let moved_on = member.node.changed.until(|| member.term() != term || member.leading().is_some());
            select(pin!(moved_on), pin!(follow(member, term, pause, &mut patience))).await;
        }
        pause = up_to_twice(patience);
        patience = (patience * 2).min(member.node.election_timeout * 8);
    }
}

async fn lead(member: &Member, term: Term) {
    let (node, timeout) = (&member.node, member.node.election_timeout);
    let (mut silence, mut acknowledged) = (Silence::default(), runtime::now());
    while !member.must_resign(term) {
        node.changed.until(|| member.has_company() || member.resignation(term).is_some()).await;
        _ = member.raft.trigger().heartbeat().await;
        silence.wait(timeout / HEARTBEATS_PER_TIMEOUT).await;
        describe::note_who_is_caught_up(member);
        let is_sole_voter = member.membership().voter_ids().eq([member.own.key]);
        let last = if is_sole_voter { Some(runtime::now()) } else { member.metrics().last_quorum_acked.map(|at| *at) };
        acknowledged = acknowledged.max(last.unwrap_or_default());
        if silence.since(acknowledged) > timeout * 2 {
            tracing::warn!("Resigning as the controllers' leader: most of the voters do not answer");
            member.end_office(term, Duration::ZERO);
        } else if member.log.stalled_for() > timeout * STALLED_TIMEOUTS_MAX && !is_sole_voter {
            // The others commit without it, and its queue would grow for ever.
            tracing::warn!("Resigning as the controllers' leader: the disk of the metadata log does not answer");
            hand_over(member).await;
        }
    }
    // openraft's leader never steps down by itself, but does on granting a vote in a later term.
    let (vote, last_log_id) = (Vote::new(term.0 + 1, NodeKey::NOBODY), Some(raft::log_id(term.0 + 1, 0)));
    let leadership_transfer_from = Some(Vote::new_committed(term.0, member.own.key));
    _ = member.raft.vote(VoteRequest { vote, last_log_id, leadership_transfer_from }).await;
    std::future::pending().await
}

async fn follow(member: &Member, term: Term, mut pause: Duration, patience: &mut Duration) {
    let (node, mut retry) = (&member.node, RETRY_MIN);
    loop {
        if let Some(leader) = member.contact.leader(term) {
            *patience = PATIENCE_MIN;
            select(pin!(until_silent(member)), pin!(until_gone(member, leader))).await;
            member.contact.lose(term);
            node.changed.notify_all();
            (pause, retry) = (stagger(member), RETRY_MIN);
        }
        if runtime::timeout(pause, node.changed.until(|| member.contact.leader(term).is_some())).await.is_none() {
            stand(member, term).await;
            (pause, retry) = (up_to_twice(retry), (retry * 2).min(node.election_timeout / 4));
        }
    }
}

async fn until_silent(member: &Member) {
    let (timeout, mut silence) = (member.node.election_timeout, Silence::default());
    while let Some((_, heard)) = member.contact.last()
        && let Some(left) = timeout.checked_sub(silence.since(heard)).filter(|left| !left.is_zero())
    {
        silence.wait(left.min(timeout / 3)).await;
    }
}

async fn until_gone(member: &Member, leader: NodeKey) {
    loop {
        member.contact.suspicion.raised().await;
        let Some(address) = member.address_of(leader) else { continue };
        let mut broken = 0;
        for _ in 0..PROBES {
            match pool::greet(&member.node, &address, PROBE_TIME).await {
                Ok(status) if status.key == leader && status.leader.as_ref().is_some_and(|(key, _)| *key == leader) => {
                    break;
                }
                Err(LinkError::Io(error)) => match error.kind() {
                    ErrorKind::ConnectionRefused => return,
                    ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => broken += 1,
                    ErrorKind::TimedOut => {}
                    // Such as having no descriptor left, which says nothing about the leader.
                    _ => break,
                },
                Err(LinkError::Closed) => broken += 1,
                _ => return,
            }
            if broken == BROKEN_PROBES_MAX {
                return;
            }
        }
    }
}

async fn stand(member: &Member, term: Term) {
    // Raft may be syncing a vote. This waits for that, so that requests to stand do not pile up behind it.
    let is_current = end_lease(member).await.is_some_and(|vote| vote.leader_id.term == term.0);
    if is_current && member.contact.leader(term).is_none() && runtime::now() >= member.contact.reticent_until.get() {
        _ = member.raft.trigger().elect(true).await;
    }
}

/// Makes Raft willing to vote, as a leader's transfer to nobody would. Gives its vote.
async fn end_lease(member: &Member) -> Option<Vote> {
    let vote = member.raft.with_raft_state(|state| *state.vote_ref()).await.ok()?;
    if vote.committed && vote.leader_id.voted_for != member.own.key {
        _ = member.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, NodeKey::NOBODY, None)).await;
    }
    Some(vote)
}

/// Whether a leader other than `candidate` was heard so lately that the candidate must be cut off from it.
fn is_loyal(member: &Member, candidate: NodeKey) -> bool {
    let is_recent = |(_, at): (_, Instant)| at.elapsed() < member.node.election_timeout * 3 / 4;
    member.contact.leader(member.term()).is_some_and(|leader| leader != candidate)
        && member.contact.last().is_some_and(is_recent)
}

pub async fn answer_pre_vote(member: &Member, request: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    if is_loyal(member, request.vote.leader_id.voted_for) {
        return Some(VoteResponse::new(member.metrics().vote, None, false));
    }
    end_lease(member).await?;
    let response = member.raft.pre_vote(request).await.ok()?;
    if response.vote_granted {
        member.contact.reticent_until.update(|until| until.max(runtime::now() + STAGGER));
    }
    Some(response)
}

pub async fn answer_vote(member: &Member, request: VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    // The candidate has raised its term, which ends the old one whatever this node says.
    if request.vote.leader_id.term > member.term().0 {
        end_lease(member).await?;
    }
    member.raft.vote(request).await.ok()
}

/// Gives the leadership to the voter that is best placed, and waits until it has taken over or a timeout has passed.
pub async fn hand_over(member: &Member) {
    let (node, timeout) = (&member.node, member.node.election_timeout);
    member.contact.reticent_until.set(runtime::now() + timeout * 2);
    let (Some(term), Some(heir)) = (member.leading(), describe::best_follower(member)) else { return };
    member.end_office(term, timeout / 2);
    _ = member.raft.trigger().transfer_leader(heir).await;
    runtime::timeout(timeout, node.changed.until(|| member.contact.leader(member.term()).is_some())).await;
}

fn stagger(member: &Member) -> Duration {
    let lost = member.contact.last().map(|(leader, _)| leader);
    let ahead = member.membership().voter_ids().filter(|key| *key < member.own.key && Some(key.id) != lost).count();
    STAGGER * ahead as u32
}

fn up_to_twice(least: Duration) -> Duration {
    least + least * (runtime::random() % 1024) as u32 / 1024
}

/// Counts only the time in which this thread was running, so that it does not blame others for its own stall.
#[derive(Default)]
struct Silence(Duration);

impl Silence {
    async fn wait(&mut self, step: Duration) {
        runtime::sleep(step).await;
        self.0 += step;
    }

    fn since(&mut self, heard: Instant) -> Duration {
        self.0 = self.0.min(heard.elapsed());
        self.0
    }
}
