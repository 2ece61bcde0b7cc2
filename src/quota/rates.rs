//! The rates in force on a broker, and which of them applies to whom.

use super::account::{Account, Rate};
use super::ledger::{Fingerprint, Ledger};
use crate::config::QuotaConfig;
use crate::metadata::{EntityName, QuotaEntity, QuotaKey, QuotaValues};
use crate::runtime::Instant;
use rustc_hash::FxHashMap;
use std::{net::IpAddr, sync::Arc, time::Duration};

/// The longest delay that a response can state.
const DEBT_MAX: Duration = Duration::from_millis(i32::MAX as u64);
/// How long a new connection may have to wait for its turn under its address's rate, and under the broker's.
const ADDRESS_WAIT_MAX: Duration = Duration::from_secs(1);
const BROKER_WAIT_MAX: Duration = Duration::from_secs(10);
/// Request time is counted in nanoseconds, and its quota in hundredths of one thread.
const NANOS_PER_PERCENT: f64 = 1e7;

/// Immutable, and cheap to clone. Its revisions share one ledger.
#[derive(Clone, Default)]
pub struct Quotas {
    pub(super) revision: u64,
    /// By user and client id. An address stands in the place of a client id.
    rates: Arc<FxHashMap<(QuotaKey, Part, Part), Rate>>,
    pub(super) limits_requests: bool,
    broker_connections: Option<Rate>,
    pub(super) ledger: Arc<Ledger>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Absent,
    Default,
    Named(Fingerprint),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Client {
    user: Fingerprint,
    id: Fingerprint,
}

impl Quotas {
    /// The same accounts, under these rates.
    pub fn revised<'a>(
        &self,
        now: Instant,
        entities: impl IntoIterator<Item = (&'a QuotaEntity, &'a QuotaValues)>,
        config: &QuotaConfig,
    ) -> Self {
        let defaults = [
            (QuotaKey::ProducedBytes, config.produced_bytes_default),
            (QuotaKey::FetchedBytes, config.fetched_bytes_default),
        ];
        let mut rates = FxHashMap::default();
        for (key, value) in defaults {
            rates.extend(value.map(|value| ((key, Part::Absent, Part::Default), rate(key, value as f64, config))));
        }
        for (entity, values) in entities {
            let Some((user, id)) = self.parts(entity) else { continue };
            rates.extend(values.iter().map(|&(key, value)| ((key, user, id), rate(key, value.get(), config))));
        }
        // A client that is sending flat out would answer a new byte rate with a burst, just when it is meant to slow.
        for (rule, rate) in &mut rates {
            if matches!(rule.0, QuotaKey::ProducedBytes | QuotaKey::FetchedBytes) {
                let unchanged = self.rates.get(rule).filter(|old| old.per_second == rate.per_second);
                rate.since = unchanged.map_or(now, |old| old.since);
            }
        }
        let of_broker = |count| Rate { debt_max: BROKER_WAIT_MAX, ..rate(QuotaKey::Connections, count as f64, config) };
        Self {
            revision: self.revision + 1,
            limits_requests: rates.keys().any(|(key, ..)| *key != QuotaKey::Connections),
            rates: Arc::new(rates),
            broker_connections: config.connections.map(of_broker),
            ledger: self.ledger.clone(),
        }
    }

    /// When a client's new connection may be served, or the name of the limit that leaves it no turn soon enough.
    pub fn admit_connection(&self, now: Instant, address: IpAddr) -> Result<Instant, &'static str> {
        let (key, address) = (QuotaKey::Connections, self.ledger.fingerprint(address));
        let own = [Part::Named(address), Part::Default].iter().find_map(|id| self.rates.get(&(key, Part::Absent, *id)));
        let turn = |holder: Option<Fingerprint>, rate: Option<Rate>| {
            rate.map_or(Some(now), |rate| self.ledger.account(now, (key, holder), rate).try_charge(now, 1))
        };
        let own = turn(Some(address), own.copied()).ok_or("it came faster than connection_creation_rate allows")?;
        let shared = turn(None, self.broker_connections);
        Ok(own.max(shared.ok_or("it came faster than max.connection.creation.rate allows")?))
    }

    pub(super) fn client(&self, user: &str, id: &[u8]) -> Client {
        Client { user: self.ledger.fingerprint(user.as_bytes()), id: self.ledger.fingerprint(id) }
    }

    /// Goes by Kafka's precedence. Clients share an account if they agree in the parts that its entity has.
    pub(super) fn account(&self, now: Instant, key: QuotaKey, client: Client) -> Option<Arc<Account>> {
        let choices = |name| [(Part::Named(name), Some(name)), (Part::Default, Some(name)), (Part::Absent, None)];
        choices(client.user).into_iter().find_map(|(user, by_user)| {
            choices(client.id).into_iter().find_map(|(id, by_id)| {
                let rate = self.rates.get(&(key, user, id))?;
                Some(self.ledger.account(now, (key, by_user, by_id), *rate))
            })
        })
    }

    fn parts(&self, entity: &QuotaEntity) -> Option<(Part, Part)> {
        let part = |name: &Option<EntityName>| match name {
            None => Part::Absent,
            Some(EntityName::Default) => Part::Default,
            Some(EntityName::Named(name)) => Part::Named(self.ledger.fingerprint(name.as_bytes())),
        };
        let id = match &entity.ip {
            None => part(&entity.client_id),
            Some(EntityName::Default) => Part::Default,
            Some(EntityName::Named(ip)) => {
                Part::Named(self.ledger.fingerprint(ip.parse::<IpAddr>().ok()?.to_canonical()))
            }
        };
        Some((part(&entity.user), id))
    }
}

fn rate(key: QuotaKey, value: f64, config: &QuotaConfig) -> Rate {
    let (per_second, burst, debt_max) = match key {
        QuotaKey::ProducedBytes | QuotaKey::FetchedBytes => (value, config.burst, DEBT_MAX),
        // This one delays heartbeats too, so its delay stays short, as in Kafka.
        QuotaKey::RequestTime => (value * NANOS_PER_PERCENT, config.burst, config.burst),
        QuotaKey::Mutations => (value, config.mutation_burst, DEBT_MAX),
        QuotaKey::Connections => (value, config.burst, ADDRESS_WAIT_MAX),
    };
    Rate { per_second, burst, since: Instant::default(), debt_max }
}
