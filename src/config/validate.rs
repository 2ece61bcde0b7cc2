//! What admin clients may set while the broker runs.

use super::error::excerpt;
use super::key::{Key, Kind, items};
use super::table::{BROKER, TOPIC};
use super::{ConfigError, Overrides};

/// The longest string that the older protocol versions can carry back to a client.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

/// Checks the whole set of keys that a topic is to have.
pub fn validate_topic(overrides: &Overrides) -> Result<(), ConfigError> {
    Scope::Topic.validate(overrides)
}

/// Checks the whole set of keys that one broker, or the cluster, is to have.
pub fn validate_broker(overrides: &Overrides) -> Result<(), ConfigError> {
    Scope::Broker.validate(overrides)
}

/// Which kind of key is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Broker,
}

/// One change to one key.
#[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

impl Scope {
    /// Applies `edits` and checks the outcome. A list that is not set starts from the table's default, as in Kafka.
    pub fn edit(self, current: &Overrides, edits: &[(String, Edit)]) -> Result<Overrides, ConfigError> {
        let mut next = current.clone();
        for (name, edit) in edits {
            match edit {
                Edit::Set(value) => next.insert(name.clone(), value.clone()),
                Edit::Delete => next.remove(name),
                Edit::Append(change) | Edit::Subtract(change) => {
                    let key = self.key(name)?;
                    if key.kind != Kind::List {
                        return Err(ConfigError::NotAList { key: name.clone() });
                    }
                    check_length(name, change)?;
                    let old = next.get(name).map(String::as_str).or(key.default).unwrap_or("");
                    let list = edit_list(old, change, matches!(edit, Edit::Append(_)));
                    next.insert(name.clone(), list)
                }
            };
        }
        self.validate(&next)?;
        Ok(next)
    }

    fn validate(self, overrides: &Overrides) -> Result<(), ConfigError> {
        for (name, value) in overrides {
            let key = self.key(name)?;
            if !key.dynamic {
                return Err(ConfigError::NotDynamic { key: name.clone() });
            }
            check_length(name, value)?;
            check_broker_retention(name, &key.accept(value)?)?;
        }
        check_compaction_lags(overrides)
    }

    fn key(self, name: &str) -> Result<&'static Key, ConfigError> {
        let table = match self {
            Self::Topic => &TOPIC,
            Self::Broker => &BROKER,
        };
        table.get(name).ok_or_else(|| {
            let nearest = self.counterpart(name).or_else(|| Some(table.nearest(name)?.0));
            ConfigError::Unknown { key: excerpt(name), nearest: nearest.map(|key| key.name) }
        })
    }

    /// This scope's key for a name that belongs to the other scope.
    pub(super) fn counterpart(self, name: &str) -> Option<&'static Key> {
        match self {
            Self::Topic => TOPIC.keys.iter().find(|key| key.synonyms.contains(&name)),
            Self::Broker => BROKER.get(TOPIC.get(name)?.synonyms.first()?),
        }
    }
}

fn edit_list(old: &str, change: &str, append: bool) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let list: Vec<_> = if append {
        items(old).chain(items(change)).filter(|item| seen.insert(*item)).collect()
    } else {
        seen.extend(items(change));
        items(old).filter(|item| !seen.contains(item)).collect()
    };
    list.join(",")
}

fn check_length(name: &str, value: &str) -> Result<(), ConfigError> {
    if value.len() > VALUE_BYTES_MAX {
        return Err(ConfigError::invalid(name, value, format!("a value has at most {VALUE_BYTES_MAX} bytes")));
    }
    Ok(())
}

fn check_compaction_lags(overrides: &Overrides) -> Result<(), ConfigError> {
    const MIN: &str = "min.compaction.lag.ms";
    let lag = |name| overrides.get(name)?.trim().parse::<i64>().ok();
    match lag(MIN).zip(lag("max.compaction.lag.ms")) {
        Some((min, max)) if min > max => Err(ConfigError::invalid(
            MIN,
            &overrides[MIN],
            format!("it may not exceed max.compaction.lag.ms, which is {max}"),
        )),
        _ => Ok(()),
    }
}

/// A topic may ask for no retention. As everyone's default it is more likely meant as "no limit".
pub(super) fn check_broker_retention(name: &str, normal: &str) -> Result<(), ConfigError> {
    if normal == "0" && TOPIC.known("retention.ms").synonyms.contains(&name) {
        return Err(ConfigError::invalid(name, normal, "every record would be deleted at once; use -1 for no limit"));
    }
    Ok(())
}
