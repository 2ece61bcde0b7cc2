//! The connections over which one round of repairs asks the other brokers for batches.

use crate::{
    net::{Input, Link},
    peer::{
        self,
        repair::{Extract, Request},
    },
    runtime::{self, sync::Budget},
    shard::{LinkError, Shard},
    store::envelope,
    types::{BrokerId, Offset, PartitionKey},
};
use bytes::Bytes;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

pub(super) const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);
/// A reply is far smaller, unless one batch is this large.
const REPLY_BYTES_MAX: usize = 1 << 30;

pub(super) struct Peers<'a> {
    shard: &'a Shard,
    links: BTreeMap<BrokerId, Link>,
    /// Each is waited for only once in a round, since that may hold up the cleaner.
    failed: BTreeSet<BrokerId>,
}

impl<'a> Peers<'a> {
    pub fn new(shard: &'a Shard) -> Self {
        Self { shard, links: BTreeMap::new(), failed: BTreeSet::new() }
    }

    /// `None` if that replica cannot tell now.
    pub async fn ask(
        &mut self,
        to: BrokerId,
        key: PartitionKey,
        offsets: Range<Offset>,
        cleaned: Offset,
    ) -> Option<(Extract, Bytes)> {
        let image = self.shard.image();
        if self.failed.contains(&to) || !image.is_online(to, image.partition(key)?) {
            return None;
        }
        let (endpoint, request) =
            (image.brokers.get(&to)?.peer_endpoint(), Request { cluster: image.cluster_id, to, key, offsets, cleaned });
        let kept = self.links.remove(&to);
        let ask = async {
            // The other end closes a connection that has been idle.
            if let Some(link) = kept
                && let Ok(answer) = exchange(&link, &request).await
            {
                return Ok((link, answer));
            }
            let link = Link::new(peer::dial(&endpoint.host, endpoint.port).await?);
            exchange(&link, &request).await.map(|answer| (link, answer))
        };
        match runtime::timeout(ANSWER_TIME_MAX, ask).await.unwrap_or(Err(LinkError::Silent)) {
            Ok((link, answer)) => {
                self.links.insert(to, link);
                answer
            }
            Err(error) => {
                tracing::debug!("Cannot ask broker {to} for a good copy: {error}");
                self.failed.insert(to);
                None
            }
        }
    }
}

async fn exchange(link: &Link, request: &Request) -> Result<Option<(Extract, Bytes)>, LinkError> {
    link.socket.send_all(&mut request.encode().into()).await?;
    let mut input = Input::new(&Budget::new(REPLY_BYTES_MAX), &Budget::new(1));
    let frame = input.frame(link, |_| REPLY_BYTES_MAX).await?.ok_or(LinkError::Closed)?;
    let mut batches = &frame[..];
    let extract: Option<Extract> = envelope::decode(&mut batches)?;
    Ok(extract.map(|extract| (extract, frame.slice(frame.len() - batches.len()..))))
}
