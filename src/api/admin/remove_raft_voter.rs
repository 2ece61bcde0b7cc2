//! RemoveRaftVoter, version 0.

use super::controller::with_cluster;
use super::error::{self, Failure};
use super::wire::read_voter;
use crate::api::Context;
use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

pub(super) async fn handle(context: &Context, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let (code, message) = error::to_wire(remove(context, request).await.as_ref().err());
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn remove(context: &Context, request: RemoveRaftVoterRequest) -> Result<(), Failure> {
    let (id, directory) =
        read_voter(&context.image(), request.cluster_id.as_deref(), request.voter_id, request.voter_directory_id)?;
    Ok(with_cluster(context, async move |cluster| cluster.remove_voter(id, directory).await).await??)
}
