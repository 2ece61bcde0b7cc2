//! The start-up settings once each has passed its own check, read by type and with the table's defaults.

use super::key::{Key, items};
use super::table::BROKER;
use super::{ConfigError, LoadError, Origin, Overrides};
use std::{collections::BTreeMap, time::Duration};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Default)]
pub(super) struct Values {
    given: BTreeMap<&'static str, (String, Origin)>,
    pub unknown_keys: Vec<String>,
}

impl Values {
    pub fn insert(&mut self, key: &Key, normal: String, origin: Origin) {
        self.given.insert(key.name, (normal, origin));
    }

    pub fn to_overrides(&self) -> Overrides {
        self.given.iter().map(|(&name, (value, _))| (name.into(), value.clone())).collect()
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(BROKER.known(name).name)
    }

    /// Empty if it has neither a value nor a default.
    pub fn text(&self, name: &str) -> &str {
        let key = BROKER.known(name);
        self.given.get(name).map_or(key.default.unwrap_or(""), |(value, _)| value)
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        items(self.text(name)).collect()
    }

    /// `None` if it is unset, or does not fit `T`, as -1 does not fit a size.
    pub fn optional<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).parse().ok()
    }

    /// For a key whose row has a default and a range that fits `T`.
    pub fn get<T: std::str::FromStr>(&self, name: &str) -> T {
        self.optional(name).unwrap_or_else(|| panic!("the table lets {name} be {:?}", self.text(name)))
    }

    /// Cut to a century, so that adding it to an instant cannot overflow. Negative means as long.
    pub fn millis(&self, name: &str) -> Duration {
        self.optional(name).map_or(CENTURY, Duration::from_millis).min(CENTURY)
    }

    pub fn seconds(&self, name: &str) -> Duration {
        (self.millis(name) * 1000).min(CENTURY)
    }

    pub fn invalid(&self, name: &str, reason: impl Into<String>) -> LoadError {
        self.origin(name).blame(ConfigError::invalid(name, self.text(name), reason))
    }

    pub fn unsupported(&self, name: &str, reason: impl Into<String>) -> LoadError {
        self.origin(name).blame(ConfigError::unsupported(name, self.text(name), reason))
    }

    fn origin(&self, name: &str) -> &Origin {
        self.given.get(name).map_or(&Origin::Default, |(_, origin)| origin)
    }
}
