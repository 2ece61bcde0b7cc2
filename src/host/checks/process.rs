//! What this process is allowed: its limits, once raised as the broker raises them, and io_uring.

use crate::host::{
    self, Finding, Needs, Status,
    finding::Check,
    limits::{self, LOCKED_BYTES_MIN},
};
use rustix::process::{Resource, getrlimit};
use std::io;

const FILES_MIN: u64 = 32_768;
const FILES_ADVISED: u64 = 100_000;
const ZERO_COPY_LOCKED_BYTES: u64 = 64 << 20;

const OPEN_FILES: Check = Check {
    name: "open-files",
    why: "Each connection takes a descriptor, and the broker refuses those that the limit leaves no room for.",
};
const ADDRESS_SPACE: Check = Check {
    name: "address-space",
    why: "Threads and the allocator reserve far more addresses than memory.bytes, and a failed \
          allocation ends the broker.",
};
const LOCKED_MEMORY: Check = Check {
    name: "locked-memory",
    why: "io_uring locks memory for each shard, and for zero-copy sends, which are copied once the limit is reached.",
};
const IO_URING: Check =
    Check { name: "io-uring", why: "All sockets, files and timers go through io_uring. There is no fallback." };

pub fn check(needs: &Needs, start_runtime: impl FnOnce() -> io::Result<()>) -> Vec<Finding> {
    // io_uring comes last, since it needs the limits raised.
    vec![
        open_files(needs, limits::raise(Resource::Nofile)),
        address_space(needs),
        locked_memory(needs),
        io_uring(start_runtime),
    ]
}

fn open_files(needs: &Needs, limit: u64) -> Finding {
    let found = match limits::allowance_within(limit, needs.shards, needs.log_dirs.len(), needs.has_peers) {
        Ok(left) => format!("the limit is {limit}, which leaves {} for connections", left.connections),
        Err(_) => format!("the limit is {limit}, too low for the broker to start"),
    };
    let status = match limit {
        ..FILES_MIN => Status::Failure,
        FILES_MIN..FILES_ADVISED => Status::Warning,
        _ => Status::Ok,
    };
    let remedy = format!(
        "Raise the hard limit to {FILES_ADVISED}, or at least {FILES_MIN}: LimitNOFILE under systemd, \
         nofile in limits.conf."
    );
    OPEN_FILES.finds(status, found, remedy)
}

fn address_space(needs: &Needs) -> Finding {
    let Some(limit) = getrlimit(Resource::As).current else { return ADDRESS_SPACE.ok("no limit") };
    let found = format!("the limit is {} MiB, and memory.bytes is {} MiB", limit >> 20, needs.memory_bytes >> 20);
    let status = if limit <= needs.memory_bytes as u64 { Status::Failure } else { Status::Warning };
    ADDRESS_SPACE.finds(status, found, "Remove the limit: LimitAS=infinity under systemd, or ulimit -v unlimited.")
}

fn locked_memory(needs: &Needs) -> Finding {
    let limit = limits::raise(Resource::Memlock);
    let (status, wanted) = match limit {
        u64::MAX => return LOCKED_MEMORY.ok("no limit"),
        ..LOCKED_BYTES_MIN => {
            (Status::Failure, format!(", and the broker needs {} KiB to start", LOCKED_BYTES_MIN >> 10))
        }
        _ if needs.zero_copy && limit < ZERO_COPY_LOCKED_BYTES => {
            (Status::Warning, format!(", and replica.socket.zero.copy wants {} KiB", ZERO_COPY_LOCKED_BYTES >> 10))
        }
        _ => (Status::Ok, String::new()),
    };
    let remedy = "Raise the hard limit: LimitMEMLOCK=infinity under systemd, memlock in limits.conf.";
    LOCKED_MEMORY.finds(status, format!("the limit is {} KiB{wanted}", limit >> 10), remedy)
}

fn io_uring(start_runtime: impl FnOnce() -> io::Result<()>) -> Finding {
    if let Err(old) = host::check_kernel() {
        return IO_URING.finds(Status::Failure, old.to_string(), "Install a newer kernel.");
    }
    match start_runtime() {
        Ok(()) => IO_URING.ok("a ring with the broker's options starts"),
        Err(error) => {
            let remedy = "Raise any limit that failed above, and see that neither kernel.io_uring_disabled nor a \
                          seccomp profile forbids io_uring to the broker's user.";
            IO_URING.finds(Status::Failure, error.to_string(), remedy)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a privileged test could give the binary a limit above its own.
    #[test]
    fn the_limit_on_open_files_has_a_minimum_and_an_advised_value() {
        let needs = Needs { shards: 2, log_dirs: vec!["/data".into()], ..Needs::default() };
        let statuses = [32_767, 32_768, 99_999, 100_000, u64::MAX].map(|limit| open_files(&needs, limit).status);
        assert_eq!(statuses, [Status::Failure, Status::Warning, Status::Warning, Status::Ok, Status::Ok]);
    }
}
