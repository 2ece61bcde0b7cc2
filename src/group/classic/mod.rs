//! Membership under the classic protocol: members join, the leader assigns, members sync.
//!
//! - The group is `Empty` exactly when it has no members, and the members always share a protocol.
//! - Requests park in JoinGroup only while `Preparing`, and in SyncGroup only while `Completing`.
//! - A record is written when the group becomes `Stable` or `Empty`, and when a static member changes its id.

mod ledger;
mod member;
mod members;
mod state;

use super::{
    Description, Generation, GroupError, Identity, JoinRequest, Joined, Limits, Name, Phase, SyncRequest, Synced, Turn,
    Waiter,
    record::{StoredGroup, StoredMember},
    subscription::{CONSUMER_PROTOCOL_TYPE, Subscription},
};
use bytes::Bytes;
use ledger::Ledger;
use member::{Member, Presence};
use members::Members;
use state::{Round, State};
use std::{collections::BTreeMap, time::Duration};

/// How much of a client or instance id goes into a member id.
const MEMBER_ID_PREFIX_BYTES_MAX: usize = 1024;
/// The least wait before looking again at a rebalance that nobody has joined.
const REJOIN_WAIT_MIN: Duration = Duration::from_secs(1);

pub(super) struct Classic {
    id: Name,
    state: State,
    generation: Generation,
    protocol_type: Name,
    members: Members,
    ledger: Ledger,
}

impl Classic {
    pub fn new(id: Name) -> Self {
        let (generation, protocol_type, members) = Default::default();
        Self { id, state: State::Empty, generation, protocol_type, members, ledger: Ledger::default() }
    }

    /// The group as its record left it. Sessions start anew at `now`.
    pub fn restore(id: Name, stored: StoredGroup, now: Duration) -> Self {
        let mut group =
            Self { generation: stored.generation, protocol_type: stored.protocol_type.clone(), ..Self::new(id) };
        if let (Some(protocol), Some(leader), [_, ..]) = (&stored.protocol, &stored.leader, &stored.members[..]) {
            group.state =
                State::Stable(Round { protocol: protocol.clone(), leader: leader.clone(), sync_deadline: None });
            for member in &stored.members {
                group.members.insert(Box::new(Member::restore(member.clone(), protocol.clone(), now)));
            }
        }
        group.ledger.keep(stored);
        group
    }

    /// Starts the sessions of a restored group, and sheds members if `group.max.size` has been lowered.
    pub fn resume(&mut self, limits: &Limits, turn: &mut Turn) {
        for id in self.members.ids(|_| true) {
            self.hear(&id, turn);
        }
        if self.members.len() > limits.settings.size_max {
            self.rebalance(limits, turn);
        }
    }

    pub fn phase(&self) -> Phase {
        self.state.phase()
    }

    /// Has neither members nor any on their way.
    pub fn is_deserted(&self) -> bool {
        self.members.is_empty() && !self.members.has_pending()
    }

    pub fn protocol_type(&self) -> &Name {
        &self.protocol_type
    }

    pub fn stored(&self) -> Option<&StoredGroup> {
        self.ledger.last()
    }

    pub fn bytes(&self) -> usize {
        // The type counts twice so that the record of an emptied group, which cannot be refused, is paid for.
        self.members.bytes()
            + self.ledger.bytes().max(size_of::<StoredGroup>() + self.protocol_type.len())
            + self.protocol_type.len()
    }

    pub fn describe(&self) -> Description {
        let protocol = if let State::Stable(round) = &self.state { Some(&round.protocol) } else { None };
        Description {
            phase: self.phase(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.cloned(),
            members: self.members.iter().map(|member| member.summary(protocol)).collect(),
        }
    }

    /// `None` if the members are not consumers.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        let metadata = self.members.iter().flat_map(|member| &member.protocols).map(|it| &it.metadata[..]);
        (self.members.is_empty() || *self.protocol_type == *CONSUMER_PROTOCOL_TYPE)
            .then(|| Subscription::parse(metadata))
    }

    /// On success the waiter is answered through the effects, now or later.
    pub fn join(
        &mut self,
        request: JoinRequest,
        waiter: Waiter,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Result<(), GroupError> {
        let Identity { member_id, instance_id } = &request.identity;
        let old = match (member_id, instance_id) {
            (Some(id), None) if self.members.is_pending(id) => None,
            (Some(_), _) => Some(self.members.identify(&request.identity)?),
            (None, Some(instance_id)) => self.members.instance(instance_id),
            (None, None) => None,
        };
        if !self.has_place_for(old, limits) {
            if let Some(id) = old.map(|old| old.id.clone()).or(member_id.clone()) {
                self.expel(&[id], limits, turn);
            }
            return Err(GroupError::GroupFull);
        }
        let same_type = self.members.is_empty() || request.protocol_type == self.protocol_type;
        if !same_type || !request.protocols.iter().any(|it| self.members.all_support(&it.name, old)) {
            return Err(GroupError::InconsistentProtocol);
        }

        let id = member_id
            .clone()
            .unwrap_or_else(|| new_member_id(instance_id.as_ref().unwrap_or(&request.client_id), turn));
        if member_id.is_none() && instance_id.is_none() && request.accepts_member_id {
            turn.grow(0, Members::pending_cost(&id))?;
            self.members.add_pending(id.clone(), turn.now.elapsed + request.session_timeout);
            return Err(GroupError::MemberIdRequired(id));
        }
        let member = Box::new(Member {
            id: id.clone(),
            instance_id: old.map_or(instance_id, |old| &old.instance_id).clone(),
            client_id: request.client_id,
            client_host: request.client_host,
            session_timeout: request.session_timeout,
            rebalance_timeout: request.rebalance_timeout,
            protocols: request.protocols,
            assignment: old.map(|old| old.assignment.clone()).unwrap_or_default(),
            presence: Presence::Joining(waiter),
            synced: old.is_some_and(|old| old.synced),
        });
        turn.grow(
            old.map_or(0, Member::bytes) + 2 * self.protocol_type.len(),
            member.bytes() + 2 * request.protocol_type.len(),
        )?;
        self.protocol_type = request.protocol_type;
        let old = old.map(|old| (old.id.clone(), old.protocols == member.protocols));
        match self.seat(member, old, request.can_skip_assignment, limits, turn) {
            Some(joined) => turn.effects.joins.push((waiter, Ok(joined))),
            None => self.rebalance(limits, turn),
        }
        Ok(())
    }

    /// Puts a joining member in the group. `old` is the id that it had there, and whether its protocols are unchanged.
    /// Returns its answer if it takes no rebalance.
    fn seat(
        &mut self,
        member: Box<Member>,
        old: Option<(Name, bool)>,
        can_skip: bool,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Option<Joined> {
        let id = member.id.clone();
        match old {
            None => {
                self.members.insert(member);
                if let State::Preparing { gathering: Some(gathering), .. } = &mut self.state {
                    gathering.newcomer = true;
                }
            }
            Some((old_id, _)) if old_id != id => return self.replace(&old_id, member, can_skip, limits, turn),
            Some((_, unchanged)) => {
                // The member may only have missed its answer. But a leader also rejoins when topics have changed.
                let current = match &self.state {
                    State::Completing(round) if unchanged => Some(round),
                    State::Stable(round) if unchanged && round.leader != id => Some(round),
                    _ => None,
                };
                if let Some(joined) = current.map(|round| self.joined(round, &id)) {
                    self.hear(&id, turn);
                    return Some(joined);
                }
                self.remove(&id, GroupError::Rebalancing, turn);
                self.members.insert(member);
            }
        }
        None
    }

    fn has_place_for(&self, member: Option<&Member>, limits: &Limits) -> bool {
        match self.state {
            // Counting those who have rejoined, not all, lets an oversized group shrink.
            State::Preparing { .. } => {
                member.is_some_and(Member::is_joining) || self.members.joining() < limits.settings.size_max
            }
            _ => member.is_some() || self.members.len() < limits.settings.size_max,
        }
    }

    /// Gives a static member's place to its next incarnation. Returns its answer if that takes no rebalance.
    fn replace(
        &mut self,
        old_id: &Name,
        member: Box<Member>,
        can_skip: bool,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Option<Joined> {
        let id = member.id.clone();
        self.remove(old_id, GroupError::FencedInstance, turn);
        self.members.insert(member);
        // While completing, the leader is assigning to the old id.
        let State::Stable(round) = &self.state else { return None };
        if self.members.elect_protocol().as_ref() != Some(&round.protocol) {
            return None;
        }
        let leads = round.leader == *old_id;
        let next = Round { leader: if leads { id.clone() } else { round.leader.clone() }, ..round.clone() };
        // An older client that learnt that it leads would assign, in vain. It is told that its former self does.
        let joined =
            Joined { skip_assignment: leads && can_skip, ..self.joined(if can_skip { &next } else { round }, &id) };
        let stored = self.snapshot(Some(&next), turn);
        self.ledger.admit(&self.id, &stored, 0, limits, turn).ok()?;
        self.ledger.write(&self.id, stored, turn);
        self.members.update(&id, |member| member.presence = Presence::HeardAt(turn.now.elapsed));
        self.state = State::Stable(next);
        Some(joined)
    }

    fn joined(&self, round: &Round, id: &Name) -> Joined {
        let members = self.members.iter().take_while(|_| round.leader == *id);
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: round.protocol.clone(),
            leader: round.leader.clone(),
            member_id: id.clone(),
            skip_assignment: false,
            members: members.map(|member| member.summary(Some(&round.protocol))).collect(),
        }
    }

    /// On success the waiter is answered through the effects, now or later.
    pub fn sync(
        &mut self,
        request: SyncRequest,
        waiter: Waiter,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Result<(), GroupError> {
        let id = self.authenticate(&request.identity, request.generation)?;
        let round = self.state.round().ok_or(GroupError::Rebalancing)?.clone();
        if request.protocol_type.is_some_and(|it| it != self.protocol_type)
            || request.protocol.is_some_and(|it| it != round.protocol)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        let before = self.members.update(&id, |member| {
            member.synced = true;
            std::mem::replace(&mut member.presence, Presence::Syncing(waiter))
        });
        before.refuse(GroupError::Rebalancing, turn);
        if self.phase() == Phase::Stable {
            self.answer_sync(&round, &id, turn);
        } else if round.leader == id
            && let Err(error) = self.assign(round, request.assignments, limits, turn)
        {
            self.unpark(&id, error, turn);
            self.rebalance(limits, turn);
        }
        Ok(())
    }

    fn assign(
        &mut self,
        round: Round,
        assignments: Vec<(Name, Bytes)>,
        limits: &Limits,
        turn: &mut Turn,
    ) -> Result<(), GroupError> {
        let mut assignments = BTreeMap::from_iter(assignments);
        let mut stored = self.snapshot(Some(&round), turn);
        let (mut old_bytes, mut new_bytes) = (0, 0);
        for StoredMember { summary, .. } in &mut stored.members {
            old_bytes += summary.assignment.len();
            summary.assignment = assignments.remove(&summary.id).unwrap_or_default();
            new_bytes += summary.assignment.len();
        }
        self.ledger.admit(&self.id, &stored, new_bytes.saturating_sub(old_bytes), limits, turn)?;
        for StoredMember { summary, .. } in &stored.members {
            self.members.update(&summary.id, |member| member.assignment = summary.assignment.clone());
            self.answer_sync(&round, &summary.id, turn);
        }
        self.ledger.write(&self.id, stored, turn);
        self.state = State::Stable(round);
        Ok(())
    }

    fn answer_sync(&mut self, round: &Round, id: &Name, turn: &mut Turn) {
        self.members.update(id, |member| {
            if let Presence::Syncing(waiter) = member.presence {
                member.presence = Presence::HeardAt(turn.now.elapsed);
                let (protocol_type, protocol) = (self.protocol_type.clone(), round.protocol.clone());
                turn.effects
                    .syncs
                    .push((waiter, Ok(Synced { protocol_type, protocol, assignment: member.assignment.clone() })));
            }
        });
    }

    pub fn heartbeat(&mut self, identity: &Identity, generation: Generation, turn: &Turn) -> Result<(), GroupError> {
        let id = self.authenticate(identity, generation)?;
        self.hear(&id, turn);
        if self.phase() == Phase::PreparingRebalance { Err(GroupError::Rebalancing) } else { Ok(()) }
    }

    /// Members commit as they give up their partitions, so a rebalance that is only being prepared does not stop them.
    pub fn allow_commit(&mut self, identity: &Identity, generation: Generation, turn: &Turn) -> Result<(), GroupError> {
        if generation.0 < 0 && self.members.is_empty() {
            return Ok(());
        }
        let id = self.authenticate(identity, generation)?;
        if self.phase() == Phase::CompletingRebalance {
            return Err(GroupError::Rebalancing);
        }
        self.hear(&id, turn);
        Ok(())
    }

    pub fn leave(&mut self, leavers: &[Identity], limits: &Limits, turn: &mut Turn) -> Vec<Result<(), GroupError>> {
        let mut ids = Vec::new();
        let results = leavers.iter().map(|identity| {
            ids.push(match identity {
                Identity { member_id: Some(id), .. } if self.members.is_pending(id) => id.clone(),
                // An operator removes a static member by its instance id alone.
                Identity { member_id: None, instance_id: Some(instance_id) } => {
                    self.members.instance(instance_id).ok_or(GroupError::UnknownMember)?.id.clone()
                }
                _ => self.members.identify(identity)?.id.clone(),
            });
            Ok(())
        });
        let results = results.collect();
        self.expel(&ids, limits, turn);
        results
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.state.deadline().into_iter().chain(self.members.first_deadline().map(|&(time, _)| time)).min()
    }

    pub fn handle_timeout(&mut self, limits: &Limits, turn: &mut Turn) {
        let now = turn.now.elapsed;
        while let Some((_, id)) = self.members.first_deadline().filter(|&&(time, _)| time <= now).cloned() {
            tracing::info!(group = &*self.id, member = &*id, "a member's session has timed out");
            self.expel(&[id], limits, turn);
        }
        if self.state.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        match &mut self.state {
            State::Empty => {}
            State::Preparing { deadline, gathering: Some(gathering), .. }
                if gathering.newcomer && now < gathering.until_at_most =>
            {
                gathering.newcomer = false;
                *deadline = gathering.until_at_most.min(now + limits.settings.initial_rebalance_delay);
            }
            State::Preparing { .. } => self.finish_joining(turn),
            State::Completing(round) | State::Stable(round) => {
                round.sync_deadline = None;
                self.expel(&self.members.ids(|member| !member.synced), limits, turn);
            }
        }
    }

    fn authenticate(&self, identity: &Identity, generation: Generation) -> Result<Name, GroupError> {
        let member = self.members.identify(identity)?;
        if generation == self.generation { Ok(member.id.clone()) } else { Err(GroupError::IllegalGeneration) }
    }

    fn hear(&mut self, id: &Name, turn: &Turn) {
        self.members.update(id, |member| {
            if let Presence::HeardAt(time) = &mut member.presence {
                *time = turn.now.elapsed;
            }
        });
    }

    fn unpark(&mut self, id: &Name, error: GroupError, turn: &mut Turn) {
        let heard = Presence::HeardAt(turn.now.elapsed);
        self.members.update(id, |member| std::mem::replace(&mut member.presence, heard)).refuse(error, turn);
    }

    /// Returns whether it was a member, and not merely pending.
    fn remove(&mut self, id: &Name, error: GroupError, turn: &mut Turn) -> bool {
        self.members.remove(id).map(|member| member.presence.refuse(error, turn)).is_some()
    }

    /// Removes members and pending ids. That may start a rebalance, or finish one that waited for them.
    fn expel(&mut self, ids: &[Name], limits: &Limits, turn: &mut Turn) {
        let members = ids.iter().filter(|id| self.remove(id, GroupError::UnknownMember, turn)).count();
        if members > 0 || self.phase() == Phase::PreparingRebalance {
            self.rebalance(limits, turn);
        }
    }

    /// Starts a rebalance unless one is being prepared, and moves on if there is nobody to wait for.
    fn rebalance(&mut self, limits: &Limits, turn: &mut Turn) {
        if self.phase() != Phase::PreparingRebalance {
            let (timeout, delay) = (self.members.rebalance_timeout(), limits.settings.initial_rebalance_delay);
            self.state.prepare(turn.now.elapsed, timeout, delay);
            for id in self.members.ids(|member| matches!(member.presence, Presence::Syncing(_))) {
                self.unpark(&id, GroupError::Rebalancing, turn);
            }
        }
        let all_joined = self.members.joining() == self.members.len() && !self.members.has_pending();
        if self.members.is_empty() || (all_joined && matches!(self.state, State::Preparing { gathering: None, .. })) {
            self.finish_joining(turn);
        }
    }

    /// Begins the next generation with those who have joined, and the static members, who keep their place until
    /// their session ends.
    fn finish_joining(&mut self, turn: &mut Turn) {
        for id in self.members.ids(|member| !member.is_joining() && member.instance_id.is_none()) {
            self.members.remove(&id);
        }
        let State::Preparing { deadline, gathering, last_leader } = &mut self.state else {
            unreachable!("members join only while a rebalance is prepared")
        };
        let (now, timeout) = (turn.now.elapsed, self.members.rebalance_timeout());
        let last_leader = last_leader.as_ref().and_then(|id| self.members.get(id));
        let leader =
            last_leader.into_iter().chain(self.members.iter()).find(|it| it.is_joining()).map(|it| it.id.clone());
        if leader.is_none() && !self.members.is_empty() {
            (*deadline, *gathering) = (now + timeout.max(REJOIN_WAIT_MIN), None);
            return;
        }
        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
        tracing::info!(group = &*self.id, generation = self.generation.0, members = self.members.len(), "rebalanced");
        let Some(leader) = leader else {
            self.state = State::Empty;
            return self.ledger.write(&self.id, self.snapshot(None, turn), turn);
        };
        let protocol =
            self.members.elect_protocol().expect("a member joins only if it shares a protocol with the rest");
        let round = Round { protocol, leader, sync_deadline: Some(now + timeout) };
        for id in self.members.ids(|_| true) {
            let joined = self.joined(&round, &id);
            self.members.update(&id, |member| {
                member.synced = false;
                if let Presence::Joining(waiter) = member.presence {
                    member.presence = Presence::HeardAt(now);
                    turn.effects.joins.push((waiter, Ok(joined)));
                }
            });
        }
        self.state = State::Completing(round);
    }

    fn snapshot(&self, round: Option<&Round>, turn: &Turn) -> StoredGroup {
        let protocol = round.map(|round| &round.protocol);
        StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: protocol.cloned(),
            leader: round.map(|round| round.leader.clone()),
            changed_at_ms: turn.now.wall_clock_ms,
            members: self.members.iter().map(|member| member.stored(protocol)).collect(),
        }
    }
}

fn new_member_id(prefix: &str, turn: &Turn) -> Name {
    let uuid = uuid::Builder::from_random_bytes(turn.random.to_be_bytes()).into_uuid();
    format!("{}-{uuid}", &prefix[..prefix.floor_char_boundary(MEMBER_ID_PREFIX_BYTES_MAX)]).into()
}
