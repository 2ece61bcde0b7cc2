//! What a starting node tells its operator.

use crate::{config::Settings, peer::Address, quorum::Quorum, runtime, runtime::net::Listener, store::Directories};
use std::{net::SocketAddr, pin::pin, time::Duration};

const FIRST_NOTICE_AFTER: Duration = Duration::from_secs(1);
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);

/// What it prints once it serves.
pub fn readiness(
    settings: &Settings,
    directories: &Directories,
    listeners: &[Listener],
    controller: Option<SocketAddr>,
    admin: Option<SocketAddr>,
) -> String {
    let mut lines: Vec<_> = listeners.iter().map(|listener| format!("Listening on {}", listener.address())).collect();
    lines.extend(controller.map(|address| format!("The controller listens on {address}")));
    lines.extend(admin.map(|address| format!("Metrics are at http://{address}/metrics")));
    match settings.listeners.first() {
        Some(first) => {
            let address = Address { host: first.advertised_host.clone(), port: first.advertised_port };
            let dirs: Vec<_> = settings.log_dirs.iter().map(|dir| dir.to_string_lossy()).collect();
            lines.push(format!("Data is in {}, on {} shard(s)", dirs.join(", "), settings.shards));
            lines.push(format!("Connect any Kafka client with bootstrap.servers={address}"));
        }
        None => {
            lines.extend(directories.metadata().map(|slot| format!("Metadata is in {}", slot.path.display())));
            lines.push(format!("Node {} is a controller only: connect clients to a broker", settings.node_id));
        }
    }
    lines.join("\n") + "\n"
}

/// Waits for `ready`, and says now and then what stands in the way.
pub async fn while_waiting(ready: impl Future<Output = ()>, obstacles: impl Fn() -> String) {
    let (mut ready, mut limit) = (pin!(ready), FIRST_NOTICE_AFTER);
    while runtime::timeout(limit, ready.as_mut()).await.is_none() {
        tracing::info!("Waiting for the cluster: {}", obstacles());
        limit = NOTICE_INTERVAL;
    }
}

pub async fn wait_for_quorum(quorum: &Quorum) {
    let has_leader = async {
        while quorum.leader().is_none() {
            quorum.changed().await;
        }
    };
    let obstacle = || match quorum.cluster_id() {
        Some(_) => "the quorum has no leader, which takes a majority of its voters".into(),
        None => "founding one takes every configured voter, and joining one takes its leader".into(),
    };
    while_waiting(has_leader, obstacle).await;
}
