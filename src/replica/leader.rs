//! The leader's view of one partition: what is committed, and who should be in sync.
//! - An offset is committed when every in-sync replica has it, and there are at least `min_in_sync` of them.
//! - Only the controller changes who is in sync. A proposal ends when the partition epoch rises, and until then
//!   commits wait for both the old members and the new, since either may be elected.

use super::{Held, Patience, Replica, Stream, lag::Lag};
use crate::{
    metadata::Partition,
    types::{BrokerId, LeaderEpoch, Offset},
};

/// After this long with no commit, writes are refused, so that they do not hold memory that other partitions need.
const BLOCKED_TICKS: u32 = 25;
/// A follower that is not in sync yet may hold commits up for less long than one that is.
const CLOSING_STALL_TICKS: u32 = 3;
const REPEAT_TICKS: u32 = 2;

pub struct Leader {
    pub epoch: LeaderEpoch,
    pub partition_epoch: i32,
    /// What this replica has on its disk.
    own: Held,
    pub members: Vec<Member>,
    hindrance: Option<Hindrance>,
    has_minimum: bool,
    min_in_sync: u16,
    /// The age in ticks of the proposal that the controller has yet to answer.
    proposal: Option<u32>,
    is_proposal_due: bool,
    epoch_start: Offset,
    has_lost_records: bool,
    /// Between the stores of its broker.
    has_moved: bool,
}

/// Why writes cannot be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    TooFew,
    /// Neither a follower nor the controller answers, so this leader may well have been deposed.
    CutOff,
}

/// Another replica of the partition.
pub struct Member {
    pub id: BrokerId,
    pub stream: Stream,
    standing: Standing,
    lag: Lag,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    InSync,
    Leaving,
    Out,
    /// Commits wait for it, or under a steady load it might never quite reach the high watermark.
    Closing,
    Joining {
        broker_epoch: i64,
    },
}

impl Member {
    pub fn is_in_sync(&self) -> bool {
        matches!(self.standing, Standing::InSync | Standing::Leaving)
    }
}

impl Leader {
    /// Nothing counts as on its disk until `synced` says so.
    pub fn new(own_id: BrokerId, state: &Partition, replica: &Replica) -> Self {
        let mut leader = Self {
            epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch - 1,
            own: Held::default(),
            members: Vec::new(),
            hindrance: None,
            has_minimum: false,
            min_in_sync: 0,
            proposal: None,
            is_proposal_due: false,
            epoch_start: replica.log_end(),
            has_lost_records: state.lossy_epoch.is_some(),
            has_moved: state.place(own_id).is_some_and(|place| place.copy > 0),
        };
        leader.update(own_id, state, replica);
        leader
    }

    /// Takes in the controller's state of the partition, which has this leader epoch.
    pub fn update(&mut self, own_id: BrokerId, state: &Partition, replica: &Replica) {
        if state.partition_epoch <= self.partition_epoch {
            return;
        }
        (self.partition_epoch, self.min_in_sync) = (state.partition_epoch, state.min_in_sync);
        (self.proposal, self.is_proposal_due) = (None, false);
        self.has_minimum = state.in_sync.len() >= usize::from(state.min_in_sync);
        self.members.retain(|member| state.replicas.contains(&member.id));
        for &id in state.replicas.iter().filter(|id| **id != own_id) {
            if self.member(id).is_none() {
                let stream = Stream::new(replica.log_end() == Offset(0));
                self.members.reserve_exact(1);
                self.members.push(Member { id, stream, standing: Standing::Out, lag: Lag::default() });
            }
        }
        for member in &mut self.members {
            let is_in_sync = state.in_sync.contains(&member.id);
            match member.standing {
                Standing::Leaving if !is_in_sync => member.lag.ban(),
                Standing::Joining { .. } if !is_in_sync => member.lag.pause(),
                _ => {}
            }
            member.standing = if is_in_sync { Standing::InSync } else { Standing::Out };
            if !is_in_sync {
                member.stream.rouse();
            }
        }
        self.hindrance = (!self.has_minimum).then_some(Hindrance::TooFew);
    }

    #[inline]
    pub fn member(&mut self, id: BrokerId) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    #[inline]
    pub fn hindrance(&self) -> Option<Hindrance> {
        self.hindrance
    }

    #[inline]
    pub fn synced(&mut self, held: Held) {
        self.own = self.own.greatest(held);
    }

    /// What all who may be elected have on their disks.
    #[inline]
    pub fn committable(&self) -> Option<Held> {
        let awaited = self.members.iter().filter(|member| member.standing != Standing::Out);
        self.has_minimum.then(|| awaited.fold(self.own, |held, member| held.least(member.stream.held)))
    }

    /// Whether it has all that was ever committed, and another broker or shard may have been sent batches for it.
    #[inline]
    pub fn is_clean_successor(&self) -> bool {
        self.epoch > LeaderEpoch(0) && (self.has_moved || !self.members.is_empty()) && !self.has_lost_records
    }

    /// Whether the high watermark is at least what any earlier leader showed.
    pub fn is_end_settled(&self, replica: &Replica) -> bool {
        replica.high_watermark() >= self.epoch_start
    }

    /// Tombstones from here on wait for the followers that are catching up, which might otherwise have to start over
    /// again and again. One that is away holds nothing back.
    pub fn awaited_from(&self) -> Option<Offset> {
        self.members.iter().filter_map(|member| member.stream.fed_end()).min()
    }

    /// Must come before tombstones below `end` go.
    pub fn will_purge(&mut self, end: Offset) {
        self.members.iter_mut().for_each(|member| member.stream.will_purge(end));
    }

    /// Proposes the followers that have caught up. `is_live` tells whether a process may join.
    #[inline]
    pub fn admit(&mut self, replica: &Replica, is_live: impl Fn(BrokerId, i64) -> bool) {
        if self.proposal.is_some() {
            return;
        }
        let needed = replica.committed().greatest(Held { start: Offset(0), end: self.epoch_start });
        for member in self.members.iter_mut().filter(|member| !member.is_in_sync()) {
            let is_moving = member.stream.held.reaches(self.own) || !member.lag.is_stalled_for(CLOSING_STALL_TICKS);
            let is_allowed = !member.lag.is_banned() || !self.has_minimum;
            let is_welcome = |epoch: &i64| is_moving && is_allowed && is_live(member.id, *epoch);
            member.standing = match member.stream.live_broker_epoch().filter(is_welcome) {
                Some(broker_epoch) if member.stream.held.reaches(needed) => {
                    (self.proposal, self.is_proposal_due) = (Some(0), true);
                    member.lag.forgive_delay();
                    Standing::Joining { broker_epoch }
                }
                Some(_) if member.standing == Standing::Closing || member.lag.is_close(member.stream.held) => {
                    Standing::Closing
                }
                _ => Standing::Out,
            };
        }
    }

    /// Whether the controller should be sent `proposed`.
    #[inline]
    pub fn take_proposal_due(&mut self) -> bool {
        std::mem::take(&mut self.is_proposal_due)
    }

    /// The followers that should be in sync, each newcomer with the broker epoch in which it caught up.
    pub fn proposed(&self) -> Option<impl Iterator<Item = (BrokerId, Option<i64>)>> {
        let staying = |member: &Member| match member.standing {
            Standing::InSync => Some((member.id, None)),
            Standing::Joining { broker_epoch } => Some((member.id, Some(broker_epoch))),
            Standing::Leaving | Standing::Out | Standing::Closing => None,
        };
        self.proposal.map(|_| self.members.iter().filter_map(staying))
    }

    /// Proposes to drop the followers that hold commits up. False once it needs no more ticks.
    pub fn tick(&mut self, replica: &Replica, patience: Patience) -> bool {
        let mut is_busy = false;
        for member in &mut self.members {
            member.lag.tick(member.stream.held, self.own);
            if member.standing == Standing::Closing && member.lag.is_stalled_for(CLOSING_STALL_TICKS) {
                member.standing = Standing::Out;
                member.lag.ban();
            }
            is_busy |= member.stream.tick(replica) || member.lag.is_banned();
            is_busy |= member.standing != Standing::Out && !member.stream.held.reaches(replica.log());
        }
        match &mut self.proposal {
            None => self.drop_laggards(patience),
            Some(age) => {
                *age += 1;
                self.is_proposal_due |= age.is_multiple_of(REPEAT_TICKS);
            }
        }
        let blocks = |member: &Member| member.standing != Standing::Out && member.lag.is_stalled_for(BLOCKED_TICKS);
        self.hindrance = match self.members.iter().any(blocks) {
            true if self.proposal > Some(BLOCKED_TICKS) => Some(Hindrance::CutOff),
            true => Some(Hindrance::TooFew),
            false => (self.staying() < self.min_in_sync.into()).then_some(Hindrance::TooFew),
        };
        is_busy || self.proposal.is_some()
    }

    fn drop_laggards(&mut self, patience: Patience) {
        let mut spare = self.staying().saturating_sub(self.min_in_sync.into());
        for member in self.members.iter_mut().filter(|member| member.standing == Standing::InSync) {
            if member.lag.is_behind_for(patience.lag) || (spare > 0 && member.lag.is_stalled_for(patience.stall)) {
                (member.standing, spare) = (Standing::Leaving, spare.saturating_sub(1));
                (self.proposal, self.is_proposal_due) = (Some(0), true);
            }
        }
    }

    fn staying(&self) -> usize {
        1 + self.members.iter().filter(|member| member.standing == Standing::InSync).count()
    }
}
