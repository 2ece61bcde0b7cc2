//! What a leader sends one follower: questions until their logs match, then batches and marks.
//! - Every question starts a new attempt, and answers to an earlier one are ignored.
//! - Batches change lanes only when all that were sent are acknowledged, so they cannot overtake each other.
//! - A follower is never sent past a dropped tombstone while it may hold a record that the tombstone deleted.

use super::{Held, Lane, Position, Question, Replica, Told};
use crate::types::Offset;
use std::ops::Range;

/// How many ticks a follower that has refused is left alone.
const REST_TICKS: u8 = 3;

pub struct Stream {
    pub attempt: u32,
    /// What the follower has said is on its disk, in this epoch.
    pub held: Held,
    /// The lane whose queue lists it.
    pub queued: Option<Lane>,
    /// Its last word on a batch was no, as it is when its disk is full.
    pub is_refusing: bool,
    /// The follower was empty in this epoch, and no tombstone that it lacks has been dropped since.
    began_empty: bool,
    state: State,
}

enum State {
    /// The log is empty and the follower in sync, so there is nothing to ask until the first batch.
    Dormant,
    ToAsk(Question),
    Asked,
    Resting(u8),
    Flowing(Flow),
}

struct Flow {
    broker_epoch: i64,
    lane: Lane,
    next_lane: Option<Lane>,
    sent: Offset,
    told: Told,
    /// Consumers read from it, so it hears of each commit at once. Others hear with the next batch or tick.
    is_watched: bool,
    is_due: bool,
}

pub enum Step {
    Ask(Question),
    /// As many of these batches as there is room for, with the marks.
    Send(Range<Offset>),
}

impl Stream {
    pub(super) fn new(is_dormant: bool) -> Self {
        let state = if is_dormant { State::Dormant } else { State::ToAsk(Question::Where) };
        Self { attempt: 0, held: Held::default(), queued: None, is_refusing: false, began_empty: false, state }
    }

    /// The lane on which it has something to send.
    #[inline]
    pub fn wanted(&self, replica: &Replica) -> Option<Lane> {
        match &self.state {
            State::Dormant => (replica.log_end() > Offset(0)).then_some(Lane::Live),
            State::ToAsk(_) => Some(Lane::Live),
            State::Flowing(flow @ Flow { next_lane: None, .. }) => {
                (flow.sent < replica.log_end() || self.has_urgent_marks(replica)).then_some(flow.lane)
            }
            State::Asked | State::Resting(_) | State::Flowing(_) => None,
        }
    }

    /// Must follow `wanted`.
    #[inline]
    pub fn step(&mut self, replica: &Replica) -> Option<Step> {
        let question = match &self.state {
            State::Flowing(flow) if flow.sent >= replica.log_start() => {
                return Some(Step::Send(flow.sent..replica.log_end()));
            }
            State::Flowing(_) => {
                self.reset();
                return None;
            }
            State::ToAsk(Question::Restart { .. }) => Question::Restart { start: replica.log_start() },
            State::ToAsk(Question::Rebuild { .. }) => Question::Rebuild { start: replica.log_start() },
            State::ToAsk(question) => *question,
            State::Dormant => Question::Where,
            State::Asked | State::Resting(_) => return None,
        };
        (self.attempt, self.state) = (self.attempt + 1, State::Asked);
        Some(Step::Ask(question))
    }

    #[inline]
    pub fn has_urgent_marks(&self, replica: &Replica) -> bool {
        let State::Flowing(flow) = &self.state else { return false };
        let marks = self.marks(replica);
        marks.log_start != flow.told.log_start || ((flow.is_watched || flow.is_due) && marks != flow.told)
    }

    /// Notes that batches up to `end` go out, and gives the marks that go with them.
    #[inline]
    pub fn sent(&mut self, end: Offset, replica: &Replica) -> Told {
        let marks = self.marks(replica);
        if let State::Flowing(flow) = &mut self.state {
            (flow.sent, flow.told, flow.is_due) = (end, marks, false);
        }
        marks
    }

    pub fn has_sent(&self, end: Offset) -> bool {
        matches!(&self.state, State::Flowing(flow) if flow.sent >= end)
    }

    pub fn switch_to(&mut self, lane: Lane) {
        if let State::Flowing(flow) = &mut self.state {
            flow.next_lane = Some(lane);
            flow.settle(self.held);
        }
    }

    /// Compares the follower's log with the leader's. If they match, batches start to flow on `lane`.
    pub fn hear_position(&mut self, position: Position, replica: &Replica, broker_epoch: i64, lane: Lane) {
        if !matches!(self.state, State::Asked) {
            return;
        }
        let (end, start) = (position.log.end, replica.log_start());
        let ours = position.last_epoch.map(|last| replica.history.epochs.end_of(last, replica.log_end()));
        let question = match ours {
            None if end == Offset(0) && start == Offset(0) => None,
            Some((epoch, ours)) if epoch == position.last_epoch && (start..=ours).contains(&end) => None,
            // A cut at the log start would leave nothing, and might fall inside one of the follower's batches.
            Some((Some(epoch), ours)) if end.min(ours) > start => Some(Question::Cut { epoch, end: ours }),
            _ => Some(Question::Restart { start }),
        };
        // A power cut can take what a follower of a buffered topic has said that it holds.
        self.began_empty = position.log.start == end || self.began_empty && self.held.end <= end;
        let has_missed_tombstones = end < replica.history.compaction.purged() && !self.began_empty;
        if let Some(question) = question.or(has_missed_tombstones.then_some(Question::Rebuild { start })) {
            self.state = State::ToAsk(question);
            return;
        }
        let lane = if end == replica.log_end() { Lane::Live } else { lane };
        let told = Told::default();
        self.held = position.log;
        self.state = State::Flowing(Flow {
            broker_epoch,
            lane,
            next_lane: None,
            sent: end,
            told,
            is_watched: false,
            is_due: true,
        });
    }

    #[inline]
    pub fn hear_synced(&mut self, held: Held, is_watched: bool) {
        if let State::Flowing(flow) = &mut self.state {
            self.held = self.held.greatest(Held { end: held.end.min(flow.sent), ..held });
            (flow.is_watched, self.is_refusing) = (is_watched, false);
            flow.settle(self.held);
        }
    }

    pub fn hear_refusal(&mut self) {
        self.is_refusing = true;
        self.rest();
    }

    pub fn rest(&mut self) {
        self.state = State::Resting(REST_TICKS);
    }

    /// What was on its way over that lane may be lost. Without the live one the follower may be another process, which a
    /// stream that is about to return to that lane would never find out.
    pub fn lose(&mut self, lane: Lane) {
        self.queued.take_if(|queued| *queued == lane);
        match &self.state {
            State::Flowing(flow) if flow.lane == lane || lane == Lane::Live => self.reset(),
            State::Asked if lane == Lane::Live => self.reset(),
            _ => {}
        }
    }

    /// How far a follower has got that is being fed.
    pub(super) fn fed_end(&self) -> Option<Offset> {
        matches!(self.state, State::Flowing(_)).then_some(self.held.end)
    }

    /// Tombstones below `end` are about to go.
    pub(super) fn will_purge(&mut self, end: Offset) {
        if self.held.end < end {
            self.began_empty = false;
            if matches!(self.state, State::Flowing(_)) {
                self.reset();
            }
        }
    }

    /// The follower is out of sync, and has to show where it is to come back.
    pub(super) fn rouse(&mut self) {
        if matches!(self.state, State::Dormant) {
            self.reset();
        }
    }

    /// The process that has been keeping up on the live lane.
    pub(super) fn live_broker_epoch(&self) -> Option<i64> {
        match self.state {
            State::Flowing(Flow { broker_epoch, lane: Lane::Live, next_lane: None, .. }) => Some(broker_epoch),
            _ => None,
        }
    }

    /// False once it needs no more ticks.
    pub(super) fn tick(&mut self, replica: &Replica) -> bool {
        let marks = self.marks(replica);
        match &mut self.state {
            State::Resting(0) => self.reset(),
            State::Resting(ticks) => *ticks -= 1,
            State::Flowing(flow) => flow.is_due = flow.told != marks,
            State::Dormant | State::ToAsk(_) | State::Asked => {}
        }
        matches!(self.state, State::Resting(_))
    }

    fn reset(&mut self) {
        self.state = State::ToAsk(Question::Where);
    }

    #[inline]
    fn marks(&self, replica: &Replica) -> Told {
        let end = self.held.end;
        Told { log_start: replica.log_start().min(end), committed: replica.committed().least(Held { start: end, end }) }
    }
}

impl Flow {
    #[inline]
    fn settle(&mut self, held: Held) {
        if let Some(lane) = self.next_lane.take_if(|_| held.end >= self.sent) {
            self.lane = lane;
        }
    }
}
