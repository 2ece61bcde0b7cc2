//! What AlterConfigs and IncrementalAlterConfigs share. Each resource is changed whole or not at all.

use super::error::Failure;
use super::resource::{self, TOPIC};
use crate::api::Context;
use crate::cluster::{Cluster, ConfigResource};
use crate::config::{Edit, Overrides, Scope};
use crate::mailbox::Address;
use futures_util::{StreamExt, stream};
use std::{collections::BTreeMap, collections::BTreeSet, rc::Rc};

/// Changes that wait together share a sync.
const IN_FLIGHT_MAX: usize = 256;

/// One resource of a request.
pub(super) struct Change<'a> {
    pub kind: i8,
    pub name: &'a str,
    pub edits: Result<Vec<(String, Edit)>, Failure>,
}

/// What becomes of the keys that a change does not name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Others {
    Kept,
    Removed,
}

/// Gives an outcome for each change, in order, once every shard has the new values.
pub(super) async fn apply(
    context: &Context,
    changes: Vec<Change<'_>>,
    others: Others,
    validate_only: bool,
) -> Vec<Result<(), Failure>> {
    let mut mentions = BTreeMap::<_, usize>::new();
    for change in &changes {
        *mentions.entry((change.kind, change.name)).or_default() += 1;
    }
    let check = |Change { kind, name, edits }| {
        if mentions[&(kind, name)] > 1 {
            return Err(Failure::RepeatedResource);
        }
        if (kind, name) == (TOPIC, "") {
            return Err(Failure::DefaultTopic);
        }
        let edits = edits?;
        if edits.iter().map(|(key, _)| key).collect::<BTreeSet<_>>().len() < edits.len() {
            return Err(Failure::RepeatedKey);
        }
        Ok((resource::parse(kind, name, context.settings().node_id)?, edits))
    };
    let checked: Vec<_> = changes.into_iter().map(check).collect();
    let commit_all = move |cluster: Rc<Cluster>| {
        let commits = stream::iter(checked).map(move |change| commit(cluster.clone(), change, others, validate_only));
        commits.buffered(IN_FLIGHT_MAX).collect()
    };
    context.mailbox().call(Address::CONTROL, commit_all).await
}

async fn commit(
    cluster: Rc<Cluster>,
    change: Result<(ConfigResource, Vec<(String, Edit)>), Failure>,
    others: Others,
    validate_only: bool,
) -> Result<(), Failure> {
    let (resource, edits) = change?;
    let scope = match resource {
        ConfigResource::Topic(_) => Scope::Topic,
        ConfigResource::Broker(_) | ConfigResource::Cluster => Scope::Broker,
    };
    let edit = move |current: &Overrides| match others {
        Others::Kept => scope.edit(current, &edits),
        Others::Removed => scope.edit(&Overrides::new(), &edits),
    };
    cluster.alter_configs(resource, validate_only, edit).await.map_err(|error| Failure::altering(scope, error))
}
