//! Sorts the start-up settings into those that count, those worth a notice, and those that stop the start.

use super::error::{excerpt, suggest};
use super::key::{Class, Key, Kind};
use super::properties::Entry;
use super::table::{BROKER, JVM_METRICS, NO_SECURITY, OBSOLETE};
use super::validate::check_broker_retention;
use super::values::Values;
use super::{ConfigError, LoadError, Origin, Scope, Settings};
use std::{collections::BTreeMap, fmt, path::PathBuf};

/// Something that the operator should hear once, at start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    EmptyFile(PathBuf),
    /// Every key that has no effect here.
    Ignored(Vec<String>),
    Unknown {
        key: String,
        origin: Origin,
        nearest: Option<&'static str>,
    },
    Repeated {
        key: String,
        origin: Origin,
    },
    /// A key that does less than its author will expect.
    Caveat {
        key: String,
        caveat: &'static str,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmptyFile(path) => write!(f, "{} sets nothing, so the defaults apply", path.display()),
            Self::Ignored(keys) => write!(f, "These settings have no effect here: {}", keys.join(", ")),
            Self::Unknown { key, origin, nearest } => {
                write!(f, "{origin}: {key} is not a known setting and is ignored{}", suggest(*nearest))
            }
            Self::Repeated { key, origin } => write!(f, "{origin}: {key} is set again, and this value wins"),
            Self::Caveat { key, caveat } => write!(f, "{key}: {caveat}"),
        }
    }
}

/// Keeps the last entry for each key.
pub(super) fn keep_last(entries: Vec<Entry>, notices: &mut Vec<Notice>) -> Vec<Entry> {
    let mut kept = BTreeMap::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let repeated = Notice::Repeated { key: excerpt(&entry.key), origin: entry.origin.clone() };
        let in_file = entry.origin != Origin::Override;
        if kept.insert(entry.key.clone(), (index, entry)).is_some() && in_file {
            notices.push(repeated);
        }
    }
    kept.into_values().collect::<BTreeMap<_, _>>().into_values().collect()
}

pub(super) fn screen(entries: Vec<Entry>, notices: &mut Vec<Notice>) -> Result<Values, LoadError> {
    let mut values = Values::default();
    let mut ignored = Vec::new();
    for entry in entries {
        let blame = |error| entry.origin.blame(error);
        if let Some(key) = BROKER.get(&entry.key) {
            let value = accept(key, &entry.value).map_err(blame)?;
            match (caveat(key, &value), key.class) {
                (Some(caveat), _) => notices.push(Notice::Caveat { key: entry.key, caveat }),
                (None, Class::Ignored(_)) => ignored.push(entry.key),
                (None, Class::Honoured(_) | Class::Refused(_)) => {}
            }
            values.insert(key, value, entry.origin);
            continue;
        }
        match stranger(&entry.key, &entry.value).map_err(blame)? {
            Stranger::Used => {}
            Stranger::Ignored => ignored.push(excerpt(&entry.key)),
            Stranger::Unknown(nearest) => {
                notices.push(Notice::Unknown { key: excerpt(&entry.key), origin: entry.origin, nearest });
            }
        }
        values.unknown_keys.push(excerpt(&entry.key));
    }
    if !ignored.is_empty() {
        notices.push(Notice::Ignored(ignored));
    }
    Ok(values)
}

fn accept(key: &Key, value: &str) -> Result<String, ConfigError> {
    const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
    let value = value.trim();
    // Java takes both as part of the value, which for a path or a name would go unnoticed.
    if key.kind != Kind::Password {
        if value.split_whitespace().any(|word| word.starts_with('#')) {
            return Err(ConfigError::invalid(key.name, value, "a comment needs a line of its own"));
        }
        if value.starts_with(QUOTES) {
            return Err(ConfigError::invalid(key.name, value, "quotes would be part of the value; remove them"));
        }
    }
    let normal = key.accept(value)?;
    check_broker_retention(key.name, &normal)?;
    Ok(normal)
}

fn caveat(key: &Key, value: &str) -> Option<&'static str> {
    match key.name {
        "metric.reporters" | "kafka.metrics.reporters" if !value.is_empty() => Some(JVM_METRICS),
        _ => None,
    }
}

/// Replica counts that do not suit the size of the cluster.
pub(super) fn replication_caveats(settings: &Settings) -> impl Iterator<Item = Notice> {
    settings.given.iter().filter_map(|(key, value)| {
        let caveat = match (key.as_str(), value == "1") {
            ("min.insync.replicas" | "offsets.topic.replication.factor", false) if settings.is_alone() => {
                "counts as 1, since this broker holds the only replica"
            }
            ("default.replication.factor", false) if settings.is_alone() => {
                "there is one broker, so a topic can be created only by asking for one replica"
            }
            ("offsets.topic.replication.factor", true) if settings.quorum.len() > 1 => {
                "with one replica, a group stops while its broker is down, and loses its offsets with that disk"
            }
            _ => return None,
        };
        Some(Notice::Caveat { key: key.clone(), caveat })
    })
}

/// A key that is not in the table, and need not stop the start.
enum Stranger {
    Used,
    Ignored,
    Unknown(Option<&'static str>),
}

fn stranger(name: &str, value: &str) -> Result<Stranger, ConfigError> {
    // Unknown keys may hold secrets.
    let refuse = |reason| Err(ConfigError::unsupported(name, "(hidden)", reason));
    if !name.chars().all(|c| c.is_ascii_graphic()) {
        return Err(ConfigError::invalid(name, "(hidden)", "the key has an invisible or non-ASCII character"));
    }
    if name.starts_with("config.providers.") {
        return Ok(if name.ends_with(".class") { Stranger::Used } else { Stranger::Ignored });
    }
    if name.starts_with("zookeeper.") {
        return Ok(Stranger::Ignored);
    }
    let per_listener = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.')).map(|(_, key)| key);
    if let Some(key) = per_listener.and_then(|name| BROKER.get(name)) {
        return match key.class {
            Class::Honoured(_) => refuse("it cannot be set for one listener"),
            Class::Ignored(_) | Class::Refused(_) => key.accept(value).map(|_| Stranger::Ignored),
        };
    }
    let nearest = Scope::Broker.counterpart(name).map(|key| (key, 0)).or_else(|| misspelt(name, value));
    match nearest {
        Some((key, 0..=2)) if key.vital => Err(ConfigError::Unknown { key: excerpt(name), nearest: Some(key.name) }),
        _ if per_listener.unwrap_or(name).split('.').take(2).any(|word| word == "ssl" || word == "sasl") => {
            refuse(NO_SECURITY)
        }
        _ => Ok(Stranger::Unknown(nearest.map(|(key, _)| key.name))),
    }
}

fn misspelt(name: &str, value: &str) -> Option<(&'static Key, usize)> {
    // A stray word or a blank within the key, as in `export log.dirs=...`, moves the rest of the key into the value.
    let spilled = value.split_once('=').map(|(rest, _)| rest.trim());
    let whole = spilled.and_then(|rest| BROKER.get(rest).or_else(|| BROKER.get(&format!("{name}.{rest}"))));
    let nearest = whole.map(|key| (key, 1)).or_else(|| BROKER.nearest(name));
    nearest.filter(|(key, _)| key.class != Class::Ignored(OBSOLETE))
}
