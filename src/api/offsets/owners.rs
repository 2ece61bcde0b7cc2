//! Puts a question about each of many partitions to the shards that own them, in one message to each shard.

use crate::{
    api::{Context, error::partition_code},
    mailbox::Address,
    runtime,
    shard::{PartitionError, Route, Shard},
    types::PartitionKey,
};
use futures_util::{StreamExt, future::join_all, stream};
use kafka_protocol::ResponseError;
use std::{collections::BTreeMap, rc::Rc};

/// Where a partition lives.
#[derive(Clone, Copy)]
pub(super) struct Place {
    owner: Address,
    pub key: PartitionKey,
}

impl Place {
    pub fn find(route: Option<&Route>, index: i32) -> Result<Self, ResponseError> {
        let route = route.ok_or(ResponseError::UnknownTopicOrPartition)?;
        let owner = route.owner(index).ok_or_else(|| partition_code(route.missing(index)))?;
        Ok(Self { owner, key: PartitionKey { topic: route.id, index } })
    }
}

/// Gives one answer for each question, in order; a question that is an error is its own answer. Each shard works on up
/// to `at_once` of them together.
pub(super) async fn ask<Q, A, F>(
    context: &Context,
    questions: impl IntoIterator<Item = Result<(Place, Q), ResponseError>>,
    at_once: usize,
    answer: fn(Rc<Shard>, PartitionKey, Q) -> F,
) -> impl Iterator<Item = Result<A, ResponseError>>
where
    Q: Send + 'static,
    A: Send + 'static,
    F: Future<Output = Result<A, PartitionError>> + 'static,
{
    let mut by_owner = BTreeMap::<Address, Vec<_>>::new();
    let mut assign = |(place, question): (Place, Q)| {
        by_owner.entry(place.owner).or_default().push((place.key, question));
        place.owner
    };
    let owners: Vec<_> = questions.into_iter().map(|question| question.map(&mut assign)).collect();

    let calls = by_owner.into_iter().map(|(owner, questions)| {
        context.mailbox().call(owner, move |shard: Rc<Shard>| async move {
            let paced = |(key, question)| {
                let answer = answer(shard.clone(), key, question);
                async {
                    let answer = answer.await;
                    runtime::pace().await;
                    answer
                }
            };
            (owner, stream::iter(questions).map(paced).buffered(at_once).collect::<Vec<_>>().await.into_iter())
        })
    });
    let mut answers: BTreeMap<_, _> = join_all(calls).await.into_iter().collect();
    owners.into_iter().map(move |owner| {
        answers.get_mut(&owner?).and_then(Iterator::next).expect("an answer to each question").map_err(partition_code)
    })
}
