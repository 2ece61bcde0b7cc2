//! Moving a partition to other brokers, which may also change how many there are.
//!
//! While it moves, `replicas` is the target followed by `removing`, and the minimum ISR is still that of the replicas
//! that it started with. A replica that holds the committed records is dropped only if enough others are in sync.

use super::draft::Draft;
use super::placement::{check_replicas, check_room};
use super::{Controller, Outcomes, Refusal, find_partition};
use crate::metadata::Partition;
use crate::types::BrokerId;
use rkyv::{Archive, Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub index: i32,
    /// `None` cancels the move that is under way.
    pub target: Option<Vec<BrokerId>>,
}

impl Controller {
    pub(super) fn reassign(&mut self, moves: &[Move], may_change_factor: bool) -> Outcomes {
        let mut added = BTreeMap::new();
        self.revise(|revision| {
            let outcomes = moves.iter().map(|Move { topic, index, target }| {
                let outcome = revision.change(find_partition(revision.image, topic, *index)?, |draft| match target {
                    Some(target) => draft.start_reassignment(target, may_change_factor, &mut added),
                    None => draft.cancel_reassignment(),
                });
                outcome.expect("the partition was found")
            });
            outcomes.collect()
        })
    }
}

impl Draft<'_> {
    /// Ends a reassignment whose new replicas have caught up.
    pub fn finish_reassignment(&mut self) {
        let Partition { replicas, in_sync, adding, removing, .. } = &self.partition;
        if self.partition.is_reassigning() && adding.iter().all(|id| in_sync.contains(id)) {
            let target = without(replicas, removing);
            if removing.is_empty() || self.has_enough_in_sync(&target) {
                self.end_reassignment(target);
            }
        }
    }

    /// `added` counts the replicas that the request has given each broker so far.
    fn start_reassignment(
        &mut self,
        target: &[BrokerId],
        may_change_factor: bool,
        added: &mut BTreeMap<BrokerId, usize>,
    ) -> Result<(), Refusal> {
        check_replicas(self.image, target)?;
        let Partition { replicas, adding, removing, .. } = &self.partition;
        let current = replicas.len() - removing.len();
        if !may_change_factor && target.len() != current {
            return Err(Refusal::FactorWouldChange { current: current as u32, asked: target.len() as u32 });
        }
        let newcomers = without(target, replicas);
        for &broker in &newcomers {
            check_room(self.image, broker, added.get(&broker).unwrap_or(&0) + 1)?;
        }
        newcomers.iter().for_each(|&broker| *added.entry(broker).or_default() += 1);

        // What an earlier move was bringing in, and this one does not want, goes at once unless it has caught up.
        let mut removing = without(replicas, target);
        removing.retain(|id| !adding.contains(id) || self.may_hold_everything(id));
        self.partition.adding = without(target, &without(replicas, adding));
        self.set_replicas([target, &removing].concat());
        self.partition.removing = removing;
        Ok(())
    }

    fn cancel_reassignment(&mut self) -> Result<(), Refusal> {
        let Partition { replicas, adding, .. } = &self.partition;
        if !self.partition.is_reassigning() {
            return Err(Refusal::NoReassignment);
        }
        let original = without(replicas, adding);
        if adding.iter().any(|id| self.may_hold_everything(id)) && !self.has_enough_in_sync(&original) {
            return Err(Refusal::UnsafeCancel);
        }
        self.end_reassignment(original);
        Ok(())
    }

    fn end_reassignment(&mut self, replicas: Vec<BrokerId>) {
        self.set_replicas(replicas);
        self.partition.adding.clear();
        self.partition.removing.clear();
    }

    fn has_enough_in_sync(&self, replicas: &[BrokerId]) -> bool {
        let in_sync = replicas.iter().filter(|id| self.partition.in_sync.contains(id)).count();
        in_sync >= self.policy.min_in_sync_of(replicas.len()).into()
    }

    fn may_hold_everything(&self, id: &BrokerId) -> bool {
        let Partition { in_sync, eligible, last_known_eligible, .. } = &self.partition;
        [in_sync, eligible, last_known_eligible].iter().any(|list| list.contains(id))
    }
}

fn without(list: &[BrokerId], unwanted: &[BrokerId]) -> Vec<BrokerId> {
    list.iter().copied().filter(|id| !unwanted.contains(id)).collect()
}
