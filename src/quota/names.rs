//! Entities and quotas under Kafka's names, and which of them make sense.

use super::QuotaError;
use crate::metadata::{EntityName, QuotaEntity, QuotaKey, QuotaValue};
use std::net::IpAddr;

pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";
pub(super) const IP: &str = "ip";
pub(super) const NAME_BYTES_MAX: usize = 512;

pub fn key_name(key: QuotaKey) -> &'static str {
    match key {
        QuotaKey::ProducedBytes => "producer_byte_rate",
        QuotaKey::FetchedBytes => "consumer_byte_rate",
        QuotaKey::RequestTime => "request_percentage",
        QuotaKey::Mutations => "controller_mutation_rate",
        QuotaKey::Connections => "connection_creation_rate",
    }
}

/// Each type that the entity has, with its name. No name is the default.
pub fn entity_parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id), (IP, &entity.ip)];
    parts.into_iter().filter_map(|(kind, name)| match name.as_ref()? {
        EntityName::Default => Some((kind, None)),
        EntityName::Named(name) => Some((kind, Some(name.as_str()))),
    })
}

/// The reverse of [`entity_parts`].
pub fn parse_entity(parts: &[(&str, Option<&str>)]) -> Result<QuotaEntity, QuotaError> {
    if parts.is_empty() {
        return Err(QuotaError::NoEntity);
    }
    check_types(parts.iter().map(|(kind, _)| *kind))?;
    let part = |wanted| {
        let found = parts.iter().find(|(kind, _)| *kind == wanted);
        found.map(|&(kind, name)| parse_name(kind, name)).transpose()
    };
    Ok(QuotaEntity { user: part(USER)?, client_id: part(CLIENT_ID)?, ip: part(IP)? })
}

pub(super) fn check_types<'a>(kinds: impl Iterator<Item = &'a str>) -> Result<(), QuotaError> {
    let mut seen = Vec::new();
    for kind in kinds {
        if ![USER, CLIENT_ID, IP].contains(&kind) {
            return Err(QuotaError::UnknownType(kind.into()));
        }
        if seen.contains(&kind) {
            return Err(QuotaError::RepeatedType(kind.into()));
        }
        seen.push(kind);
    }
    if seen.len() > 1 && seen.contains(&IP) { Err(QuotaError::MixedTypes) } else { Ok(()) }
}

fn parse_name(kind: &str, name: Option<&str>) -> Result<EntityName, QuotaError> {
    match name {
        None => Ok(EntityName::Default),
        Some(name) if !(1..=NAME_BYTES_MAX).contains(&name.len()) => Err(QuotaError::NameLength(kind.into())),
        Some(name) if kind == IP && name.parse::<IpAddr>().is_err() => Err(QuotaError::NotAnAddress(name.into())),
        Some(name) => Ok(EntityName::Named(name.into())),
    }
}

/// Reads changes to an entity's quotas, where no value removes one. As in Kafka, any name at all may be removed.
pub fn parse_edit(
    entity: &QuotaEntity,
    operations: &[(&str, Option<f64>)],
) -> Result<Vec<(QuotaKey, Option<QuotaValue>)>, QuotaError> {
    use QuotaKey::*;
    let known: &[_] =
        if entity.ip.is_some() { &[Connections] } else { &[ProducedBytes, FetchedBytes, RequestTime, Mutations] };
    let mut edit: Vec<(QuotaKey, _)> = Vec::new();
    for &(name, value) in operations {
        match known.iter().copied().find(|key| key_name(*key) == name) {
            Some(key) if edit.iter().any(|(earlier, _)| *earlier == key) => {
                return Err(QuotaError::RepeatedKey(name.into()));
            }
            Some(key) => edit.push((key, value.map(|value| parse_value(key, value)).transpose()?)),
            None if value.is_none() => {}
            None => {
                let known: Vec<_> = known.iter().copied().map(key_name).collect();
                return Err(QuotaError::UnknownKey { key: name.into(), known: known.join(", ") });
            }
        }
    }
    Ok(edit)
}

fn parse_value(key: QuotaKey, value: f64) -> Result<QuotaValue, QuotaError> {
    let whole = |max: i64| {
        ((1.0..=max as f64).contains(&value) && value.fract() == 0.0, format!("a whole number from 1 to {max}"))
    };
    let (is_valid, expected) = match key {
        QuotaKey::ProducedBytes | QuotaKey::FetchedBytes => whole(i64::MAX),
        QuotaKey::Connections => whole(i32::MAX.into()),
        QuotaKey::RequestTime | QuotaKey::Mutations => (value > 0.0 && value.is_finite(), "a number above 0".into()),
    };
    let error = || QuotaError::Value { key: key_name(key), expected, value: format!("{value:?}") };
    is_valid.then(|| QuotaValue::new(value)).ok_or_else(error)
}
