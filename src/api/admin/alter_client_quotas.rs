//! AlterClientQuotas, versions 0 and 1.
//!
//! Unlike Kafka, it changes nothing of an entity that is named twice, and takes no host name for an address.

use super::controller::{ask, change_each};
use super::error::{Failure, to_wire};
use super::wire::text;
use crate::api::Context;
use crate::controller::{AlterQuotas, QuotaChange, check_quota_level};
use crate::quota;
use kafka_protocol::messages::alter_client_quotas_request::OpData;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

pub(super) async fn handle(context: &Context, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let validate_only = request.validate_only;
    let changes = request.entries.iter().map(|entry| {
        let mut parts: Vec<_> =
            entry.entity.iter().map(|part| (part.entity_type.as_str(), part.entity_name.as_deref())).collect();
        parts.sort_unstable();
        let change = read(context, &parts, &entry.ops);
        (parts, change)
    });
    let outcomes = change_each(changes, |changes| ask(context, AlterQuotas { changes, validate_only }));
    let entries = outcomes.await.into_iter().map(|(parts, outcome)| {
        let part = |(kind, name): (_, Option<_>)| {
            EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
        };
        let (code, message) = to_wire(outcome.as_ref().err());
        let entity = parts.into_iter().map(part).collect();
        EntryData::default().with_entity(entity).with_error_code(code).with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn read(context: &Context, parts: &[(&str, Option<&str>)], operations: &[OpData]) -> Result<QuotaChange, Failure> {
    let entity = quota::parse_entity(parts)?;
    let operations: Vec<_> = operations.iter().map(|op| (op.key.as_str(), (!op.remove).then_some(op.value))).collect();
    let edit = quota::parse_edit(&entity, &operations)?;
    check_quota_level(&context.image())?;
    Ok(QuotaChange { entity, edit })
}
