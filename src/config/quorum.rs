//! This node's id, and the check that the settings describe a cluster of this node alone.

use super::{LoadError, listeners::host_and_port, values::Values};
use crate::types::BrokerId;

const ALONE: &str = "there is no replication yet, so this node must be the only one in its cluster";

pub(super) fn sole_node(values: &Values) -> Result<BrokerId, LoadError> {
    let id = match (values.get("node.id"), values.get("broker.id")) {
        (node, -1) => node,
        (node, broker) if node == broker || !values.is_given("node.id") => broker,
        (node, _) => return Err(values.invalid("broker.id", format!("it must equal node.id, which is {node}"))),
    };
    let roles = values.list("process.roles");
    if !(roles.contains(&"broker") && roles.contains(&"controller")) {
        return Err(values.unsupported("process.roles", format!("{ALONE}, with both roles: broker,controller")));
    }
    for name in ["controller.quorum.voters", "controller.quorum.bootstrap.servers"] {
        if values.list(name).len() > 1 {
            return Err(values.unsupported(name, ALONE));
        }
    }
    if let [voter] = values.list("controller.quorum.voters")[..] {
        let voter = voter.split_once('@').filter(|(_, address)| host_and_port(address).is_some());
        match voter.and_then(|(id, _)| id.parse::<i32>().ok()) {
            Some(voter) if voter == id => {}
            Some(_) => {
                return Err(values.unsupported("controller.quorum.voters", format!("{ALONE}, and its id is {id}")));
            }
            None => return Err(values.invalid("controller.quorum.voters", "expected id@host:port")),
        }
    }
    Ok(BrokerId(id))
}
