//! Requests to other controllers, over links that stay open between them, so that a working quorum needs no new
//! descriptors. A link carries one request at a time, so a heartbeat never waits behind a snapshot.

use super::messages::{Reply, Request, Status};
use super::node::Node;
use crate::peer::{Address, Hello, Kind, Link, LinkError};
use crate::runtime;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

const IDLE_LINKS_MAX: usize = 3;
const ADDRESSES_MAX: usize = 64;

/// Idle links are used in turn, so that heartbeats keep them all from timing out.
#[derive(Default)]
pub struct Pool(RefCell<BTreeMap<Address, VecDeque<Link>>>);

impl Pool {
    fn take(&self, address: &Address) -> Option<Link> {
        self.0.borrow_mut().get_mut(address)?.pop_front()
    }

    pub fn put(&self, address: &Address, link: Link) {
        let mut idle = self.0.borrow_mut();
        if idle.len() > ADDRESSES_MAX {
            idle.clear();
        }
        let links = idle.entry(address.clone()).or_default();
        if links.len() < IDLE_LINKS_MAX {
            links.push_back(link);
        }
    }

    pub fn clear(&self) {
        self.0.take();
    }
}

pub async fn greet(node: &Node, address: &Address, limit: Duration) -> Result<Status, LinkError> {
    match request(node, address, &Request::Greet(node.status()), limit).await? {
        Reply::Status(status) => Ok(status),
        _ => Err(LinkError::Malformed),
    }
}

pub async fn request(node: &Node, address: &Address, request: &Request, limit: Duration) -> Result<Reply, LinkError> {
    let (link, reply) = begin(node, address, request, limit).await?;
    node.pool.put(address, link);
    Ok(reply)
}

/// Leaves the link with the caller.
pub async fn begin(
    node: &Node,
    address: &Address,
    request: &Request,
    limit: Duration,
) -> Result<(Link, Reply), LinkError> {
    let attempt = async {
        while let Some(link) = node.pool.take(address) {
            if let Ok(reply) = call(node, &link, request).await {
                return Ok((link, reply));
            }
        }
        let hello = Hello { kind: Kind::Raft, cluster: node.cluster.get(), node: node.id };
        let link = within(node.election_timeout, Link::connect(address, hello)).await?;
        if !matches!(request, Request::Greet(_)) {
            call(node, &link, &Request::Greet(node.status())).await?;
        }
        call(node, &link, request).await.map(|reply| (link, reply))
    };
    // The other idle links would each time out in turn.
    within(limit, attempt).await.inspect_err(|_| _ = node.pool.0.borrow_mut().remove(address))
}

async fn call(node: &Node, link: &Link, request: &Request) -> Result<Reply, LinkError> {
    let reply = link.call(request).await?;
    if let Reply::Status(status) = &reply {
        node.hear(status);
    }
    Ok(reply)
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, LinkError>>) -> Result<T, LinkError> {
    runtime::timeout(limit, work).await.unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}
