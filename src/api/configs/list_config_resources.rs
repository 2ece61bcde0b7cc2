//! ListConfigResources 0-1. Version 0 lists only subscriptions to client metrics, of which there are none.

use super::resource::{BROKER, TOPIC, WITHOUT_SETTINGS};
use crate::api::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

pub(super) async fn handle(context: &Context, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let kinds = request.resource_types;
    if kinds.iter().any(|kind| ![TOPIC, BROKER].contains(kind) && !WITHOUT_SETTINGS.contains(kind)) {
        return ListConfigResourcesResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let wanted = |kind| context.version >= 1 && (kinds.is_empty() || kinds.contains(&kind));
    let resource =
        |kind, name: String| ConfigResource::default().with_resource_type(kind).with_resource_name(name.into());
    let image = context.image();
    let mut resources = Vec::new();
    if wanted(BROKER) {
        resources.extend(image.live_brokers().map(|broker| resource(BROKER, broker.id.to_string())));
    }
    if wanted(TOPIC) {
        resources.extend(image.topics().map(|topic| resource(TOPIC, topic.name.to_string())));
    }
    ListConfigResourcesResponse::default().with_config_resources(resources)
}
