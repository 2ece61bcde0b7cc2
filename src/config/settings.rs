//! The settings that are fixed for the life of the process.

use super::key::items;
use super::listeners::{self, Listener};
use super::properties::{self, Entry};
use super::screen::{self, Notice};
use super::values::Values;
use super::{LoadError, Origin, Overrides, error::excerpt, providers, quorum};
use crate::{host, types::BrokerId};
use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, net::IpAddr, time::Duration};

const SHARD_MEMORY_BYTES_MIN: usize = 32 << 20;
const SHARD_MEMORY_BYTES_DEFAULT_MAX: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct Settings {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    /// Absolute.
    pub log_dir: PathBuf,
    /// Absolute. The same as `log_dir` unless it was set.
    pub metadata_dir: PathBuf,
    /// For clients only, and never empty.
    pub listeners: Vec<Listener>,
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
    pub padding_bytes_per_second: u64,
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
        Ok((Self::new(values, &machine)?, notices))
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

    fn new(values: Values, machine: &Machine) -> Result<Self, LoadError> {
        let node_id = quorum::sole_node(&values)?;
        let log_dir = log_dir(&values, machine)?;
        let (shards, memory_bytes) = shards_and_memory(&values, machine)?;
        let extent_bytes: u64 = values.get("store.extent.bytes");
        if !extent_bytes.is_multiple_of(4096) {
            return Err(values.invalid("store.extent.bytes", "expected a multiple of 4096"));
        }
        let mut derived = Overrides::from([
            ("node.id".into(), node_id.to_string()),
            ("broker.id".into(), node_id.to_string()),
            ("shards".into(), shards.to_string()),
            ("memory.bytes".into(), memory_bytes.to_string()),
        ]);
        derived.retain(|name, _| !values.is_given(name));
        Ok(Self {
            node_id,
            rack: Some(values.text("broker.rack").to_owned()).filter(|rack| !rack.is_empty()),
            metadata_dir: match values.text("metadata.log.dir") {
                "" => log_dir.clone(),
                _ => directory(&values, "metadata.log.dir", machine)?,
            },
            log_dir,
            listeners: listeners::client_listeners(&values, &machine.name)?,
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
            padding_bytes_per_second: values.get("store.padding.bytes.per.second"),
            auto_create_topics: values.get("auto.create.topics.enable"),
            delete_topic_enable: values.get("delete.topic.enable"),
            default_partitions: values.get("num.partitions"),
            default_replication_factor: values
                .is_given("default.replication.factor")
                .then(|| values.get("default.replication.factor")),
            groups: GroupSettings::new(&values)?,
            given: values.to_overrides(),
            derived,
            unknown_keys: values.unknown_keys,
        })
    }
}

impl GroupSettings {
    fn new(values: &Values) -> Result<Self, LoadError> {
        let session_timeout_min = values.millis("group.min.session.timeout.ms");
        let session_timeout_max = values.millis("group.max.session.timeout.ms");
        if session_timeout_min > session_timeout_max {
            return Err(values.invalid("group.max.session.timeout.ms", "it is below group.min.session.timeout.ms"));
        }
        Ok(Self {
            offsets_partitions: values.get("offsets.topic.num.partitions"),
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

fn log_dir(values: &Values, machine: &Machine) -> Result<PathBuf, LoadError> {
    let name = if values.is_given("log.dirs") { "log.dirs" } else { "log.dir" };
    match values.list(name).len() {
        0 => Err(values.invalid(name, "expected a directory")),
        1 => directory(values, name, machine),
        _ => Err(values.unsupported(name, "only one data directory is supported so far")),
    }
}

fn directory(values: &Values, name: &str, machine: &Machine) -> Result<PathBuf, LoadError> {
    match values.text(name) {
        path if path.starts_with(['~', '$']) => Err(values.invalid(name, "no shell expands this; write the full path")),
        path => Ok(machine.working_dir.join(path).components().collect()),
    }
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
