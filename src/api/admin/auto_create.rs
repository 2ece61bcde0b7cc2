//! Topics that come into being when they are first needed.

use super::controller::{PATIENCE, ask, change_each};
use super::error::Failure;
use super::mutations::{Allowance, partitions_of};
use crate::api::Context;
use crate::cluster::Unavailable;
use crate::config::{Overrides, Settings};
use crate::controller::{CreateTopics, Layout, NewTopic, Refusal};
use crate::metadata::{OFFSETS_TOPIC, Topic};
use crate::runtime;
use std::sync::Arc;

/// The topic that holds groups and their offsets, created if it is missing. `None` if it cannot be, for now.
pub async fn ensure_offsets_topic(context: &Context) -> Option<Arc<Topic>> {
    if context.image().topic_named(OFFSETS_TOPIC).is_none() {
        let failures = create(context, [OFFSETS_TOPIC].into_iter()).await;
        if let Some((_, failure)) = failures.iter().find(|(_, failure)| !is_passing(failure)) {
            tracing::warn!("Cannot create {OFFSETS_TOPIC}. {failure}");
        }
    }
    context.image().topic_named(OFFSETS_TOPIC).cloned()
}

/// Creates topics with the default settings, and gives the ones that still do not exist.
pub(super) async fn create<'a>(context: &Context, names: impl Iterator<Item = &'a str>) -> Vec<(&'a str, Failure)> {
    let mut allowance = Allowance::new(context, true);
    // The groups' topic is the cluster's own, so no client's quota counts it.
    let topics = names.map(|name| {
        let topic = with_defaults(context.settings(), name);
        (name, if name == OFFSETS_TOPIC { Ok(topic) } else { allowance.create(context, topic) })
    });
    let create = async |topics| {
        let created = ask(context, CreateTopics { topics, validate_only: false });
        runtime::timeout(PATIENCE, created).await.unwrap_or(Err(Unavailable))
    };
    let outcomes = change_each(topics, create).await;
    context.throttle.charge_auto_creation(partitions_of(outcomes.iter().filter(|(name, _)| *name != OFFSETS_TOPIC)));
    let failed = |(name, outcome)| match outcome {
        Ok(_) | Err(Failure::Refused(Refusal::TopicExists(_))) => None,
        Err(failure) => Some((name, failure)),
    };
    outcomes.into_iter().filter_map(failed).collect()
}

/// Whether the cluster gets over this by itself.
pub(super) fn is_passing(failure: &Failure) -> bool {
    matches!(
        failure,
        Failure::Unavailable(_)
            | Failure::OverQuota
            | Failure::Refused(Refusal::Starting { .. } | Refusal::NoLiveBroker)
    )
}

fn with_defaults(settings: &Settings, name: &str) -> NewTopic {
    let (partitions, replication_factor, config) = if name == OFFSETS_TOPIC {
        let config = [("cleanup.policy", "compact"), ("compression.type", "producer")];
        let config = config.map(|(key, value)| (key.into(), value.into())).into();
        (settings.groups.offsets_partitions, settings.groups.offsets_replication_factor, config)
    } else {
        (settings.default_partitions, settings.default_replication_factor, Overrides::new())
    };
    NewTopic { name: name.into(), layout: Layout::Counted { partitions, replication_factor }, config }
}
