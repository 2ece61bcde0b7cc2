//! What the active controller does with a broker's requests.

use super::office::Office;
use crate::cluster::message::{Outcome, Request, Response, Undecided};
use crate::controller::Command;
use crate::metadata::Broker;
use crate::quorum::{QuorumState, ReplicaState, VoterError};
use crate::runtime;
use crate::types::DirectoryId;
use std::time::Duration;

/// How long an answer waits for the other brokers, since a client uses a new topic at once and on any of them.
const SPREAD_TIME_MAX: Duration = Duration::from_millis(50);
/// How long a stopping broker stays until the others know whom to send its clients to.
const STOP_SPREAD_TIME_MAX: Duration = Duration::from_secs(1);

pub async fn perform(office: &Office, from: &Broker, request: Request) -> Outcome {
    let done = match request {
        Request::Command(command) => decide(office, command).await,
        Request::Stop => begin_stop(office, from).await,
        Request::DescribeQuorum => office.decide(|_| ()).await.map(|_| (Response::Quorum(describe(office)), 0)),
        Request::AddVoter(voter) => change_voters(office, office.quorum.add_voter(voter)).await,
        Request::RemoveVoter(id, directory) => change_voters(office, office.quorum.remove_voter(id, directory)).await,
    };
    done.map_or_else(Outcome::Undecided, |(response, index)| Outcome::Done { response, index })
}

async fn decide(office: &Office, command: Command) -> Result<(Response, u64), Undecided> {
    let is_for_clients = !matches!(
        command,
        Command::CatchUp(_) | Command::ChangeInSync(_) | Command::SwitchPlaces(_) | Command::ReserveProducerIds(_)
    );
    let (reply, index) = office.decide(|controller| controller.decide(command, runtime::random_u128)).await?;
    if is_for_clients {
        office.roster.spread(index, SPREAD_TIME_MAX).await;
    }
    Ok((Response::Reply(reply), index))
}

async fn begin_stop(office: &Office, &Broker { id, epoch, .. }: &Broker) -> Result<(Response, u64), Undecided> {
    let stopping = office.decide(move |controller| {
        if controller.image().brokers.get(&id).is_some_and(|broker| broker.epoch == epoch) {
            controller.begin_stop(id);
        }
    });
    let ((), index) = stopping.await?;
    office.roster.spread(index, STOP_SPREAD_TIME_MAX).await;
    Ok((Response::Stopping, index))
}

async fn change_voters(
    office: &Office,
    change: impl Future<Output = Result<(), VoterError>>,
) -> Result<(Response, u64), Undecided> {
    if office.quorum.office() != Some(office.term) {
        return Err(Undecided::NotTaken);
    }
    Ok((Response::VotersChanged(change.await), 0))
}

/// The quorum, with the brokers that are not in it as further observers.
fn describe(office: &Office) -> QuorumState {
    let (mut state, (index, _)) = (office.quorum.describe(), office.committed());
    for presence in office.roster.all().into_iter().filter(|presence| presence.session().is_some()) {
        let broker = presence.broker();
        if state.voters.iter().chain(&state.observers).all(|replica| replica.id != broker.id) {
            let heard_ms = runtime::wall_clock_ms() - runtime::millis(presence.silence.length());
            state.observers.push(ReplicaState {
                id: broker.id,
                directory: broker.directories.first().map_or(DirectoryId(0), |directory| directory.id),
                endpoint: None,
                log_end: Some(presence.published() + 1),
                last_fetch_ms: Some(heard_ms),
                last_caught_up_ms: (presence.published() >= index).then_some(heard_ms),
            });
        }
    }
    state
}
