//! The keys whose value the controller settles for the whole cluster, so that this broker's file may not tell it.

use crate::config::{self, Described, Overrides, Settings, Source, Synonym};
use crate::controller::{MIN_IN_SYNC, Policy, UNCLEAN_ELECTION, default_min_in_sync, default_replication_factor};
use crate::metadata::Image;

pub(in crate::api) fn describe_topic(
    settings: &Settings,
    image: &Image,
    overrides: &Overrides,
    replication_factor: usize,
) -> Vec<Described> {
    let own = image.broker_config(settings.node_id);
    agreed(config::describe_topic(settings, image.cluster_config(), own, overrides), image, replication_factor)
}

pub(super) fn describe_broker(settings: &Settings, image: &Image) -> Vec<Described> {
    let described = config::describe_broker(settings, image.cluster_config(), image.broker_config(settings.node_id));
    let given = settings.default_replication_factor.map(|factor| factor as usize);
    agreed(described, image, given.unwrap_or(default_replication_factor(image)))
}

fn agreed(mut keys: Vec<Described>, image: &Image, replication_factor: usize) -> Vec<Described> {
    let files = Policy::of_files(image);
    for key in &mut keys {
        match key.name.as_str() {
            MIN_IN_SYNC => {
                let in_files = files.min_in_sync.map(|count| count.to_string());
                replace_weakest(key, MIN_IN_SYNC, in_files, default_min_in_sync(replication_factor).to_string());
            }
            UNCLEAN_ELECTION => {
                let own_is_off =
                    key.synonyms.iter().any(|s| s.source == Source::File && s.value == Some("false".into()));
                let in_files = (files.unclean_election || own_is_off).then(|| files.unclean_election.to_string());
                replace_weakest(key, UNCLEAN_ELECTION, in_files, "false".into());
            }
            "default.replication.factor" | "offsets.topic.replication.factor" if key.source == Source::Default => {
                key.value = Some(default_replication_factor(image).to_string());
                key.synonyms.iter_mut().for_each(|synonym| synonym.value = key.value.clone());
            }
            _ => {}
        }
    }
    keys
}

/// Replaces what the file and the default contribute.
fn replace_weakest(key: &mut Described, name: &'static str, in_files: Option<String>, default: String) {
    key.synonyms.retain(|synonym| !matches!(synonym.source, Source::File | Source::Default));
    key.synonyms.extend(in_files.map(|value| Synonym { name, value: Some(value), source: Source::File }));
    key.synonyms.push(Synonym { name, value: Some(default), source: Source::Default });
    (key.value, key.source) = (key.synonyms[0].value.clone(), key.synonyms[0].source);
}
