//! What the machine, and the cgroup that we run in, allow, and how well they suit a broker.
//! Read at start, for metrics, and by `doctor` and `tune`; the simulator never calls it.

mod cgroup;
mod checks;
mod drive;
mod files;
mod finding;
mod limits;
mod mounts;
mod needs;
mod topology;
mod tuning;
mod usage;

pub use checks::{examine, examine_tunables};
pub use drive::Drive;
pub use files::{NotARoot, Root};
pub use finding::{Change, Finding, Status};
pub use limits::{Allowance, LISTEN_BACKLOG, LowLimit, raise_limits};
pub use mounts::{Mount, resolve};
pub use needs::Needs;
pub use tuning::{Journal, Outcome, TuningError};
pub use usage::{Usage, thread_cpu_time};

use rustix::thread::{CpuSet, sched_getaffinity};

/// The cores that this thread may run on, cut to as many as the cgroup's CPU quota pays for. Never empty.
pub fn cores() -> Vec<usize> {
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    match sched_getaffinity(None) {
        Ok(mask) => (0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).take(count).collect(),
        Err(_) => (0..count).collect(),
    }
}

/// The host's memory, or the cgroup's limit if that is lower.
pub fn memory_bytes() -> usize {
    let info = rustix::system::sysinfo();
    let total = (info.totalram as usize).saturating_mul(info.mem_unit as usize);
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup::memory_limit("/sys/fs/cgroup".as_ref(), &membership).map_or(total, |limit| limit.min(total))
}

/// Whether `path`, or the nearest ancestor that exists, lies on a file system that is only memory.
pub fn is_volatile(path: &std::path::Path) -> bool {
    let nearest = path.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    nearest.is_some_and(|found| found.f_type as u64 == libc::TMPFS_MAGIC as u64)
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[derive(Debug, thiserror::Error)]
#[error("Penstock needs Linux 6.1 or later for io_uring, and this host runs {release}")]
pub struct OldKernel {
    release: String,
}

pub fn check_kernel() -> Result<(), OldKernel> {
    check_release(&rustix::system::uname().release().to_string_lossy())
}

fn check_release(release: &str) -> Result<(), OldKernel> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (6, 1) => Err(OldKernel { release: release.into() }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_yet_to_be_made_is_volatile_if_its_parent_is() {
        assert!(is_volatile("/dev/shm/penstock/data".as_ref()));
        assert!(!is_volatile("/proc/penstock".as_ref()));
    }

    #[test]
    fn kernels_before_6_1_are_named_and_refused() {
        for release in ["6.1.0-18-amd64", "6.10.2", "6.1-rc1", "7.0.0", "10.0"] {
            assert!(check_release(release).is_ok(), "{release}");
        }
        for release in ["6.0.19", "5.15.0-91-generic", "4.18.0-513.el8.x86_64"] {
            assert!(check_release(release).unwrap_err().to_string().ends_with(release));
        }
    }
}
