//! The APIs that read and change the settings of topics and brokers.

mod agreed;
mod alter_configs;
mod change;
mod describe_configs;
mod error;
mod incremental_alter_configs;
mod list_config_resources;
mod resource;

pub(super) use agreed::describe_topic;

use super::{Api, api};
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
};

pub(super) const APIS: &[Api] = &[
    api!(DescribeConfigsRequest, 1..=4, describe_configs::handle),
    api!(AlterConfigsRequest, 0..=2, alter_configs::handle),
    api!(IncrementalAlterConfigsRequest, 0..=1, incremental_alter_configs::handle),
    api!(ListConfigResourcesRequest, 0..=1, list_config_resources::handle),
];
