//! The broker's process, with settings drawn anew for each start.

use crate::dice::{one_in, pick};
use penstock::{
    config::Settings,
    runtime::{
        self,
        sim::{Host, Process},
        sync::{Sender, oneshot},
    },
    server,
};
use std::{cell::Cell, net::SocketAddr, time::Duration};

/// How the name of an extent file ends.
pub const EXTENT: &str = ".extent";
pub const PORT: u16 = 9092;
const EXIT_TIME_MAX: Duration = Duration::from_secs(30);

pub type Pairs = Vec<(&'static str, String)>;

/// What stays the same across the restarts of one seed, most of the time.
pub struct Installation {
    pub host: Host,
    pub log_dirs: Vec<String>,
    pub shards: usize,
    extent_bytes: u64,
    offsets_partitions: u32,
    /// What makes it a node of a cluster. These come last, and win.
    role: Pairs,
}

pub struct Broker {
    pub process: Process<Result<(), String>>,
    stop: Cell<Option<Sender<()>>>,
}

fn any_shard_count(role: &Pairs) -> usize {
    pick(if role.is_empty() { &[1, 1, 1, 2, 2, 2, 3, 3, 8][..] } else { &[1, 1, 1, 2, 2, 3] })
}

fn any_extent_size() -> u64 {
    pick(&[64, 64, 68, 128, 256, 1024]) << 10
}

impl Installation {
    pub fn new(host: Host) -> Self {
        Self::in_role(host, Pairs::new())
    }

    pub fn in_role(host: Host, role: Pairs) -> Self {
        let (shards, extent_bytes) = (any_shard_count(&role), any_extent_size());
        Self {
            host,
            log_dirs: vec!["/var/penstock".into()],
            shards,
            extent_bytes,
            offsets_partitions: pick(&[1, 3]),
            role,
        }
    }

    pub fn start(&mut self) -> Broker {
        if one_in(4) {
            self.shards = any_shard_count(&self.role);
        }
        if one_in(10) {
            self.extent_bytes = any_extent_size();
        }
        let pairs = [
            ("listeners", format!("PLAINTEXT://{}", SocketAddr::new(self.host.ip(), PORT))),
            ("log.dirs", self.log_dirs.join(",")),
            ("shards", self.shards.to_string()),
            ("store.extent.bytes", self.extent_bytes.to_string()),
            ("store.spare.extents", pick(&[2, 2, 4]).to_string()),
            ("store.padding.bytes.per.second", pick(&[1 << 20, 64 << 20, 64 << 20]).to_string()),
            ("log.retention.check.interval.ms", pick(&[50, 300, 1000]).to_string()),
            ("log.cleaner.backoff.ms", pick(&[50, 300, 1000]).to_string()),
            ("offsets.topic.num.partitions", self.offsets_partitions.to_string()),
            ("auto.create.topics.enable", "false".into()),
        ];
        let pairs: Vec<_> = pairs.iter().chain(&self.role).map(|(key, value)| (*key, value.as_str())).collect();
        let mut settings = Settings::from_pairs(&pairs).unwrap();
        // Less than an operator may set, so that the cache evicts and the budgets run out.
        settings.memory_bytes = self.shards * (pick(&[1, 1, 2, 32]) << 20);
        tracing::info!("starting with {} bytes of memory and {pairs:?}", settings.memory_bytes);
        let (stop, stopped) = oneshot();
        let stopped = async {
            if stopped.await.is_none() {
                std::future::pending().await
            }
        };
        let process =
            self.host.start(async { server::run(settings, stopped).await.map_err(|error| error.to_string()) });
        Broker { process, stop: Cell::new(Some(stop)) }
    }
}

impl Broker {
    /// As `SIGTERM`.
    pub fn ask_to_stop(&self) {
        if let Some(stop) = self.stop.take() {
            stop.send(());
        }
    }

    pub async fn stop(&self) -> Result<(), String> {
        self.ask_to_stop();
        self.exit().await
    }

    pub async fn exit(&self) -> Result<(), String> {
        let exit = runtime::timeout(EXIT_TIME_MAX, self.process.exited()).await;
        exit.expect("no progress: the broker should have exited").expect("it was not killed")
    }
}
