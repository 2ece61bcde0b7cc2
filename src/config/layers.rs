//! Which value wins when a key is set at several levels, and how DescribeConfigs reports that.

use super::key::{Class, Key, Kind};
use super::table::{BROKER, TOPIC};
use super::{Overrides, Settings};

/// The levels, strongest first, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    File = 4,
    Default = 5,
}

/// A key with the value that is in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: String,
    /// `None` if it is unset or sensitive.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    pub sensitive: bool,
    /// `None` for a key of the file that the table lacks.
    pub kind: Option<Kind>,
    /// The places that give it a value, strongest first.
    pub synonyms: Vec<Synonym>,
    pub documentation: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
}

/// Every topic key, by name.
pub fn describe_topic(
    settings: &Settings,
    cluster: &Overrides,
    broker: &Overrides,
    topic: &Overrides,
) -> Vec<Described> {
    let layers = Layers { settings, cluster, broker };
    let keys = TOPIC.sorted().filter(|key| !key.hidden || topic.contains_key(key.name));
    let described = keys.map(|key| {
        let inherited = starting_at(key.synonyms.first().unwrap_or(&key.name), layers.places(key.synonyms));
        describe(key, layers.topic_value(key, topic), Place::on_topic(key, topic).into_iter().chain(inherited))
    });
    described.collect()
}

/// Every broker key by name, then the file's unknown keys, whose values might be secrets.
pub fn describe_broker(settings: &Settings, cluster: &Overrides, broker: &Overrides) -> Vec<Described> {
    let layers = Layers { settings, cluster, broker };
    let known = BROKER.sorted().map(|key| {
        let value = layers.broker_value(key.name);
        let names = if key.synonyms.is_empty() { std::slice::from_ref(&key.name) } else { key.synonyms };
        (key, describe(key, value, starting_at(key.name, layers.places(names))))
    });
    let known = known.filter(|(key, described)| !key.hidden || described.source != Source::Default);
    let unknown = settings.unknown_keys.iter().map(|name| Described {
        name: name.clone(),
        value: None,
        source: Source::File,
        read_only: true,
        sensitive: true,
        kind: None,
        synonyms: Vec::new(),
        documentation: None,
    });
    known.map(|(_, described)| described).chain(unknown).collect()
}

/// Only the keys that are set for the whole cluster.
pub fn describe_cluster(settings: &Settings, cluster: &Overrides) -> Vec<Described> {
    let mut all = describe_broker(settings, cluster, &Overrides::new());
    all.retain(|described| cluster.contains_key(&described.name));
    all.iter_mut().for_each(|described| described.synonyms.retain(|synonym| synonym.source == Source::Cluster));
    all
}

/// Kafka lists no place before the first that has the key's own name. So a retention that comes from
/// `log.retention.hours` has no synonyms and counts as a default, and tools that copy by source rely on that.
fn starting_at<'a>(name: &str, places: impl Iterator<Item = Place<'a>>) -> impl Iterator<Item = Place<'a>> {
    places.skip_while(move |place| place.key.name != name)
}

fn describe<'a>(key: &Key, value: Option<String>, places: impl Iterator<Item = Place<'a>>) -> Described {
    let sensitive = key.kind == Kind::Password;
    let synonyms: Vec<_> = places
        .map(|Place { key, value, source }| Synonym {
            name: key.name,
            value: (!sensitive).then(|| key.spell(value)),
            source,
        })
        .collect();
    let (Class::Honoured(text) | Class::Ignored(text) | Class::Refused(text)) = key.class;
    Described {
        name: key.name.into(),
        value: value.filter(|_| !sensitive),
        source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
        read_only: !key.dynamic,
        sensitive,
        kind: Some(key.kind),
        synonyms,
        documentation: Some(text),
    }
}

/// The levels below a topic's own.
#[derive(Clone, Copy)]
pub(super) struct Layers<'a> {
    pub settings: &'a Settings,
    pub cluster: &'a Overrides,
    pub broker: &'a Overrides,
}

/// One place where a key has a value.
struct Place<'a> {
    key: &'static Key,
    value: &'a str,
    source: Source,
}

impl<'a> Layers<'a> {
    /// The value in force for a topic key, in that key's unit and in its normal spelling.
    pub fn topic_value(self, key: &'static Key, topic: &'a Overrides) -> Option<String> {
        let place = Place::on_topic(key, topic).or_else(|| self.places(key.synonyms).next());
        place.map(|place| place.value_for(key)).or_else(|| key.default.map(String::from))
    }

    /// The value in force under one broker key's own name, in its normal spelling.
    pub fn broker_value(self, name: &str) -> Option<String> {
        let key = BROKER.known(name);
        self.places(std::slice::from_ref(&key.name)).next().map(|place| place.value_for(key))
    }

    fn places(self, names: &'static [&'static str]) -> impl Iterator<Item = Place<'a>> {
        [Source::Broker, Source::Cluster, Source::File, Source::Default].into_iter().flat_map(move |source| {
            names.iter().filter_map(move |&name| {
                let key = BROKER.known(name);
                let within = |level: &'a Overrides| level.get(name).map(String::as_str);
                let value = match source {
                    Source::Topic => None,
                    Source::Broker => within(self.broker),
                    Source::Cluster => within(self.cluster),
                    Source::File => within(&self.settings.given),
                    Source::Default => within(&self.settings.derived).or(key.default),
                };
                Some(Place { key, value: value?, source })
            })
        })
    }
}

impl<'a> Place<'a> {
    fn on_topic(key: &'static Key, topic: &'a Overrides) -> Option<Self> {
        topic.get(key.name).map(|value| Self { key, value, source: Source::Topic })
    }

    fn value_for(&self, wanted: &Key) -> String {
        let value = self.key.spell(self.value);
        match value.parse::<i64>() {
            // Negative means "no limit" in every unit.
            Ok(number) if self.key.scale != wanted.scale => number.saturating_mul(self.key.scale).max(-1).to_string(),
            _ => value,
        }
    }
}
