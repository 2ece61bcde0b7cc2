//! Keeps a member in its place: while it hears no leader, or the membership is not as it should be, it looks for the
//! leader and asks to be taken in. The same survey tells it of a later era, or that it is in the wrong cluster.

use super::describe::is_voter;
use super::member::Member;
use super::messages::{Addressee, Call, Joiner, Request};
use super::survey::{Survey, Wait};
use super::{QuorumError, pool};
use crate::runtime;

pub async fn survey(member: &Member) -> Result<Survey, QuorumError> {
    let membership = member.membership();
    let members = membership.voter_ids().filter_map(|key| Some((key.id, member.address_of(key)?))).collect();
    let survey = Survey::take(&member.node, members).await;
    survey.check_cluster(&member.node).map(|()| survey)
}

pub async fn run(member: &Member, mut last: Survey) -> QuorumError {
    let (node, mut wait) = (&member.node, Wait::begin());
    // Until then, the listed controllers may yet turn out to be another cluster's.
    let mut is_confirmed = node.lists_only_itself();
    loop {
        is_confirmed |= last.majority().is_some();
        match lacks(member) {
            None if is_confirmed => {
                if !is_voter(member, member.own.key) {
                    tracing::warn!(
                        "This controller only observes, so it adds no safety; kafka-metadata-quorum.sh add-controller makes it a voter"
                    );
                }
                node.changed.until(|| lacks(member).is_some()).await;
                wait = Wait::begin();
                // An election usually settles it.
                runtime::sleep(node.election_timeout / 4).await;
            }
            lack => {
                if lack.is_some() {
                    ask_leader(member, &last).await;
                }
                let absent = last.absent().map(|absent| format!("; no answer from {absent}")).unwrap_or_default();
                wait.report(&format!("{}{absent}", lack.unwrap_or("for the other listed controllers to join")));
                wait.pause(node.election_timeout / 2).await;
            }
        }
        if !is_confirmed || lacks(member).is_some() {
            match survey(member).await {
                Ok(survey) => last = survey,
                Err(error) => return error,
            }
        }
    }
}

/// What this member waits for.
fn lacks(member: &Member) -> Option<&'static str> {
    let (membership, own) = (member.membership(), member.own.key);
    let has_seat = || wants_vote(member) || membership.voter_ids().any(|voter| voter.id == own.id);
    match member.leader() {
        Some((leader, _)) if leader == own => None,
        _ if membership.get_node(&own) != Some(&member.node.endpoint()) => Some("for the leader to take this node in"),
        None => Some("for the controllers to elect a leader"),
        Some(_) if !is_voter(member, own) && has_seat() => {
            Some("to become a voter, which needs this node's former self to be gone")
        }
        Some(_) => None,
    }
}

fn wants_vote(member: &Member) -> bool {
    let node = &member.node;
    let is_unseated = node.charter.borrow().as_ref().is_some_and(|charter| charter.unseated.contains(&node.id));
    !member.log.was_voter() && (is_unseated || node.listed.iter().any(|listed| listed.id == Some(node.id)))
}

async fn ask_leader(member: &Member, survey: &Survey) {
    let node = &member.node;
    let peers = survey.statuses().filter(|status| status.charter.as_ref().is_some_and(|it| it.era == member.own.era));
    // A leader's word on itself is the freshest.
    let named = peers.filter_map(|status| Some((status.key, status.leader.as_ref()?)));
    let Some((_, (key, address))) = named.max_by_key(|(teller, (leader, _))| teller == leader) else { return };
    if *key != member.own.key {
        let joiner = Joiner { key: member.own.key, endpoint: node.endpoint(), wants_vote: wants_vote(member) };
        let request = Request::Call(Addressee { key: *key, ..member.own }, Call::Join(joiner));
        _ = pool::request(node, &node.locate(key.id, address), &request, node.election_timeout * 4).await;
    }
}
