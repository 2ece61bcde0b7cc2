//! Answers a broker that asks for a good copy of its damaged batches. Any replica does, whatever its role.

use super::peers::ANSWER_TIME_MAX;
use crate::{
    net::{Input, Link, Output},
    peer::{
        repair::{Compaction, Extract, REQUEST_BYTES_MAX, Request},
        replication,
    },
    runtime,
    shard::{LinkError, Shard},
    store::{Finding, FlawKind, ReplicaId, Store},
    types::{Offset, PartitionKey},
};
use std::{
    ops::{ControlFlow, Range},
    rc::Rc,
};

impl Shard {
    /// Serves a connection that has opened with `request`, until it ends or falls idle.
    pub async fn serve_copies(self: &Rc<Self>, link: &Link, mut request: Request) -> Result<(), LinkError> {
        let memory = &self.memory;
        let (mut input, output) = (Input::new(&memory.input, &memory.overdraft), Output::new(&memory.output));
        loop {
            let Request { cluster, to, key, offsets, cleaned } = request;
            if (cluster, to) != (self.image().cluster_id, self.settings.node_id) {
                return Err(LinkError::Misdirected);
            }
            memory.output.has_room().await;
            let extract = async move |shard: Rc<Shard>| {
                shard.urge_compaction(key, cleaned);
                shard.extract(key, offsets).await
            };
            let answer = match self.view().owner(key) {
                Some(owner) => self.mailbox.call(owner, extract).await,
                None => None,
            };
            let ((extract, batches), mut reply) = (answer.unzip(), output.buffer());
            replication::put_frame(&extract, batches.as_ref().map_or(0, Vec::len), reply.own());
            reply.own().extend_from_slice(&batches.unwrap_or_default());
            let next = async {
                output.send(link, reply).await?;
                Ok::<_, LinkError>(input.frame(link, |_| REQUEST_BYTES_MAX).await?)
            };
            let Some(frame) = runtime::timeout(ANSWER_TIME_MAX, next).await.transpose()?.flatten() else {
                return Ok(());
            };
            request = Request::parse(&frame).ok_or(LinkError::Malformed)??;
        }
    }

    async fn extract(&self, key: PartitionKey, offsets: Range<Offset>) -> Option<(Extract, Vec<u8>)> {
        let locate = || {
            let partitions = self.partitions.borrow();
            let partition = partitions.get(&key).filter(|partition| !partition.is_offline)?;
            let log = partition.replica.log();
            let stored = partition.stored.filter(|_| (log.start..log.end).contains(&offsets.start));
            Some((stored, log.end, Compaction::of(&partition.replica.history.compaction)))
        };
        let (stored, log_end, before) = locate()?;
        let (mut end, mut batches) = (offsets.start, Vec::new());
        if let Some((store, replica)) = stored {
            let (owned, offsets) = (&self.stores[store], offsets.start..offsets.end.min(log_end));
            let read = read_sound(&owned.store, replica, offsets, self.memory.replication_frame_bytes());
            (end, batches) = owned.while_online(read).await??;
        }
        // Batches that retention took meanwhile would pass for a gap.
        let (.., after) = locate().filter(|(now, ..)| *now == stored)?;
        let partitions = self.partitions.borrow();
        let replica = &partitions.get(&key)?.replica;
        let (epoch, compaction) = (replica.history.epochs.epoch_before(end), before.or(after));
        Some((Extract { end, epoch, high_watermark: replica.high_watermark(), log_end, compaction }, batches))
    }
}

/// The batches of `offsets` up to the first that is damaged or past `bytes_max`, and how far they reach. They are read
/// by the index alone, so that what is absent is known to be a gap.
async fn read_sound(
    store: &Store,
    replica: ReplicaId,
    offsets: Range<Offset>,
    bytes_max: usize,
) -> Option<(Offset, Vec<u8>)> {
    let (mut end, mut batches) = (offsets.end, Vec::new());
    let take = |finding: Finding<'_>| {
        match finding {
            Finding::Sound(_, bytes) if batches.is_empty() || batches.len() + bytes.len() <= bytes_max => {
                batches.extend_from_slice(bytes);
                return ControlFlow::Continue(());
            }
            Finding::Sound(header, _) => end = header.base_offset,
            Finding::Flawed(flaw) => {
                store.note_damage(replica, flaw.offsets.clone());
                if flaw.kind == FlawKind::RebuiltList {
                    return ControlFlow::Continue(());
                }
                end = flaw.offsets.start.max(offsets.start);
            }
        }
        ControlFlow::Break(())
    };
    store.check_range(replica, offsets.clone(), take).await.ok().filter(|is_valid| *is_valid).map(|_| (end, batches))
}
