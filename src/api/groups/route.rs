//! Takes a request to the shard that coordinates its group.

use super::error::Refusal;
use crate::{
    api::Context,
    coordinator::{Coordinator, CoordinatorError, Outcome},
    group::{self, GroupError, Groups, Name, Turn},
    metadata::{Image, OFFSETS_TOPIC},
    types::PartitionKey,
};
use futures_util::future::join_all;
use std::{collections::BTreeMap, rc::Rc};

pub(super) fn partition_of(image: &Image, group: &str) -> Option<PartitionKey> {
    let topic = image.topic_named(OFFSETS_TOPIC)?;
    Some(PartitionKey { topic: topic.id, index: group::partition_of(group, topic.partitions.len())? })
}

/// Runs `work` on the shard that owns the partition.
pub(super) async fn at_partition<T: Send + 'static, F: Future<Output = Result<T, CoordinatorError>> + 'static>(
    context: &Context,
    key: Option<PartitionKey>,
    work: impl FnOnce(Rc<Coordinator>, PartitionKey) -> F + Send + 'static,
) -> Result<T, CoordinatorError> {
    let key = key.ok_or(CoordinatorError::NotCoordinator)?;
    let owner = context.shard.view().owner(key).ok_or(CoordinatorError::NotCoordinator)?;
    context.mailbox().call(owner, move |coordinator| work(coordinator, key)).await
}

/// Runs `work` on the shard that coordinates the group.
pub(super) async fn at_group<T, F>(
    context: &Context,
    group: &str,
    work: impl FnOnce(Rc<Coordinator>, PartitionKey, Name) -> F + Send + 'static,
) -> Result<T, Refusal>
where
    T: Send + 'static,
    F: Future<Output = Outcome<T>> + 'static,
{
    let (key, id) = (partition_of(&context.image(), group), Name::from(group));
    Ok(at_partition(context, key, |coordinator, key| work(coordinator, key, id)).await??)
}

/// One step on one group.
pub(super) async fn ask<T: Send + 'static>(
    context: &Context,
    group: &str,
    step: impl FnOnce(&mut Groups, &Name, &mut Turn) -> Result<T, GroupError> + Send + 'static,
) -> Result<T, Refusal> {
    at_group(context, group, async |coordinator, key, id| {
        coordinator.run(key, |groups, turn| step(groups, &id, turn)).await
    })
    .await
}

/// One step on each of many groups, with one message to each partition. The results keep the order of the questions.
pub(super) async fn ask_each<Q: Send + 'static, T: Send + 'static>(
    context: &Context,
    questions: impl Iterator<Item = (Name, Q)>,
    step: fn(&mut Groups, &Name, Q, &mut Turn) -> Result<T, GroupError>,
) -> Vec<Result<T, Refusal>> {
    let image = context.image();
    let mut by_partition = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (place, question) in questions.enumerate() {
        by_partition.entry(partition_of(&image, &question.0)).or_default().extend([(place, question)]);
    }
    let asked = by_partition.into_iter().map(async |(key, (places, questions))| {
        let all = move |groups: &mut Groups, turn: &mut Turn| {
            Vec::from_iter(questions.into_iter().map(|(id, question)| Ok(step(groups, &id, question, turn)?)))
        };
        let answers = at_partition(context, key, async |coordinator, key| coordinator.run(key, all).await).await;
        let answers = answers.unwrap_or_else(|error| places.iter().map(|_| Err(error.into())).collect());
        places.into_iter().zip(answers)
    });
    BTreeMap::from_iter(join_all(asked).await.into_iter().flatten()).into_values().collect()
}
