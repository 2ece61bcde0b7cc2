//! The commands that look at a node's host, and what they share.

pub mod doctor;
pub mod tune;

use super::node::Node;
use crate::{
    config::{QuorumAddress, Settings},
    host::{Finding, Needs, NotARoot, Root},
    peer::Address,
};
use std::{io, path::PathBuf};

#[derive(clap::Args)]
struct Host {
    #[command(flatten)]
    node: Node,
    /// A folder with a copy of /proc and /sys, to use in their place
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl Host {
    fn root(&self) -> Result<Root, NotARoot> {
        Root::at(&self.root)
    }
}

fn needs(settings: &Settings) -> Needs {
    let is_own = |voter: &&QuorumAddress| {
        let own = settings.controller_listener.as_ref();
        own.is_some_and(|own| voter.names(settings.node_id, &own.advertised_host, own.advertised_port))
    };
    let address = |voter: &QuorumAddress| Address { host: voter.host.clone(), port: voter.port }.to_string();
    Needs {
        other_voters: settings.quorum.iter().filter(|voter| !is_own(voter)).map(address).collect(),
        has_peers: !settings.is_alone(),
        shards: settings.shards,
        memory_bytes: settings.memory_bytes,
        log_dirs: settings.log_dirs.clone(),
        metadata_dir: settings.metadata_dir.clone().filter(|_| settings.is_controller),
        is_broker: settings.is_broker,
        rotational: settings.rotational,
        send_buffer_bytes: settings.send_buffer_bytes,
        receive_buffer_bytes: settings.receive_buffer_bytes,
        zero_copy: settings.replica_zero_copy,
    }
}

/// A reader such as `head` may leave early. The work is done by then, so the exit status still tells of that.
fn unless_closed(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn headline(Finding { check, subject, found, .. }: &Finding) -> String {
    match subject {
        Some(subject) => format!("{check} ({subject}): {found}"),
        None => format!("{check}: {found}"),
    }
}
