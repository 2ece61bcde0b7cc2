//! Where a classic group is in its cycle of rebalances, and until when it waits there.

use crate::group::{Name, Phase};
use std::time::Duration;

pub(super) enum State {
    Empty,
    /// Waits for members to join. The first rebalance of an empty group waits for `deadline` even when all have, since
    /// more are likely to come; `gathering` then says how far that may be put off.
    Preparing {
        deadline: Duration,
        gathering: Option<Gathering>,
        last_leader: Option<Name>,
    },
    /// Waits for the leader's assignment.
    Completing(Round),
    Stable(Round),
}

pub(super) struct Gathering {
    pub until_at_most: Duration,
    pub newcomer: bool,
}

/// What a generation's members agreed on.
#[derive(Clone)]
pub(super) struct Round {
    pub protocol: Name,
    pub leader: Name,
    /// When those who have not asked for their assignment are dropped.
    pub sync_deadline: Option<Duration>,
}

impl State {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Empty => Phase::Empty,
            Self::Preparing { .. } => Phase::PreparingRebalance,
            Self::Completing(_) => Phase::CompletingRebalance,
            Self::Stable(_) => Phase::Stable,
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self {
            Self::Empty => None,
            Self::Preparing { deadline, .. } => Some(*deadline),
            Self::Completing(round) | Self::Stable(round) => round.sync_deadline,
        }
    }

    pub fn round(&self) -> Option<&Round> {
        match self {
            Self::Completing(round) | Self::Stable(round) => Some(round),
            Self::Empty | Self::Preparing { .. } => None,
        }
    }

    /// Begins a rebalance.
    pub fn prepare(&mut self, now: Duration, timeout: Duration, initial_delay: Duration) {
        let gathers = matches!(self, Self::Empty) && !initial_delay.is_zero();
        *self = Self::Preparing {
            deadline: now + if gathers { initial_delay } else { timeout },
            gathering: gathers.then_some(Gathering { until_at_most: now + timeout, newcomer: false }),
            last_leader: self.round().map(|round| round.leader.clone()),
        };
    }
}
