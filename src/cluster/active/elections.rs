//! Drives the elections that go by the candidates' logs.
//!
//! A candidate answers only once its shards know that the partition has no leader, so its log end cannot move
//! afterwards. Missing candidates are waited for from the first answer on.

use super::office::Office;
use crate::controller::{Controller, Election, LogEnd};
use crate::runtime::{self, Instant};
use crate::types::{BrokerId, PartitionKey};
use futures_util::future::join_all;
use std::{collections::BTreeMap, time::Duration};

const WAIT_FOR_CANDIDATES: Duration = Duration::from_secs(5);
const ROUND_INTERVAL: Duration = Duration::from_secs(1);

type Answer = (BrokerId, i64, LogEnd);

pub async fn run(office: &Office) {
    let mut first_answers = BTreeMap::<PartitionKey, (Election, Instant)>::new();
    loop {
        let changed = office.roster.changed();
        let (index, image) = office.committed();
        let elections = Controller::new(image).elections();
        if elections.is_empty() {
            first_answers.clear();
            changed.await;
            continue;
        }
        let began = runtime::now();
        let answers = ask(office, index, &elections).await;

        let (earlier, mut ballots) = (std::mem::take(&mut first_answers), Vec::new());
        for (election, answers) in elections.into_iter().zip(answers).filter(|(_, answers)| !answers.is_empty()) {
            let same = earlier.get(&election.key).filter(|(earlier, _)| *earlier == election);
            let first = same.map_or(began, |(_, first)| *first);
            first_answers.insert(election.key, (election.clone(), first));
            ballots.push((election, answers, began - first >= WAIT_FOR_CANDIDATES));
        }
        if !ballots.is_empty() {
            let elect = move |controller: &mut Controller| {
                controller
                    .elect_all(ballots.iter().map(|(election, answers, waited)| (election, &answers[..], *waited)));
            };
            _ = office.decide(elect).await;
        }
        runtime::timeout(ROUND_INTERVAL, changed).await;
    }
}

/// Puts one question to each live candidate, and sorts the answers by election.
async fn ask(office: &Office, index: u64, elections: &[Election]) -> Vec<Vec<Answer>> {
    let mut candidacies = BTreeMap::<BrokerId, Vec<usize>>::new();
    for (number, election) in elections.iter().enumerate() {
        election.candidates.iter().for_each(|id| candidacies.entry(*id).or_default().push(number));
    }
    let ask_one = async |(id, numbers): (BrokerId, Vec<usize>)| {
        let presence = office.roster.get(id).filter(|presence| !presence.broker().fenced)?;
        let (session, keys) = (presence.session()?, numbers.iter().map(|number| elections[*number].key).collect());
        let ends = runtime::timeout(office.settings.session_timeout, session.log_ends(index, keys)).await??;
        Some((presence.broker(), numbers, ends))
    };
    let mut answers = vec![Vec::new(); elections.len()];
    for (broker, numbers, ends) in join_all(candidacies.into_iter().map(ask_one)).await.into_iter().flatten() {
        for (number, end) in numbers.into_iter().zip(ends) {
            answers[number].extend(end.map(|end| (broker.id, broker.epoch, end)));
        }
    }
    answers
}
