//! The process's resource limits: raised as far as they go, and shared out between files and connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What each listener asks for. The kernel cuts it to `net.core.somaxconn`.
pub const LISTEN_BACKLOG: u16 = 4096;
/// glommio does not start with less.
pub(super) const LOCKED_BYTES_MIN: u64 = 512 << 10;
/// The control thread's rings, the listeners, the locks and the metadata log.
const CONTROL_FILES: u64 = 24;
/// A shard's rings, and the files that its store writes.
const SHARD_FILES_MIN: u64 = 16;
/// The same, with all the extents that a store keeps open for reads.
const SHARD_FILES_MAX: u64 = 48;
/// The links among controllers, and between them and the brokers.
const PEER_FILES: u64 = 64;
/// The HTTP thread's rings, its listener, its clients, and its connections to other brokers.
const ADMIN_FILES: u64 = 40;
const CONNECTIONS_MIN: u64 = 8;

/// What the limit on open files leaves once the stores have their descriptors. Without one, a log cannot move on.
pub struct Allowance {
    pub connections: usize,
    /// The HTTP port gets its share only if that is at most a quarter of what is left.
    pub has_room_for_admin: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LowLimit {
    #[error(
        "the limit on open files is {limit}, and {shards} shard(s) and their stores need at least {least}; \
         raise it with ulimit -n, or LimitNOFILE under systemd"
    )]
    Files { limit: u64, shards: usize, least: u64 },
    #[error(
        "the limit on locked memory is {} KiB, and io_uring needs at least {} KiB; \
         raise it with ulimit -l, LimitMEMLOCK under systemd, or --ulimit memlock in Docker",
        .0 >> 10, LOCKED_BYTES_MIN >> 10
    )]
    LockedMemory(u64),
}

pub fn raise_limits(shards: usize, directories: usize, has_peers: bool) -> Result<Allowance, LowLimit> {
    let locked_bytes = raise(Resource::Memlock);
    if locked_bytes < LOCKED_BYTES_MIN {
        return Err(LowLimit::LockedMemory(locked_bytes));
    }
    allowance_within(raise(Resource::Nofile), shards, directories, has_peers)
}

pub(super) fn allowance_within(
    limit: u64,
    shards: usize,
    directories: usize,
    has_peers: bool,
) -> Result<Allowance, LowLimit> {
    // Each further directory may add a store.
    let stores = (shards + directories - 1) as u64;
    let [needed, wanted] = [SHARD_FILES_MIN, SHARD_FILES_MAX].map(|each| CONTROL_FILES + each * stores);
    let wanted = wanted + if has_peers { PEER_FILES } else { 0 };
    if limit < needed + CONNECTIONS_MIN {
        return Err(LowLimit::Files { limit, shards, least: needed + CONNECTIONS_MIN });
    }
    let left = limit - (limit / 4 * 3).clamp(needed, wanted);
    let has_room_for_admin = left >= 4 * ADMIN_FILES;
    let connections = left - if has_room_for_admin { ADMIN_FILES } else { 0 };
    Ok(Allowance { connections: connections.try_into().unwrap_or(usize::MAX), has_room_for_admin })
}

/// Raises a soft limit to the hard one, and gives the limit now in force.
pub(super) fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}
