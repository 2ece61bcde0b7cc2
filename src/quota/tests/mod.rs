mod accounts;
mod names;
mod pacing;

use super::*;
use crate::config::{Overrides, QuotaConfig, Settings};
use crate::metadata::{QuotaEntity, QuotaKey, QuotaKey::*, QuotaValue};
use crate::runtime::Instant;
use std::time::Duration;

const START: Instant = Instant::from_nanos(1_000_000_000_000);
const SECOND: Duration = Duration::from_secs(1);

/// Written as `user=ann client-id`, where a type alone is its default.
fn parts(text: &str) -> Vec<(&str, Option<&str>)> {
    text.split_whitespace()
        .map(|part| part.split_once('=').map_or((part, None), |(kind, name)| (kind, Some(name))))
        .collect()
}

fn entity(text: &str) -> QuotaEntity {
    parse_entity(&parts(text)).unwrap()
}

fn revise(quotas: &Quotas, key: QuotaKey, rules: &[(&str, f64)], settings: &[(&str, &str)]) -> Quotas {
    revise_at(Instant::default(), quotas, key, rules, settings)
}

fn revise_at(now: Instant, quotas: &Quotas, key: QuotaKey, rules: &[(&str, f64)], settings: &[(&str, &str)]) -> Quotas {
    let rules: Vec<_> =
        rules.iter().map(|&(text, value)| (entity(text), vec![(key, QuotaValue::new(value))])).collect();
    let config = QuotaConfig::resolve(&Settings::from_pairs(settings).unwrap(), &Overrides::new(), &Overrides::new());
    quotas.revised(now, rules.iter().map(|(entity, values)| (entity, values)), &config)
}

fn quotas(key: QuotaKey, rules: &[(&str, f64)]) -> Quotas {
    revise(&Quotas::default(), key, rules, &[])
}

fn connect(quotas: &Quotas, user: &str, client_id: &str) -> Meter {
    let mut meter = Meter::default();
    meter.identify(quotas, || START, user, client_id.as_bytes());
    meter
}

/// Gives the delay that follows.
fn charge(meter: &mut Meter, key: QuotaKey, now: Instant, amount: u64) -> Duration {
    meter.charge(key, || now, amount);
    meter.delay(|| now).unwrap_or_default()
}
