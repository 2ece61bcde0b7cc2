//! Who this node is, and where the controllers of its cluster are.

use super::error::excerpt;
use super::{LoadError, listeners::host_and_port, values::Values};
use crate::types::BrokerId;
use std::net::IpAddr;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";

/// A controller as the settings name it. Only `controller.quorum.voters` gives ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumAddress {
    pub id: Option<BrokerId>,
    /// A name or an address, never empty and without brackets.
    pub host: String,
    pub port: u16,
}

impl QuorumAddress {
    /// Whether it stands for the controller with this id and advertised address, as far as can be told without asking.
    pub fn names(&self, id: BrokerId, host: &str, port: u16) -> bool {
        self.id.map_or_else(|| self.host == host && self.port == port, |own| own == id)
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

pub(super) struct Node {
    pub id: BrokerId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub quorum: Vec<QuorumAddress>,
}

impl Node {
    pub fn new(values: &Values) -> Result<Self, LoadError> {
        let roles = values.list("process.roles");
        if roles.is_empty() {
            return Err(values.invalid("process.roles", "expected broker, controller or broker,controller"));
        }
        let (voters, bootstrap) = (addresses(values, VOTERS)?, addresses(values, BOOTSTRAP)?);
        let node = Self {
            id: id(values)?,
            is_broker: roles.contains(&"broker"),
            is_controller: roles.contains(&"controller"),
            quorum: if voters.is_empty() { bootstrap } else { voters },
        };
        node.check(values)?;
        Ok(node)
    }

    /// This node's entry in `controller.quorum.voters`.
    pub fn as_voter(&self) -> Option<&QuorumAddress> {
        self.quorum.iter().find(|address| address.id == Some(self.id))
    }

    /// Whether the settings imply that there are other nodes.
    pub fn has_company(&self) -> bool {
        self.quorum.len() > 1 || !(self.is_broker && self.is_controller)
    }

    fn check(&self, values: &Values) -> Result<(), LoadError> {
        if !self.is_controller && self.quorum.is_empty() {
            let reason = format!("a broker needs to find the controllers; set {BOOTSTRAP} or {VOTERS}");
            return Err(values.invalid("process.roles", reason));
        }
        if self.has_company() && !values.is_given("node.id") && !values.is_given("broker.id") {
            return Err(values.invalid("node.id", "each node of a cluster needs an id of its own; set node.id"));
        }
        let id = self.id;
        let reason = match (self.is_controller, self.as_voter()) {
            (true, None) if self.quorum.iter().any(|address| address.id.is_some()) => format!(
                "this node is a controller, but its id, {id}, is not listed; to join a running quorum use {BOOTSTRAP}"
            ),
            (false, Some(_)) => format!("it lists this node's id, {id}, but process.roles lacks controller"),
            _ => return Ok(()),
        };
        Err(values.invalid(VOTERS, reason))
    }
}

fn id(values: &Values) -> Result<BrokerId, LoadError> {
    match (values.get("node.id"), values.get("broker.id")) {
        (node, -1) => Ok(BrokerId(node)),
        (node, broker) if node == broker || !values.is_given("node.id") => Ok(BrokerId(broker)),
        (node, _) => Err(values.invalid("broker.id", format!("it must equal node.id, which is {node}"))),
    }
}

fn addresses(values: &Values, key: &str) -> Result<Vec<QuorumAddress>, LoadError> {
    let with_id = key == VOTERS;
    let mut all: Vec<QuorumAddress> = Vec::new();
    for item in values.list(key) {
        let form = if with_id { "id@host:port, as in 1@localhost:9093" } else { "host:port, as in localhost:9093" };
        let address = address(item, with_id)
            .ok_or_else(|| values.invalid(key, format!("{} should be written {form}", excerpt(item))))?;
        if address.host.parse().is_ok_and(|address: IpAddr| address.is_unspecified()) {
            return Err(values.invalid(key, format!("other nodes cannot connect to {}", address.host)));
        }
        if let Some(id) = address.id.filter(|&id| all.iter().any(|other| other.id == Some(id))) {
            return Err(values.invalid(key, format!("the id {id} is used twice")));
        }
        if all.iter().any(|other| (&other.host, other.port) == (&address.host, address.port)) {
            return Err(values.invalid(key, format!("{}:{} is used twice", address.host, address.port)));
        }
        all.push(address);
    }
    Ok(all)
}

fn address(item: &str, with_id: bool) -> Option<QuorumAddress> {
    let (id, rest) = if with_id {
        let (id, rest) = item.split_once('@')?;
        (Some(BrokerId::from_wire(id.parse().ok()?)?), rest)
    } else {
        (None, item)
    };
    let (host, port) = host_and_port(rest).filter(|&(host, port)| !host.is_empty() && port != 0)?;
    Some(QuorumAddress { id, host: host.into(), port })
}
