//! What AlterConfigs and IncrementalAlterConfigs share. Each resource is changed whole or not at all.

use super::error::Failure;
use super::resource::{self, TOPIC};
use crate::api::Context;
use crate::api::admin::{ask, decide_sound};
use crate::config::Edit;
use crate::controller::{AlterConfigs, ConfigChange};
use std::collections::{BTreeMap, BTreeSet};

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
        let resource = resource::parse(kind, name, context.settings().node_id)?;
        Ok(ConfigChange { resource, edits, replaces: others == Others::Removed })
    };
    let checked = changes.into_iter().map(check).collect();
    decide_sound(checked, |changes| ask(context, AlterConfigs { changes, validate_only })).await
}
