//! Client quotas. A test may say that something took at least so long, but never that it was fast.

mod admin;
mod connections;
mod mutations;
mod throttling;

use crate::harness::{Client, outcome, text};
use kafka_protocol::{
    ResponseError,
    messages::{
        AlterClientQuotasRequest,
        alter_client_quotas_request::{EntityData, EntryData, OpData},
    },
};

/// The entity is written as `user=ann client-id`, where a type alone is its default. No value removes a quota.
fn entry(entity: &str, operations: &[(&str, Option<f64>)]) -> EntryData {
    let part = |part: &str| {
        let (kind, name) = part.split_once('=').map_or((part, None), |(kind, name)| (kind, Some(name)));
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let operation = |&(key, value): &(&str, Option<f64>)| {
        OpData::default().with_key(text(key)).with_value(value.unwrap_or(0.0)).with_remove(value.is_none())
    };
    EntryData::default()
        .with_entity(entity.split_whitespace().map(part).collect())
        .with_ops(operations.iter().map(operation).collect())
}

fn alter(client: &mut Client, entity: &str, operations: &[(&str, Option<f64>)]) -> Result<(), ResponseError> {
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry(entity, operations)]);
    outcome(client.call(1, &request).entries[0].error_code)
}

#[track_caller]
pub fn set(client: &mut Client, entity: &str, key: &str, value: f64) {
    assert_eq!(alter(client, entity, &[(key, Some(value))]), Ok(()));
}
