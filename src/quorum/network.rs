//! Sends openraft's requests to the other members.

use super::format::{self, StoredEntry};
use super::identity::{Endpoint, NodeKey};
use super::messages::{Addressee, Call, Reply, Request};
use super::node::Node;
use super::pool::{self, within};
use super::raft::{self, Snapshot, Types, Vote};
use crate::metadata::Image;
use crate::peer::{Address, LinkError};
use crate::runtime;
use futures_util::future::{Either, select};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

/// An append takes no further entry once it has this many records.
const APPEND_RECORDS_MAX: usize = 4096;
/// For a request with entries, on top of the usual limit. It doubles while requests time out.
const TRANSFER_TIME_MIN: Duration = Duration::from_millis(500);
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(60);

pub struct Network {
    pub node: Rc<Node>,
    /// This node. What is still being sent when its era ends must not pass for part of the next.
    pub own: Addressee,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, key: NodeKey, endpoint: &Endpoint) -> Client {
        let (node, to) = (self.node.clone(), Addressee { key, ..self.own });
        Client { node, to, address: endpoint.address.clone(), transfer_time: TRANSFER_TIME_MIN }
    }
}

pub struct Client {
    node: Rc<Node>,
    to: Addressee,
    address: Address,
    transfer_time: Duration,
}

impl Client {
    fn address(&self) -> Address {
        self.node.locate(self.to.key.id, &self.address)
    }

    async fn call<T>(
        &self,
        call: Call,
        extra_time: Duration,
        read: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<T, RPCError<Types>> {
        let (request, limit) = (Request::Call(self.to, call), self.node.election_timeout * 2 + extra_time);
        let reply = pool::request(&self.node, &self.address(), &request, limit).await.map_err(unreachable)?;
        Ok(read(reply).ok_or_else(refused)?)
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> Result<Reply, LinkError> {
        // Asked first, so that a member that is gone does not cost a snapshot at each try.
        let (address, limit) = (self.address(), self.node.election_timeout * 2);
        let status = pool::greet(&self.node, &address, limit).await?;
        if status.key != self.to.key || status.charter.is_none() {
            return Ok(Reply::Status(status));
        }
        let pieces = format::pieces(&snapshot.snapshot);
        let call = Call::Snapshot { leader: vote.into(), head: (&snapshot.meta).into(), pieces: pieces.len() as u64 };
        let (link, mut reply) = pool::begin(&self.node, &address, &Request::Call(self.to, call), limit).await?;
        if let Reply::Done = reply {
            for piece in pieces {
                within(TRANSFER_TIME_MAX, link.send(&piece)).await?;
            }
            reply = within(TRANSFER_TIME_MAX, link.receive()).await?;
        }
        self.node.pool.put(&address, link);
        Ok(reply)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let mut records = 0;
        let fitting = request.entries.iter().take_while(|entry| {
            let fits = records < APPEND_RECORDS_MAX;
            records += raft::records_of(entry).len();
            fits
        });
        let entries: Vec<StoredEntry> = fitting.map(Into::into).collect();
        let (leader, previous) = (request.vote.into(), request.prev_log_id.map(Into::into));
        let last = entries.last().map(|entry| entry.id).or(previous);
        let extra_time = if entries.is_empty() { Duration::ZERO } else { self.transfer_time };
        let call = Call::Append { leader, previous, entries, committed: request.leader_commit.map(Into::into) };
        let began = runtime::now();
        let result = self.call(call, extra_time, |reply| reply.into_append(leader, previous, last)).await;
        let timed_out = result.is_err() && began.elapsed() > self.node.election_timeout * 2;
        self.transfer_time = if timed_out { TRANSFER_TIME_MAX.min(self.transfer_time * 2) } else { TRANSFER_TIME_MIN };
        result
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        // The voter syncs before it answers, and a late vote still counts.
        self.call(Call::Vote(request.into()), self.node.election_timeout * 8, Reply::into_vote).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::PreVote(request.into()), Duration::ZERO, Reply::into_vote).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (leader, last) = ((*request.from_leader()).into(), request.last_log_id().map(|&last| last.into()));
        // Whether it worked shows in the election.
        self.call(Call::Transfer { leader, to: *request.to_node_id(), last }, Duration::ZERO, |_| Some(Ok(()))).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        match select(pin!(self.send_snapshot(vote, snapshot)), pin!(cancel)).await {
            Either::Left((Ok(Reply::Ballot(ballot)), _)) => Ok(SnapshotResponse::new(ballot.into())),
            Either::Left((Ok(_), _)) => Err(refused().into()),
            Either::Left((Err(error), _)) => Err(unreachable(error).into()),
            Either::Right((closed, _)) => Err(closed.into()),
        }
    }
}

fn unreachable(error: LinkError) -> Unreachable<Types> {
    Unreachable::new(&error)
}

fn refused() -> Unreachable<Types> {
    Unreachable::from_string("the node at its address is not this member")
}
