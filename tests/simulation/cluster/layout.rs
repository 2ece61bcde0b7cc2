//! The nodes of one seed's cluster, and the settings that make them one.

use crate::{
    broker::{Installation, PORT, Pairs},
    consumer::rack,
    dice::{one_in, pick, within},
};
use penstock::{
    runtime::sim::{Host, Sim},
    types::BrokerId,
};
use std::time::Duration;

const CONTROLLER_PORT: u16 = 9093;

#[derive(Debug)]
pub struct Layout {
    /// The brokers are the first nodes, and the voters are the last. They may overlap.
    pub nodes: usize,
    pub brokers: usize,
    pub voters: usize,
    /// The other time-outs keep their usual proportion to it.
    pub session_timeout: Duration,
    /// Every partition has two copies at all times, so disks may be wiped.
    pub is_redundant: bool,
    pub has_rot: bool,
}

impl Layout {
    pub fn draw() -> Self {
        let (brokers, voters) = (pick(&[3, 3, 3, 3, 4, 4, 5]), pick(&[1, 1, 3, 3, 3, 3, 3, 5]));
        let nodes = if one_in(4) { brokers + voters } else { usize::max(brokers, voters) };
        let session_timeout = Duration::from_millis(pick(&[1200, 1200, 3000]));
        Self { nodes, brokers, voters, session_timeout, is_redundant: one_in(2), has_rot: one_in(4) }
    }

    pub fn is_broker(&self, id: BrokerId) -> bool {
        id.0 as usize <= self.brokers
    }

    pub fn is_voter(&self, id: BrokerId) -> bool {
        id.0 as usize > self.nodes - self.voters
    }

    /// Node ids count from 1.
    pub fn install(&self, sim: &Sim) -> Vec<(BrokerId, Installation)> {
        let hosts: Vec<_> = (1..=self.nodes).map(|id| (BrokerId(id as i32), sim.add_host())).collect();
        let (shared, racks) = (self.shared_settings(&hosts), pick(&[0, 0, 2, 3]));
        let install = |(id, host): (BrokerId, Host)| {
            let mut pairs = [shared.clone(), self.own_settings(id, &host)].concat();
            pairs.extend((racks > 0).then(|| ("broker.rack", rack(i64::from(id.0) % racks))));
            let mut installation = Installation::in_role(host, pairs);
            let disks = if self.is_broker(id) { pick(&[0, 0, 1, 2, 2, 3]) } else { 0 };
            if disks > 0 {
                installation.log_dirs = (1..=disks).map(|number| mount(&installation.host, number)).collect();
            }
            (id, installation)
        };
        hosts.into_iter().map(install).collect()
    }

    fn shared_settings(&self, hosts: &[(BrokerId, Host)]) -> Pairs {
        let (with_ids, session_ms) = (one_in(2), self.session_timeout.as_millis());
        let address = |(id, host): &(BrokerId, Host)| {
            format!("{}{}:{CONTROLLER_PORT}", if with_ids { format!("{id}@") } else { String::new() }, host.ip())
        };
        let voters: Vec<_> = hosts.iter().filter(|(id, _)| self.is_voter(*id)).map(address).collect();
        let mut pairs = vec![
            (
                if with_ids { "controller.quorum.voters" } else { "controller.quorum.bootstrap.servers" },
                voters.join(","),
            ),
            ("controller.listener.names", "CONTROLLER".into()),
            ("broker.session.timeout.ms", session_ms.to_string()),
            ("broker.heartbeat.interval.ms", (session_ms / 6).to_string()),
            ("controller.quorum.election.timeout.ms", (session_ms / 3).to_string()),
            ("replica.stall.time.max.ms", (session_ms / pick(&[2, 2, 8])).to_string()),
            ("replica.lag.time.max.ms", (session_ms * pick(&[1, 1, 10])).to_string()),
            ("replica.high.watermark.checkpoint.interval.ms", pick(&[200, 5000]).to_string()),
            ("log.retention.check.interval.ms", pick(&[300, 1000, 1000]).to_string()),
            ("leader.imbalance.check.interval.seconds", pick(&[2, 300]).to_string()),
            ("controlled.shutdown.enable", (!one_in(5)).to_string()),
            ("replica.socket.zero.copy", one_in(4).to_string()),
            ("leader.replication.throttled.rate", pick(&[300_000, 3_000_000]).to_string()),
            ("follower.replication.throttled.rate", pick(&[300_000, 3_000_000]).to_string()),
            ("offsets.topic.num.partitions", within(1..=2).to_string()),
        ];
        if self.has_rot {
            pairs.push(("store.scrub.interval.ms", pick(&[2000, 10_000]).to_string()));
        }
        if one_in(4) {
            pairs.push(("store.balance.interval.ms", "20".into()));
            pairs.push(("store.balance.hot.bytes.per.second", "10000".into()));
        }
        if one_in(4) {
            pairs.push(("replica.alter.log.dirs.io.max.bytes.per.second", "300000".into()));
        }
        if self.is_redundant {
            pairs.push(("offsets.topic.replication.factor", "3".into()));
        }
        if one_in(2) {
            pairs.push(("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector".into()));
        }
        pairs
    }

    fn own_settings(&self, id: BrokerId, host: &Host) -> Pairs {
        let roles = [
            self.is_broker(id).then(|| ("broker", format!("PLAINTEXT://{}:{PORT}", host.ip()))),
            self.is_voter(id).then(|| ("controller", format!("CONTROLLER://{}:{CONTROLLER_PORT}", host.ip()))),
        ];
        let (roles, listeners): (Vec<_>, Vec<_>) = roles.into_iter().flatten().unzip();
        vec![("node.id", id.to_string()), ("process.roles", roles.join(",")), ("listeners", listeners.join(","))]
    }
}

/// Returns a log directory on a new disk: its mount point, or a directory under that.
fn mount(host: &Host, number: usize) -> String {
    let mount_point = format!("/mnt/disk{number}");
    let disk = host.mount(&mount_point);
    disk.set_rotational(one_in(5));
    if one_in(6) {
        disk.set_capacity(pick(&[12, 16, 24]) << 20);
    }
    mount_point + pick(&["", "/penstock"])
}
