//! A client that commits offsets and reads them back. Each commit is higher than the one before, so OffsetFetch
//! must give something between the last that was acknowledged or seen, and the last that was sent.

use crate::{
    dice::{self, magnitude, one_in, pick},
    history::LOSS,
    run::{Caller, Run, succeeded},
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest,
    offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    offset_fetch_request::OffsetFetchRequestTopic,
};
use penstock::types::PartitionKey;
use std::{collections::BTreeMap, ops::RangeInclusive, rc::Rc};

type Slot = (&'static str, PartitionKey);

/// What each group may have committed on each partition; -1 is nothing.
#[derive(Default)]
pub struct Commits(BTreeMap<Slot, RangeInclusive<i64>>);

pub async fn commit(run: Rc<Run>) {
    let caller = &mut Caller::new(&run);
    let find = FindCoordinatorRequest::default().with_key("one".into());
    caller.insist(&find, 3, |answer| succeeded("FindCoordinator", answer.error_code).then_some(())).await;
    while run.goes_on().await {
        dice::pause(run.think_time * 8).await;
        let mut keys = run.history.borrow().live_partitions();
        keys.retain(|key| run.history.borrow().topics[&key.topic].lasting);
        if !keys.is_empty() {
            let slot = (pick(&["one", "two", "three"]), pick(&keys));
            if one_in(3) {
                check(caller, slot).await;
            } else {
                advance(caller, slot).await;
            }
        }
    }
}

/// False if the broker answered for some with an error.
pub async fn check_all(caller: &mut Caller) -> bool {
    let slots: Vec<Slot> = caller.run.commits.borrow().0.keys().copied().collect();
    let mut all = true;
    for slot in slots {
        all &= check(caller, slot).await;
    }
    all
}

fn possible(run: &Run, slot: Slot) -> (i64, i64) {
    run.commits.borrow().0.get(&slot).cloned().unwrap_or(-1..=-1).into_inner()
}

async fn advance(caller: &mut Caller, slot @ (group, key): Slot) {
    let run = caller.run.clone();
    let (least, most) = possible(&run, slot);
    let offset = most + 1;
    run.commits.borrow_mut().0.insert(slot, least..=offset);
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(key.index)
        .with_committed_offset(offset)
        .with_committed_metadata(Some("m".repeat(magnitude(4000) as usize).into()));
    let name = run.history.borrow().topics[&key.topic].name.clone();
    let topic = OffsetCommitRequestTopic::default().with_name(name).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(GroupId(group.into())).with_topics(vec![topic]);
    let answer = caller.call(&request, 8).await;
    if answer.is_some_and(|answer| succeeded("OffsetCommit", answer.topics[0].partitions[0].error_code)) {
        run.commits.borrow_mut().0.insert(slot, offset..=offset);
        run.count("offsets committed", 1);
    }
}

async fn check(caller: &mut Caller, slot @ (group, key): Slot) -> bool {
    let name = caller.run.history.borrow().topics[&key.topic].name.clone();
    let topic = OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(vec![key.index]);
    let request = OffsetFetchRequest::default().with_group_id(GroupId(group.into())).with_topics(Some(vec![topic]));
    let answer = caller.call(&request, 7).await.filter(|answer| succeeded("OffsetFetch", answer.error_code));
    let answer = answer.as_ref().map(|answer| &answer.topics[0].partitions[0]);
    let Some(answer) = answer.filter(|answer| succeeded("OffsetFetch", answer.error_code)) else { return false };
    let ((least, most), offset) = (possible(&caller.run, slot), answer.committed_offset);
    assert!(offset >= least, "{LOSS}: group {group} had committed {least} on {key}, and now has {offset}");
    assert!(offset <= most, "invention: group {group} never committed {offset} on {key}");
    caller.run.commits.borrow_mut().0.insert(slot, offset..=most);
    true
}
