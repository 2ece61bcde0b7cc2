//! IncrementalAlterConfigs 0-1: sets and deletes keys, and appends to and subtracts from lists.
//!
//! Unlike Kafka, it refuses unknown broker keys and those whose change would not take effect.

use super::change::{self, Change, Others};
use super::error::{self, Failure};
use crate::{api::Context, config::Edit};
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

pub(super) async fn handle(
    context: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| Change {
        kind: resource.resource_type,
        name: &resource.resource_name,
        edits: resource.configs.iter().map(edit).collect(),
    });
    let outcomes = change::apply(context, changes.collect(), Others::Kept, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (code, message) = error::to_wire(outcome.as_ref().err());
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(config: &AlterableConfig) -> Result<(String, Edit), Failure> {
    let value = || config.value.as_deref().map(String::from).ok_or(Failure::NullValue);
    let edit = match config.config_operation {
        0 => Edit::Set(value()?),
        1 => Edit::Delete,
        2 => Edit::Append(value()?),
        3 => Edit::Subtract(value()?),
        other => return Err(Failure::Operation(other)),
    };
    Ok((config.name.to_string(), edit))
}
