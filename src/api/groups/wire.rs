//! Between the wire's values and the groups' own. What goes in is copied, since a slice would pin its whole request.

use crate::group::{Identity, Name};
use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use std::{collections::BTreeSet, sync::Arc};

pub(super) fn name(text: &StrBytes) -> Name {
    text.as_str().into()
}

pub(super) fn text(name: &Name) -> StrBytes {
    StrBytes::from_utf8(Bytes::from_owner(Arc::<[u8]>::from(name.clone()))).expect("a name is UTF-8")
}

pub(super) fn identity(member_id: &StrBytes, instance_id: &Option<StrBytes>) -> Identity {
    Identity {
        member_id: (!member_id.is_empty()).then(|| name(member_id)),
        instance_id: instance_id.as_ref().map(name),
    }
}

/// Drops the items whose key has come before, so that repeating a name does not multiply the reply.
pub(super) fn once<T>(mut items: Vec<T>, key: impl Fn(&T) -> &StrBytes) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item).clone()));
    items
}
