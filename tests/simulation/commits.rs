//! A client that commits offsets and reads them back. Each commit is higher than the one before, so OffsetFetch
//! must give something between the last that was acknowledged or seen, and the last that was sent.
//! In a cluster, a commit that was not acknowledged may also take effect after later ones.

use crate::{
    caller::Caller,
    dice::{self, magnitude, one_in, pick},
    history::LOSS,
    run::{Run, succeeded},
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest,
    offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    offset_fetch_request::OffsetFetchRequestTopic,
};
use penstock::{
    group::partition_of,
    metadata::OFFSETS_TOPIC,
    types::{BrokerId, PartitionKey},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    rc::Rc,
};

type Slot = (&'static str, PartitionKey);

#[derive(Default)]
pub struct Commits {
    /// What each group may have committed on each partition; -1 is nothing.
    possible: BTreeMap<Slot, RangeInclusive<i64>>,
    strays: BTreeSet<(Slot, i64)>,
}

pub async fn commit(run: Rc<Run>) {
    let caller = &mut Caller::new(&run);
    // The group whose coordinator it talks to.
    let mut found = None;
    while run.goes_on().await {
        dice::pause(run.think_time * 8).await;
        let mut keys = run.history.borrow().live_partitions();
        keys.retain(|key| run.history.borrow().topics[&key.topic].lasting);
        if keys.is_empty() {
            continue;
        }
        let group = found.filter(|_| !one_in(3)).unwrap_or_else(|| pick(&["one", "two", "three"]));
        let slot = (group, pick(&keys));
        let is_done = (found == Some(group) || turn_to_coordinator(caller, group).await)
            && if one_in(3) { check(caller, slot).await } else { advance(caller, slot).await };
        found = is_done.then_some(group);
        if is_done { caller.progressed() } else { caller.back_off().await }
    }
}

async fn turn_to_coordinator(caller: &mut Caller, group: &'static str) -> bool {
    let answer = caller.call(&FindCoordinatorRequest::default().with_key(group.into()), 3).await;
    let answer = answer.filter(|answer| succeeded("FindCoordinator", answer.error_code));
    answer.inspect(|answer| caller.broker = BrokerId(answer.node_id.0)).is_some()
}

/// As in Kafka, a coordinator that does not know of its successor answers from what it has.
fn is_acting_coordinator(caller: &Caller, group: &str) -> bool {
    let truth = caller.run.truth.borrow();
    let Some(topic) = truth.image.as_ref().and_then(|image| image.topic_named(OFFSETS_TOPIC)) else { return true };
    let index = partition_of(group, topic.partitions.len()).expect("a topic has partitions");
    caller.run.as_of(PartitionKey { topic: topic.id, index }, caller.broker, -1).is_some()
}

/// False if the broker answered for some with an error.
pub async fn check_all(caller: &mut Caller) -> bool {
    let slots: Vec<Slot> = caller.run.commits.borrow().possible.keys().copied().collect();
    let mut all = true;
    for slot in slots {
        all &= turn_to_coordinator(caller, slot.0).await && check(caller, slot).await;
    }
    all
}

fn possible(run: &Run, slot: Slot) -> (i64, i64) {
    run.commits.borrow().possible.get(&slot).cloned().unwrap_or(-1..=-1).into_inner()
}

async fn advance(caller: &mut Caller, slot @ (group, key): Slot) -> bool {
    let run = caller.run.clone();
    let (least, most) = possible(&run, slot);
    let offset = most + 1;
    run.commits.borrow_mut().possible.insert(slot, least..=offset);
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(key.index)
        .with_committed_offset(offset)
        .with_committed_metadata(Some("m".repeat(magnitude(4000) as usize).into()));
    let name = run.history.borrow().topics[&key.topic].name.clone();
    let topic = OffsetCommitRequestTopic::default().with_name(name).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(GroupId(group.into())).with_topics(vec![topic]);
    let answer = caller.call(&request, 8).await;
    let is_done = answer.is_some_and(|answer| succeeded("OffsetCommit", answer.topics[0].partitions[0].error_code));
    if is_done {
        run.commits.borrow_mut().possible.insert(slot, offset..=offset);
        run.count("offsets committed", 1);
    } else if run.is_cluster() {
        run.commits.borrow_mut().strays.insert((slot, offset));
    }
    is_done
}

async fn check(caller: &mut Caller, slot @ (group, key): Slot) -> bool {
    let name = caller.run.history.borrow().topics[&key.topic].name.clone();
    let topic = OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(vec![key.index]);
    let request = OffsetFetchRequest::default().with_group_id(GroupId(group.into())).with_topics(Some(vec![topic]));
    let is_acting = is_acting_coordinator(caller, group);
    let answer = caller.call(&request, 7).await.filter(|answer| succeeded("OffsetFetch", answer.error_code));
    let answer = answer.as_ref().map(|answer| &answer.topics[0].partitions[0]);
    let Some(answer) = answer.filter(|answer| succeeded("OffsetFetch", answer.error_code)) else { return false };
    let ((least, most), offset) = (possible(&caller.run, slot), answer.committed_offset);
    let is_excused = !is_acting || caller.run.commits.borrow().strays.contains(&(slot, offset));
    assert!(
        offset >= least || is_excused,
        "{LOSS}: group {group} had committed {least} on {key}, and now has {offset}"
    );
    assert!(offset <= most, "invention: group {group} never committed {offset} on {key}");
    caller.run.commits.borrow_mut().possible.insert(slot, offset.max(least)..=most);
    true
}
