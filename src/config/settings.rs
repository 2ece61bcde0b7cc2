//! The settings that are fixed for the life of the process.

use super::key::items;
use super::listeners::{self, Listener, Listeners};
use super::properties::{self, Entry};
use super::quorum::{Node, QuorumAddress};
use super::screen::{self, Notice};
use super::table::{NO_PLUGINS, RACK_AWARE_SELECTOR};
use super::values::Values;
use super::{AdminListener, Cordon, LoadError, Origin, Overrides, error::excerpt, providers};
use crate::{host, types::BrokerId};
use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, net::IpAddr, time::Duration};

const SHARD_MEMORY_BYTES_MIN: usize = 32 << 20;
const SHARD_MEMORY_BYTES_DEFAULT_MAX: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct Settings {
    pub node_id: BrokerId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub rack: Option<String>,
    /// Absolute, and never empty.
    pub log_dirs: Vec<PathBuf>,
    /// Absolute. `None` leaves the metadata log in one of `log_dirs`.
    pub metadata_dir: Option<PathBuf>,
    /// For clients and brokers. Empty exactly if this node is not a broker.
    pub listeners: Vec<Listener>,
    /// The name of the one among `listeners` that other brokers connect to.
    pub peer_listener: String,
    /// `None` on a node that is only a broker, and on a lone node that has none configured.
    pub controller_listener: Option<Listener>,
    /// For HTTP.
    pub admin_listener: Option<AdminListener>,
    /// The voters, or else the bootstrap servers. Empty for a lone node.
    pub quorum: Vec<QuorumAddress>,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    /// About how long a silent Raft leader lasts.
    pub election_timeout: Duration,
    pub controlled_shutdown: bool,
    /// How long a directory may be offline before the controller has recorded it.
    pub directory_report_timeout: Duration,
    /// What this node's file says. Admin clients can override it.
    pub cordon: Cordon,
    pub auto_leader_rebalance: bool,
    pub leader_imbalance_check_interval: Duration,
    pub replica_lag_max: Duration,
    pub replica_stall_max: Duration,
    pub high_watermark_interval: Duration,
    pub replica_zero_copy: bool,
    pub rack_aware_fetch: bool,
    /// This and the next two are what this node's own file says. Topics and admin clients can override them.
    pub min_in_sync: Option<u16>,
    pub unclean_election: bool,
    pub buffered: bool,
    /// Makes the node behave as a release that knows no higher feature level.
    pub feature_level_max: Option<i16>,
    pub shards: usize,
    /// For the whole process.
    pub memory_bytes: usize,
    pub request_bytes_max: usize,
    pub fetch_bytes_max: usize,
    pub connection_idle: Duration,
    pub connections_max: usize,
    pub connections_per_ip_max: usize,
    pub connections_per_ip_overrides: BTreeMap<IpAddr, usize>,
    /// `None` leaves the size to the kernel.
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
    pub retention_check_interval: Duration,
    pub producer_id_expiration: Duration,
    /// A multiple of 4096.
    pub extent_bytes: u64,
    pub spare_extents: usize,
    /// `None` leaves it to what the kernel says of each disk.
    pub rotational: Option<bool>,
    pub padding_bytes_per_second: u64,
    pub balance_stores: bool,
    pub balance_interval: Duration,
    pub balance_hot_bytes_per_second: u64,
    pub scrub_period: Option<Duration>,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub default_partitions: i32,
    /// `None` unless the operator set it.
    pub default_replication_factor: Option<i16>,
    pub groups: GroupSettings,
    /// What the file and `--override` set.
    pub(super) given: Overrides,
    /// Defaults that depend on the host or on other keys.
    pub(super) derived: Overrides,
    pub(super) unknown_keys: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub offsets_partitions: i32,
    /// `None` unless the operator set it, and on a node that no other can join.
    pub offsets_replication_factor: Option<i16>,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub offset_metadata_bytes_max: usize,
    pub initial_rebalance_delay: Duration,
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    pub size_max: usize,
}

/// What the defaults depend on.
pub(super) struct Machine {
    pub cores: usize,
    pub memory_bytes: usize,
    pub name: String,
    pub working_dir: PathBuf,
}

impl Settings {
    /// Reads a properties file, if there is one, and `key=value` overrides, which win.
    pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<(Self, Vec<Notice>), LoadError> {
        let mut entries = file.map(properties::read).transpose()?.unwrap_or_default();
        let mut notices =
            Vec::from_iter(file.filter(|_| entries.is_empty()).map(|path| Notice::EmptyFile(path.into())));
        for text in overrides {
            let reason = || format!("{} should be written key=value", excerpt(text));
            let pair =
                text.split_once('=').ok_or_else(|| LoadError::Syntax { origin: Origin::Override, reason: reason() });
            entries.push(overriding(pair?));
        }
        let mut entries = screen::keep_last(entries, &mut notices);
        providers::expand(&mut entries)?;
        let values = screen::screen(entries, &mut notices)?;
        let working_dir = std::env::current_dir().map_err(|source| LoadError::Read { path: ".".into(), source })?;
        let machine =
            Machine { cores: host::cores().len(), memory_bytes: host::memory_bytes(), name: host::name(), working_dir };
        let settings = Self::new(values, &machine)?;
        notices.extend(screen::replication_caveats(&settings));
        Ok((settings, notices))
    }

    /// The same on every host, and with no I/O: as if on `localhost`, with one core and 1 GiB, in `/`.
    pub fn from_pairs(pairs: &[(&str, &str)]) -> Result<Self, LoadError> {
        let machine = Machine { cores: 1, memory_bytes: 1 << 30, name: "localhost".into(), working_dir: "/".into() };
        Self::for_machine(pairs, &machine)
    }

    pub(super) fn for_machine(pairs: &[(&str, &str)], machine: &Machine) -> Result<Self, LoadError> {
        let entries = screen::keep_last(pairs.iter().copied().map(overriding).collect(), &mut Vec::new());
        Self::new(screen::screen(entries, &mut Vec::new())?, machine)
    }

    /// Whether this node is a whole cluster that no other node can join.
    pub fn is_alone(&self) -> bool {
        self.is_controller && self.controller_listener.is_none()
    }

    fn new(values: Values, machine: &Machine) -> Result<Self, LoadError> {
        let node = Node::new(&values)?;
        let node_id = node.id;
        let listeners = Listeners::new(&values, &node, &machine.name)?;
        let is_alone = node.is_controller && listeners.controller.is_none();
        let (session_timeout, heartbeat_interval) = session(&values)?;
        let (replicas, in_sync) = if node.has_company() { ("3", "2") } else { ("1", "1") };
        let log_dirs = log_dirs(&values, machine)?;
        let (shards, memory_bytes) = shards_and_memory(&values, machine)?;
        let extent_bytes: u64 = values.get("store.extent.bytes");
        if !extent_bytes.is_multiple_of(4096) {
            return Err(values.invalid("store.extent.bytes", "expected a multiple of 4096"));
        }
        let cordon = Cordon::in_file(&values, &machine.working_dir, &log_dirs)?;
        let mut derived = Overrides::from([
            ("node.id".into(), node_id.to_string()),
            ("broker.id".into(), node_id.to_string()),
            ("shards".into(), shards.to_string()),
            ("memory.bytes".into(), memory_bytes.to_string()),
            ("default.replication.factor".into(), replicas.into()),
            ("offsets.topic.replication.factor".into(), replicas.into()),
            ("min.insync.replicas".into(), in_sync.into()),
        ]);
        derived.retain(|name, _| !values.is_given(name));
        Ok(Self {
            node_id,
            is_broker: node.is_broker,
            is_controller: node.is_controller,
            rack: Some(values.text("broker.rack").to_owned()).filter(|rack| !rack.is_empty()),
            metadata_dir: match values.text("metadata.log.dir") {
                "" => None,
                path => Some(directory(&values, "metadata.log.dir", path, machine)?),
            },
            log_dirs,
            admin_listener: AdminListener::new(&values, listeners.clients.first().or(listeners.controller.as_ref()))?,
            listeners: listeners.clients,
            peer_listener: listeners.peer,
            controller_listener: listeners.controller,
            quorum: if is_alone { Vec::new() } else { node.quorum },
            session_timeout,
            heartbeat_interval,
            election_timeout: values.millis("controller.quorum.election.timeout.ms"),
            controlled_shutdown: values.get("controlled.shutdown.enable"),
            directory_report_timeout: values.millis("log.dir.failure.timeout.ms"),
            cordon,
            auto_leader_rebalance: values.get("auto.leader.rebalance.enable"),
            leader_imbalance_check_interval: values.seconds("leader.imbalance.check.interval.seconds"),
            replica_lag_max: values.millis("replica.lag.time.max.ms"),
            replica_stall_max: values.millis("replica.stall.time.max.ms"),
            high_watermark_interval: values.millis("replica.high.watermark.checkpoint.interval.ms"),
            replica_zero_copy: values.get("replica.socket.zero.copy"),
            rack_aware_fetch: match values.text("replica.selector.class") {
                "" => false,
                RACK_AWARE_SELECTOR => true,
                _ => {
                    let reason = format!("{NO_PLUGINS}; the built-in selector is {RACK_AWARE_SELECTOR}");
                    return Err(values.unsupported("replica.selector.class", reason));
                }
            },
            min_in_sync: values.optional("min.insync.replicas").map(|count: u32| count.try_into().unwrap_or(u16::MAX)),
            unclean_election: values.get("unclean.leader.election.enable"),
            buffered: values.text("durability") == "buffered",
            feature_level_max: values.optional("feature.level.max"),
            shards,
            memory_bytes,
            request_bytes_max: values.get("socket.request.max.bytes"),
            fetch_bytes_max: values.get("fetch.max.bytes"),
            connection_idle: values.millis("connections.max.idle.ms"),
            connections_max: values.get("max.connections"),
            connections_per_ip_max: values.get("max.connections.per.ip"),
            connections_per_ip_overrides: per_ip_overrides(&values)?,
            send_buffer_bytes: values.optional("socket.send.buffer.bytes").filter(|&bytes| bytes > 0),
            receive_buffer_bytes: values.optional("socket.receive.buffer.bytes").filter(|&bytes| bytes > 0),
            retention_check_interval: values.millis("log.retention.check.interval.ms"),
            producer_id_expiration: values.millis("producer.id.expiration.ms"),
            extent_bytes,
            spare_extents: values.get("store.spare.extents"),
            rotational: values.optional("store.rotational"),
            padding_bytes_per_second: values.get("store.padding.bytes.per.second"),
            balance_stores: values.get("store.balance.enable"),
            balance_interval: values.millis("store.balance.interval.ms"),
            balance_hot_bytes_per_second: values.get("store.balance.hot.bytes.per.second"),
            scrub_period: Some(values.millis("store.scrub.interval.ms")).filter(|period| !period.is_zero()),
            auto_create_topics: values.get("auto.create.topics.enable"),
            delete_topic_enable: values.get("delete.topic.enable"),
            default_partitions: values.get("num.partitions"),
            default_replication_factor: values.optional("default.replication.factor"),
            groups: GroupSettings::new(&values, is_alone)?,
            given: values.to_overrides(),
            derived,
            unknown_keys: values.unknown_keys,
        })
    }
}

impl GroupSettings {
    fn new(values: &Values, is_alone: bool) -> Result<Self, LoadError> {
        let session_timeout_min = values.millis("group.min.session.timeout.ms");
        let session_timeout_max = values.millis("group.max.session.timeout.ms");
        if session_timeout_min > session_timeout_max {
            return Err(values.invalid("group.max.session.timeout.ms", "it is below group.min.session.timeout.ms"));
        }
        Ok(Self {
            offsets_partitions: values.get("offsets.topic.num.partitions"),
            offsets_replication_factor: values.optional("offsets.topic.replication.factor").filter(|_| !is_alone),
            offsets_retention: Duration::from_mins(values.get("offsets.retention.minutes")),
            offsets_retention_check_interval: values.millis("offsets.retention.check.interval.ms"),
            offset_metadata_bytes_max: values.get("offset.metadata.max.bytes"),
            initial_rebalance_delay: values.millis("group.initial.rebalance.delay.ms"),
            session_timeout_min,
            session_timeout_max,
            size_max: values.get("group.max.size"),
        })
    }
}

fn overriding((key, value): (&str, &str)) -> Entry {
    Entry { key: key.trim().into(), value: value.into(), origin: Origin::Override }
}

fn session(values: &Values) -> Result<(Duration, Duration), LoadError> {
    const TIMEOUT: &str = "broker.session.timeout.ms";
    const INTERVAL: &str = "broker.heartbeat.interval.ms";
    let (timeout, interval) = (values.millis(TIMEOUT), values.millis(INTERVAL));
    if interval < timeout {
        Ok((timeout, interval))
    } else if values.is_given(INTERVAL) {
        Err(values.invalid(INTERVAL, format!("it must be below {TIMEOUT}, which is {}", timeout.as_millis())))
    } else {
        Err(values.invalid(TIMEOUT, format!("it must be above {INTERVAL}, which is {}", interval.as_millis())))
    }
}

fn log_dirs(values: &Values, machine: &Machine) -> Result<Vec<PathBuf>, LoadError> {
    let name = if values.is_given("log.dirs") { "log.dirs" } else { "log.dir" };
    match values.list(name) {
        paths if paths.is_empty() => Err(values.invalid(name, "expected a directory")),
        paths => paths.into_iter().map(|path| directory(values, name, path, machine)).collect(),
    }
}

fn directory(values: &Values, name: &str, path: &str, machine: &Machine) -> Result<PathBuf, LoadError> {
    if path.starts_with(['~', '$']) {
        return Err(values.invalid(name, "no shell expands this; write the full path"));
    }
    Ok(machine.working_dir.join(path).components().collect())
}

/// When the shard count is ours to choose, it gives way to the memory.
fn shards_and_memory(values: &Values, machine: &Machine) -> Result<(usize, usize), LoadError> {
    let given: Option<usize> = values.optional("memory.bytes");
    let budget = given.unwrap_or(machine.memory_bytes / 4);
    let shards = values.optional("shards").unwrap_or(machine.cores.min(budget / SHARD_MEMORY_BYTES_MIN).max(1));
    let least = shards * SHARD_MEMORY_BYTES_MIN;
    match given {
        Some(bytes) if bytes < least => Err(values
            .invalid("memory.bytes", format!("expected 32 MiB a shard, so at least {least} with shards={shards}"))),
        Some(bytes) => Ok((shards, bytes)),
        None => Ok((shards, budget.clamp(least, shards * SHARD_MEMORY_BYTES_DEFAULT_MAX))),
    }
}

fn per_ip_overrides(values: &Values) -> Result<BTreeMap<IpAddr, usize>, LoadError> {
    const NAME: &str = "max.connections.per.ip.overrides";
    let parse = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        Some((listeners::unbracket(address.trim()).parse().ok()?, count.trim().parse().ok()?))
    };
    let overrides: Option<BTreeMap<_, _>> = items(values.text(NAME)).map(parse).collect();
    let overrides =
        overrides.ok_or_else(|| values.invalid(NAME, "expected IP addresses with counts, as in 10.0.0.7:200"))?;
    if overrides.is_empty() && values.text("max.connections.per.ip") == "0" {
        return Err(values.invalid("max.connections.per.ip", format!("no client could connect unless {NAME} is set")));
    }
    Ok(overrides)
}
