//! `${provider:path:key}`, with Kafka's three built-in providers.
//!
//! Only start-up settings are expanded, so no client can make the broker read a file. A reference that cannot be
//! resolved is an error, where Kafka would keep it as the value.

use super::key::items;
use super::properties::{self, Entry};
use super::table::{BROKER, NO_PLUGINS};
use super::{ConfigError, LoadError};
use std::{collections::BTreeMap, path::Path};

const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

#[derive(Clone, Copy)]
enum Provider {
    File,
    Directory,
    Environment,
}

pub(super) fn expand(entries: &mut [Entry]) -> Result<(), LoadError> {
    let providers = declared(entries)?;
    for Entry { key, value, origin } in entries {
        let Some(row) = BROKER.get(key) else { continue };
        *value = substitute(value, &providers)
            .map_err(|reason| origin.blame(ConfigError::invalid(key, row.shown(value), reason)))?;
    }
    Ok(())
}

fn declared(entries: &[Entry]) -> Result<BTreeMap<String, Provider>, LoadError> {
    let find = |key: &str| entries.iter().find(|entry| entry.key == key);
    let Some(list) = find("config.providers") else { return Ok(BTreeMap::new()) };
    let provider = |name: &str| {
        let key = format!("config.providers.{name}.class");
        let missing = || list.origin.blame(ConfigError::invalid(&list.key, &list.value, format!("{key} is not set")));
        let class = find(&key).ok_or_else(missing)?;
        match class.value.trim().strip_prefix(PACKAGE) {
            Some("FileConfigProvider") => Ok(Provider::File),
            Some("DirectoryConfigProvider") => Ok(Provider::Directory),
            Some("EnvVarConfigProvider") => Ok(Provider::Environment),
            _ => Err(class.origin.blame(ConfigError::unsupported(&key, &class.value, NO_PLUGINS))),
        }
    };
    items(&list.value).map(|name| Ok((name.to_owned(), provider(name)?))).collect()
}

fn substitute(mut rest: &str, providers: &BTreeMap<String, Provider>) -> Result<String, String> {
    let mut value = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        let Some((reference, after)) = after.split_once('}') else { break };
        let (name, place) = reference.split_once(':').ok_or("a reference is written ${provider:path:key}")?;
        let provider = providers.get(name).ok_or_else(|| format!("config.providers does not list {name}"))?;
        let (path, key) = place.split_once(':').unwrap_or(("", place));
        value += before;
        value += &provider.get(Path::new(path), key)?;
        rest = after;
    }
    Ok(value + rest)
}

impl Provider {
    fn get(self, path: &Path, key: &str) -> Result<String, String> {
        match self {
            Self::File => {
                let entries = properties::read(path).map_err(|error| error.to_string())?;
                let entry = entries.into_iter().rfind(|entry| entry.key == key);
                entry.map(|entry| entry.value).ok_or_else(|| format!("{} has no key {key}", path.display()))
            }
            Self::Directory => {
                let bytes = properties::read_bytes(&path.join(key)).map_err(|error| error.to_string())?;
                String::from_utf8(bytes).map_err(|_| format!("{} is not UTF-8", path.join(key).display()))
            }
            Self::Environment => std::env::var(key).map_err(|error| format!("{key}: {error}")),
        }
    }
}
