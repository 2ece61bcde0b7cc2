//! AddRaftVoter, versions 0 and 1. The answer always waits for the commit.

use super::controller::{request_timeout, with_cluster};
use super::error::{self, Failure};
use super::wire::read_voter;
use crate::api::Context;
use crate::peer::Address;
use crate::quorum::NewVoter;
use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};

pub(super) async fn handle(context: &Context, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let (code, message) = error::to_wire(add(context, request).await.as_ref().err());
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn add(context: &Context, request: AddRaftVoterRequest) -> Result<(), Failure> {
    let (id, directory) =
        read_voter(&context.image(), request.cluster_id.as_deref(), request.voter_id, request.voter_directory_id)?;
    if request.listeners.is_empty() {
        return Err(Failure::Malformed("A voter needs a listener."));
    }
    let endpoints = (request.listeners.iter())
        .map(|listener| (listener.name.to_string(), Address { host: listener.host.to_string(), port: listener.port }));
    let timeout_ms = request_timeout(request.timeout_ms).as_millis() as u32;
    let voter = NewVoter { id, directory, endpoints: endpoints.collect(), timeout_ms };
    Ok(with_cluster(context, async |cluster| cluster.add_voter(voter).await).await??)
}
