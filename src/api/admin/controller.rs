//! The way from a request to the active controller, and back.

use super::error::Failure;
use crate::api::Context;
use crate::cluster::{Cluster, Unavailable};
use crate::controller::{Ask, Outcomes, Refusal};
use crate::mailbox::Address;
use crate::metadata::Image;
use crate::runtime;
use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

/// How long a request that can be answered without the controller waits for it. Its connection waits meanwhile.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
const TIMEOUT_MAX: Duration = Duration::from_secs(300);

/// Returns once every shard of this broker has the image that holds the result.
pub(in crate::api) async fn ask<A>(context: &Context, ask: A) -> Result<A::Answer, Unavailable>
where
    A: Ask<Answer: Send> + Send + 'static,
{
    with_cluster(context, async |cluster| cluster.ask(ask).await).await
}

/// Runs `work` on the control thread.
pub(super) async fn with_cluster<F>(
    context: &Context,
    work: impl FnOnce(Rc<Cluster>) -> F + Send + 'static,
) -> F::Output
where
    F: Future<Output: Send> + 'static,
{
    context.mailbox().call(Address::CONTROL, work).await
}

/// The first image that is `wanted`, or the latest once `limit` has passed.
pub(super) async fn image_where(
    context: &Context,
    limit: Duration,
    mut wanted: impl FnMut(&Image) -> bool,
) -> Arc<Image> {
    let waiting = async {
        while !wanted(&context.image()) {
            context.shard.view_changed().await;
        }
    };
    runtime::timeout(limit, waiting).await;
    context.image()
}

pub(super) fn request_timeout(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.max(0) as u64).min(TIMEOUT_MAX)
}

/// Has the controller decide, all at once, the items that were read without failure. Gives each key one outcome, in
/// the order of the request. A key that comes twice fails, as in Kafka.
pub(super) async fn change_each<Key: Ord + Clone, Item, Done>(
    items: impl Iterator<Item = (Key, Result<Item, Failure>)>,
    decide: impl AsyncFnOnce(Vec<Item>) -> Result<Outcomes<Done>, Unavailable>,
) -> Vec<(Key, Result<Done, Failure>)> {
    let mut positions = BTreeMap::new();
    let mut distinct = Vec::new();
    for (key, item) in items {
        let position = *positions.entry(key.clone()).or_insert(distinct.len());
        match distinct.get_mut(position) {
            Some((_, first)) => {
                *first = Err(Failure::Malformed("The request names this topic, partition or entity more than once."))
            }
            None => distinct.push((key, item)),
        }
    }
    let (keys, items): (Vec<_>, Vec<_>) = distinct.into_iter().unzip();
    keys.into_iter().zip(decide_sound(items, decide).await).collect()
}

/// Gives an outcome for each item: the failure that it came with, or what `decide` makes of it.
pub(in crate::api) async fn decide_sound<Item, Done, E: From<Refusal> + From<Unavailable>>(
    items: Vec<Result<Item, E>>,
    decide: impl AsyncFnOnce(Vec<Item>) -> Result<Outcomes<Done>, Unavailable>,
) -> Vec<Result<Done, E>> {
    let mut sound = Vec::new();
    let checked: Vec<_> = items.into_iter().map(|item| item.map(|item| sound.push(item))).collect();
    let decided = if sound.is_empty() { Ok(Vec::new()) } else { decide(sound).await };
    let mut decided = decided.unwrap_or_default().into_iter();
    checked.into_iter().map(|checked| checked.and_then(|()| Ok(decided.next().ok_or(Unavailable)??))).collect()
}
