//! Every broker and topic key of Kafka 4.4, and our own. Names, types, defaults and ranges are Kafka's, except the
//! defaults that `docs/configuration.md` lists as different.

mod honoured;
mod ignored;
mod refused;
mod topic;

use super::key::{Class, Key, Kind, Range};
use std::{collections::BTreeMap, sync::LazyLock};

pub(super) use ignored::{JVM_METRICS, OBSOLETE};
pub(super) use refused::{NO_PLUGINS, NO_SECURITY};

pub(super) static TOPIC: LazyLock<Table> = LazyLock::new(|| Table::new(topic::keys()));

pub(super) static BROKER: LazyLock<Table> =
    LazyLock::new(|| Table::new([honoured::keys(), topic::broker_keys(), ignored::keys(), refused::keys()].concat()));

pub(super) struct Table {
    /// In the order of the reference page.
    pub keys: Vec<Key>,
    by_name: BTreeMap<&'static str, usize>,
}

impl Table {
    fn new(keys: Vec<Key>) -> Self {
        let by_name: BTreeMap<_, _> = keys.iter().enumerate().map(|(index, key)| (key.name, index)).collect();
        assert_eq!(by_name.len(), keys.len(), "a key is listed twice");
        Self { keys, by_name }
    }

    pub fn get(&self, name: &str) -> Option<&Key> {
        self.by_name.get(name).map(|&index| &self.keys[index])
    }

    /// For names that the code itself spells.
    pub fn known(&self, name: &str) -> &Key {
        self.get(name).unwrap_or_else(|| panic!("{name} is not in the table"))
    }

    pub fn sorted(&self) -> impl Iterator<Item = &Key> {
        self.by_name.values().map(|&index| &self.keys[index])
    }

    /// The key that `name` is most likely a misspelling of, and how many edits away it is.
    pub fn nearest(&self, name: &str) -> Option<(&Key, usize)> {
        const NAME_BYTES_MAX: usize = 100;
        if name.len() > NAME_BYTES_MAX {
            return None;
        }
        // Also catches the spelling of container images, KAFKA_LOG_DIRS.
        let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
        let name = name.strip_prefix("kafka.").filter(|rest| self.get(rest).is_some()).unwrap_or(&name);
        let edits_max = (name.len() / 4).clamp(1, 5);
        self.sorted()
            .filter(|key| key.name.len().abs_diff(name.len()) <= edits_max)
            .map(|key| (key, strsim::osa_distance(name, key.name)))
            .filter(|&(_, edits)| edits <= edits_max)
            .min_by_key(|&(_, edits)| edits)
    }
}

/// Starts a row. Its class comes from `does`, `ignored` or `refused`.
fn key(name: &'static str, kind: Kind) -> Key {
    Key {
        name,
        kind,
        default: None,
        range: Range::Any,
        class: Class::Honoured(""),
        dynamic: false,
        hidden: false,
        vital: false,
        synonyms: &[],
        scale: 1,
    }
}

fn ignored(reason: &'static str, keys: &[Key]) -> Vec<Key> {
    keys.iter().map(|key| Key { class: Class::Ignored(reason), ..*key }).collect()
}

fn refused(reason: &'static str, keys: &[Key]) -> Vec<Key> {
    keys.iter().map(|key| Key { class: Class::Refused(reason), vital: true, ..*key }).collect()
}

impl Key {
    fn does(self, text: &'static str) -> Self {
        Self { class: Class::Honoured(text), ..self }
    }

    fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    fn range(self, range: Range) -> Self {
        Self { range, ..self }
    }

    fn min(self, min: i64) -> Self {
        self.range(Range::AtLeast(min))
    }

    fn between(self, min: i64, max: i64) -> Self {
        self.range(Range::Between(min, max))
    }

    fn one_of(self, words: &'static [&'static str]) -> Self {
        self.range(Range::OneOf(words))
    }

    fn inherits(self, synonyms: &'static [&'static str]) -> Self {
        Self { synonyms, ..self }
    }

    fn dynamic(self) -> Self {
        Self { dynamic: true, ..self }
    }

    fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    fn vital(self) -> Self {
        Self { vital: true, ..self }
    }
}

pub(super) const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

const INT_MAX: &str = "2147483647";
const LONG_MAX: &str = "9223372036854775807";
