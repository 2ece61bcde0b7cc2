//! DescribeClientQuotas, versions 0 and 1.

use super::error::short_message;
use super::wire::text;
use crate::api::Context;
use crate::metadata::{QuotaEntity, QuotaValues};
use crate::quota::{self, Filter, QuotaError};
use crate::runtime;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

pub(super) async fn handle(context: &Context, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let components = request.components.iter();
    let components: Vec<_> =
        components.map(|it| (it.entity_type.as_str(), it.match_type, it._match.as_deref())).collect();
    let filter = match Filter::parse(&components, request.strict) {
        Ok(filter) => filter,
        Err(error) => return refuse(&error),
    };
    let (image, mut entries) = (context.image(), Vec::new());
    for (entity, values) in image.quotas() {
        entries.extend(filter.matches(entity).then(|| describe(entity, values)));
        runtime::pace().await;
    }
    DescribeClientQuotasResponse::default().with_error_message(None).with_entries(Some(entries))
}

fn describe(entity: &QuotaEntity, values: &QuotaValues) -> EntryData {
    let parts = quota::entity_parts(entity)
        .map(|(kind, name)| EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(text)));
    let values = values
        .iter()
        .map(|(key, value)| ValueData::default().with_key(quota::key_name(*key).into()).with_value(value.get()));
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}

fn refuse(error: &QuotaError) -> DescribeClientQuotasResponse {
    // Kafka takes a type that it does not know for one of a later release.
    let is_newer = matches!(error, QuotaError::UnknownType(kind) if !kind.is_empty());
    let code = if is_newer { ResponseError::UnsupportedVersion } else { ResponseError::InvalidRequest };
    DescribeClientQuotasResponse::default()
        .with_error_code(code.code())
        .with_error_message(Some(short_message(error)))
        .with_entries(None)
}
