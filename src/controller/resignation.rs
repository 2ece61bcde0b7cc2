//! A leader that cannot read its uncommitted tail can feed no follower past it, and so can commit nothing more. It
//! resigns, and as a follower it then drops that tail. A leader also resigns if it cannot mend offsets that another
//! replica can serve.

use super::draft::Draft;

impl Draft<'_> {
    /// Gives the partition to another replica that holds every committed record. With none online, the leader stays.
    pub(super) fn resign(&mut self) {
        let (image, partition) = (self.image, &self.partition);
        let Some(leader) = partition.leader else { return };
        // A crash takes nothing that was synced.
        let restarted = if self.policy.buffered { &[][..] } else { &partition.last_known_eligible };
        let mut complete = partition.in_sync.iter().chain(&partition.eligible).chain(restarted).copied();
        match complete.find(|&id| id != leader && image.is_fit(id, partition)) {
            Some(successor) if partition.in_sync.contains(&successor) => {
                self.set_in_sync(partition.in_sync.iter().copied().filter(|&id| id != leader).collect());
            }
            Some(successor) => self.elect(successor, false),
            None => {}
        }
    }
}
