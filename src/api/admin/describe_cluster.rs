//! DescribeCluster, versions 0 to 2.

use super::reach::Reach;
use super::wire::{CLUSTER_OPERATIONS, operations_if, text};
use crate::api::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(context: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return response.with_error_code(error.code()).with_error_message(Some(text("This is a broker's endpoint.")));
    }
    let image = context.image();
    let reach = Reach::new(context, &image);
    let brokers = reach.brokers(request.include_fenced_brokers).map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
            .with_is_fenced(broker.fenced && request.include_fenced_brokers)
    });
    let operations = operations_if(request.include_cluster_authorized_operations, CLUSTER_OPERATIONS);
    response
        .with_cluster_id(image.cluster_id.to_string().into())
        .with_controller_id(reach.controller())
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
