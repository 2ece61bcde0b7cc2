//! The checks of `penstock doctor`. `penstock tune` makes the changes that they ask for, so the two cannot disagree.
//! None of them takes a lock or changes the host, and the only write is to a file without a name.

mod directories;
mod disks;
mod interrupts;
mod load;
mod memory;
mod process;
mod processor;
mod sockets;
mod sync_probe;
mod sysctl;
mod voters;

use super::{Finding, Needs, Root, topology::Topology};
use directories::Directory;
use std::{io, sync::mpsc, thread, time::Duration};

/// Runs every check, which takes a second or more. `start_runtime` tries io_uring as the broker does.
/// `vet` gives what the broker would hold against its directories, and fails if the runtime does not start.
pub fn examine(
    root: &Root,
    needs: &Needs,
    start_runtime: impl FnOnce() -> io::Result<()>,
    vet: impl FnOnce() -> io::Result<Vec<String>>,
) -> Vec<Finding> {
    let directories = Directory::all(root, needs);
    let mut findings = process::check(needs, start_runtime);
    findings.extend(kernel_settings(root, needs, &directories));
    findings.push(processor::clock_source(root));
    findings.extend(load::check(root, needs));
    findings.extend(directories::check(root, needs, &directories));
    findings.extend(directories::contents(vet()));
    findings.extend(voters::check(needs));
    findings
}

/// Runs only the checks whose remedy can be a write to `/proc` or `/sys`. They do nothing but read.
pub fn examine_tunables(root: &Root, needs: &Needs) -> Vec<Finding> {
    let directories = Directory::all(root, needs);
    let mut findings = kernel_settings(root, needs, &directories);
    findings.extend(directories.iter().filter_map(Directory::untuned));
    findings
}

fn kernel_settings(root: &Root, needs: &Needs, directories: &[Directory]) -> Vec<Finding> {
    let topology = Topology::read(root);
    let mut drives = Vec::from_iter(directories.iter().flat_map(Directory::drives_to_tune));
    drives.sort();
    drives.dedup();
    let mut findings = memory::check(root, needs, &topology);
    findings.extend(sockets::check(root, needs));
    findings.push(processor::governor(root));
    findings.extend(interrupts::check(root, &topology, &drives));
    findings.extend(drives.iter().filter_map(|drive| disks::scheduler(drive, needs)));
    findings
}

/// Gives up on a disk or a name server that hangs, and leaves the thread behind.
fn in_time<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let (sender, answer) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work()).is_ok())?;
    let silence = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {PATIENCE:?}")));
    answer.recv_timeout(PATIENCE).unwrap_or_else(silence)
}
