//! Moving a partition's log start, and waiting for marks that no later leader will take back.

use super::{
    Marks, PartitionError, Shard,
    partition::{Partition, Role},
};
use crate::{
    replica::Leader,
    replica::Replica,
    store::Prognosis,
    types::{LeaderEpoch, Offset, PartitionKey},
};

impl Shard {
    /// Moves the log start up to `before`, or to the high watermark, and returns it once that is committed.
    pub async fn delete_records(&self, key: PartitionKey, before: Option<Offset>) -> Result<Offset, PartitionError> {
        let is_ready =
            |leader: &Leader, replica: &Replica| leader.hindrance().is_some() || leader.is_end_settled(replica);
        let marks = self.await_marks(key, None, is_ready).await?;
        let start = before.unwrap_or(marks.high_watermark);
        // The log may start later already, and an earlier leader may have said so.
        let start = {
            let mut partitions = self.partitions.borrow_mut();
            let partition = partitions.get_mut(&key).expect("it has just had marks");
            let is_settled =
                matches!(&partition.role, Role::Leader(leader) if leader.is_end_settled(&partition.replica));
            if !may_move_start(partition) || (start > marks.high_watermark && !is_settled) {
                return Err(PartitionError::NotEnoughReplicas);
            }
            if start < Offset(0) || start > marks.high_watermark {
                return Err(PartitionError::OutOfRange);
            }
            self.lead_log_start(key, partition, start);
            partition.replica.log_start()
        };
        let is_done = |_: &Leader, replica: &Replica| replica.committed().start >= start;
        match self.await_marks(key, Some(marks.leader_epoch), is_done).await {
            Err(PartitionError::FencedEpoch) => Err(PartitionError::NotLeader),
            marks => Ok(marks?.log_start),
        }
    }

    /// Whether the last record before `end` is known to be damaged, with no good copy anywhere.
    pub fn is_lost_before(&self, key: PartitionKey, end: Offset) -> bool {
        let stored = self.partitions.borrow().get(&key).and_then(|partition| partition.stored);
        let last = Offset(end.0 - 1)..end;
        stored.and_then(|(store, replica)| self.stores[store].store.prognosis(replica, last)) == Some(Prognosis::Lost)
    }

    /// The marks, once all that the log holds now is committed.
    pub async fn settled(&self, key: PartitionKey, epoch: LeaderEpoch) -> Result<Marks, PartitionError> {
        let log = self.partitions.borrow().get(&key).map(|partition| partition.replica.log()).unwrap_or_default();
        self.await_marks(key, Some(epoch), |_, replica| replica.committed().reaches(log)).await
    }

    /// The marks, once the log start is at least what any earlier leader has shown.
    pub async fn settled_start(&self, key: PartitionKey, epoch: Option<LeaderEpoch>) -> Result<Marks, PartitionError> {
        self.await_marks(key, epoch, |_, replica| replica.committed().start == replica.log_start()).await
    }

    /// The same for the high watermark.
    pub async fn settled_end(&self, key: PartitionKey, epoch: Option<LeaderEpoch>) -> Result<Marks, PartitionError> {
        self.await_marks(key, epoch, Leader::is_end_settled).await
    }

    pub(super) fn lead_log_start(&self, key: PartitionKey, partition: &mut Partition, start: Offset) {
        if may_move_start(partition) && self.move_log_start(partition, start) {
            self.count_own_log(key, partition);
            self.commit(key, partition, None);
        }
    }

    /// False if the log starts there already.
    pub(super) fn move_log_start(&self, partition: &mut Partition, start: Offset) -> bool {
        let Some((store, replica)) = partition.stored.filter(|_| start > partition.replica.log_start()) else {
            return false;
        };
        let store = &self.stores[store].store;
        store.move_log_start(replica, start);
        partition.changed_until = store.end();
        partition.replica.move_log_start(start);
        true
    }

    async fn await_marks(
        &self,
        key: PartitionKey,
        epoch: Option<LeaderEpoch>,
        is_enough: impl Fn(&Leader, &Replica) -> bool,
    ) -> Result<Marks, PartitionError> {
        loop {
            {
                let mut partitions = self.partitions.borrow_mut();
                let partition = partitions.get_mut(&key).ok_or(PartitionError::NotLeader)?;
                let marks = partition.marks(epoch)?;
                if matches!(&partition.role, Role::Leader(leader) if is_enough(leader, &partition.replica)) {
                    return Ok(marks);
                }
                partition.is_awaited = true;
            }
            self.marks_changed.notified().await;
        }
    }
}

/// A move that cannot be committed would keep consumers from finding the start. But followers whose disks are full can
/// come back only through one.
fn may_move_start(partition: &Partition) -> bool {
    let Role::Leader(leader) = &partition.role else { return false };
    leader.hindrance().is_none() || leader.members.iter().any(|member| member.stream.is_refusing)
}
