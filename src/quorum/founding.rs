//! How a node with an empty log gets a cluster: it joins the one that exists, or helps to found one.
//!
//! The listed controller with the lowest id founds it, and only when all of them answer, list the same nodes, and have
//! never been in a cluster. Its charter is durable before anyone hears of it, so a crash at any point leaves either
//! nothing or a charter that the others take up.

use super::identity::{Charter, Endpoint, NodeKey};
use super::messages::Status;
use super::node::Node;
use super::survey::{Survey, Wait};
use super::{QuorumError, Term};
use crate::runtime;
use crate::types::ClusterId;
use std::path::Path;
use std::time::Duration;

const PAUSE_MAX: Duration = Duration::from_millis(100);

pub fn charter(founders: Vec<(NodeKey, Endpoint)>) -> Charter {
    Charter { cluster: ClusterId::from_random(runtime::random_u128()), era: Term(0), founders, unseated: Vec::new() }
}

pub async fn find_or_found(node: &Node, dir: &Path) -> Result<Charter, QuorumError> {
    let mut wait = Wait::begin().report_now();
    loop {
        let survey = Survey::take(node, Vec::new()).await;
        survey.check_cluster(node)?;
        if node.cluster.get().is_some() && survey.absent().is_none() && survey.statuses().all(|it| it.key.id == node.id)
        {
            return Err(QuorumError::Empty { path: dir.into() });
        }
        match decide(node, &survey) {
            Ok(charter) => return Ok(charter),
            Err(what) => wait.report(&what),
        }
        wait.pause(PAUSE_MAX).await;
    }
}

/// Resolves once every listed controller has answered, and no other is in a cluster.
pub async fn until_all_are_new(node: &Node) {
    let mut wait = Wait::begin().report_now();
    loop {
        let survey = Survey::take(node, Vec::new()).await;
        let is_new =
            |status: &Status| status.key.id == node.id || (status.cluster.is_none() && status.charter.is_none());
        match survey.absent() {
            _ if !survey.statuses().all(is_new) => {}
            Some(absent) => wait.report(&for_all(&absent)),
            None => return,
        }
        wait.pause(PAUSE_MAX).await;
    }
}

fn for_all(absent: &str) -> String {
    format!("for every listed controller, to found a cluster or join theirs: {absent}")
}

/// The error says what the node waits for.
fn decide(node: &Node, survey: &Survey) -> Result<Charter, String> {
    let charters = || survey.statuses().filter_map(|status| status.charter.as_ref());
    let known = node.cluster.get().or(survey.majority());
    let mut clusters = survey.statuses().filter_map(|status| status.cluster).chain(charters().map(|it| it.cluster));
    if let Some(cluster) = known.or_else(|| clusters.next()) {
        if let Some(other) = clusters.find(|&other| known.is_none() && other != cluster) {
            return Err(format!("for the listed controllers to agree: some are in cluster {cluster}, some in {other}"));
        }
        let latest = charters().filter(|charter| charter.cluster == cluster).max_by_key(|charter| charter.era);
        let absent = survey.absent().unwrap_or_else(|| "none has it. Restore one from a backup".into());
        return latest.cloned().ok_or_else(|| format!("for a controller with the log of cluster {cluster}: {absent}"));
    }

    if let Some(absent) = survey.absent() {
        return Err(for_all(&absent));
    }
    let answers = survey.0.iter().filter_map(|answer| Some((answer.status.as_ref().ok()?, answer.address.clone())));
    let mut founders: Vec<_> = answers
        .map(|(status, address)| (status.key, Endpoint { listener: status.listener.clone(), address }))
        .collect();
    founders.sort_by_key(|(key, _)| *key);
    founders.dedup_by_key(|(key, _)| *key);
    let ids: Vec<_> = founders.iter().map(|(key, _)| key.id).collect();
    if let Some(twins) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("for each listed controller to have its own node.id: two have {}", twins[0]));
    }
    node.founders.replace(ids.clone());
    if founders[0].0 != node.key.get() {
        return Err(format!("for node {} to found the cluster", ids[0]));
    }
    match survey.statuses().find(|status| status.key.id != node.id && status.founders != ids) {
        Some(other) => Err(format!("for node {} to reach the same controllers that this node lists", other.key.id)),
        None => Ok(charter(founders)),
    }
}
