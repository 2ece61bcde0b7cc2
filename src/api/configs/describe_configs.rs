//! DescribeConfigs 1-4.
//!
//! Unlike Kafka, it answers a repeated resource once, with every key that was asked for, and describes no groups,
//! loggers or client metrics. Until it is set, `min.insync.replicas` is a default, not a cluster-wide value.

use super::error::{self, Failure};
use super::{agreed, resource};
use crate::api::Context;
use crate::config::{self, Described, Settings, Synonym};
use crate::controller::ConfigResource;
use crate::{controller::Refusal, metadata::Image, runtime};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use std::collections::{BTreeMap, BTreeSet};

pub(super) async fn handle(context: &Context, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let image = context.image();
    let mut filters = filters(&request.resources);
    let mut results = Vec::new();
    for DescribeConfigsResource { resource_type, resource_name, .. } in &request.resources {
        let Some(filter) = filters.remove(&(*resource_type, resource_name.as_str())) else { continue };
        let outcome = describe(context.settings(), &image, *resource_type, resource_name);
        let (code, message) = error::to_wire(outcome.as_ref().err());
        let wanted = |described: &Described| filter.as_ref().is_none_or(|keys| keys.contains(&*described.name));
        let configs = outcome.into_iter().flatten().filter(wanted).map(|described| entry(described, &request));
        let result = DescribeConfigsResult::default()
            .with_resource_type(*resource_type)
            .with_resource_name(resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(configs.collect());
        results.push(result);
        runtime::pace().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

/// The keys asked for. `None` is all of them.
type Filter<'a> = Option<BTreeSet<&'a str>>;

fn filters(resources: &[DescribeConfigsResource]) -> BTreeMap<(i8, &str), Filter<'_>> {
    let mut filters = BTreeMap::new();
    for resource in resources {
        let name = (resource.resource_type, resource.resource_name.as_str());
        let filter = filters.entry(name).or_insert(Some(BTreeSet::new()));
        match (filter.as_mut(), resource.configuration_keys.as_deref()) {
            (Some(wanted), Some(keys @ [_, ..])) => wanted.extend(keys.iter().map(StrBytes::as_str)),
            _ => *filter = None,
        }
    }
    filters
}

fn describe(settings: &Settings, image: &Image, kind: i8, name: &str) -> Result<Vec<Described>, Failure> {
    Ok(match resource::parse(kind, name, settings.node_id)? {
        ConfigResource::Topic(name) => {
            let topic = image.topic_named(&name).ok_or(Refusal::UnknownTopic)?;
            agreed::describe_topic(settings, image, &topic.config, topic.replication_factor())
        }
        ConfigResource::Broker(_) => agreed::describe_broker(settings, image),
        ConfigResource::Cluster => config::describe_cluster(settings, image.cluster_config()),
    })
}

fn entry(described: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonym = |Synonym { name, value, source }| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_static_str(name))
            .with_value(value.map(StrBytes::from))
            .with_source(source as i8)
    };
    let synonyms = if request.include_synonyms { described.synonyms } else { Vec::new() };
    let documentation = described.documentation.filter(|_| request.include_documentation);
    DescribeConfigsResourceResult::default()
        .with_name(described.name.into())
        .with_value(described.value.map(StrBytes::from))
        .with_read_only(described.read_only)
        .with_config_source(described.source as i8)
        .with_is_sensitive(described.sensitive)
        .with_synonyms(synonyms.into_iter().map(synonym).collect())
        .with_config_type(described.kind.map_or(0, |kind| kind as i8))
        .with_documentation(documentation.map(StrBytes::from_static_str))
}
