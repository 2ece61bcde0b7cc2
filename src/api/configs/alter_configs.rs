//! AlterConfigs 0-2: replaces all of a resource's keys, so those left out revert.
//!
//! Unlike Kafka, it refuses unknown broker keys and those whose change would not take effect.

use super::change::{self, Change, Others};
use super::error::{self, Failure};
use crate::{api::Context, config::Edit};
use kafka_protocol::messages::alter_configs_request::AlterableConfig;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

pub(super) async fn handle(context: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let changes = request.resources.iter().map(|resource| Change {
        kind: resource.resource_type,
        name: &resource.resource_name,
        edits: resource.configs.iter().map(edit).collect(),
    });
    let outcomes = change::apply(context, changes.collect(), Others::Removed, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, outcome)| {
        let (code, message) = error::to_wire(outcome.as_ref().err());
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(config: &AlterableConfig) -> Result<(String, Edit), Failure> {
    Ok((config.name.to_string(), Edit::Set(config.value.as_ref().ok_or(Failure::NullValue)?.to_string())))
}
