//! ListPartitionReassignments, version 0, which Kafka's topics tool calls to describe a topic. Nothing can start a
//! reassignment, so none is ever in progress.

use crate::api::Context;
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

pub(super) async fn handle(_: &Context, _: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}
