//! The simulated platform: hosts, processes, threads, disks and a network, all on the calling thread.
//! - Every choice comes from the seed, so a seed replays exactly. [`Sim::digest`] shows whether it did.
//! - Time is virtual, and jumps to the next event when no task is ready.
//! - The test is itself a process, on a host of its own, so it may use all of `runtime`.

mod chance;
mod directory;
mod disk;
mod executor;
mod file;
mod filesystem;
mod host;
mod network;
mod operations;
mod process;
#[cfg(test)]
mod tests;
mod world;

pub use disk::{Access, Disk, DiskCounts};
pub use file::Fate;
pub use host::Host;
pub use network::Connection;
pub use process::Process;

use super::platform;
use futures_util::FutureExt;
use std::{
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    rc::Rc,
    time::Duration,
};
use world::World;

/// Runs `main` to its end in a new world. A panic in any process ends the run, and names the seed.
pub fn run<T: 'static, F: Future<Output = T> + 'static>(seed: u64, main: impl FnOnce(Sim) -> F + 'static) -> T {
    let outer = platform::replace(None);
    let sim = Sim(Rc::new(World::new(seed)));
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let handle = sim.clone();
        let test = sim.add_host().start(async move { main(handle).await });
        while test.is_running() {
            sim.0.step();
        }
        sim.0.end();
        test.exited().now_or_never().flatten().expect("the test's own process was killed")
    }));
    platform::replace(outer);
    outcome.unwrap_or_else(|panic| {
        eprintln!("seed {seed} failed after {:?} of simulated time", sim.0.age());
        // Its tasks stopped half way, and their destructors might panic again.
        std::mem::forget(sim);
        resume_unwind(panic)
    })
}

/// The test's hold on its world.
#[derive(Clone)]
pub struct Sim(Rc<World>);

impl Sim {
    /// A new host with an empty disk.
    pub fn add_host(&self) -> Host {
        Host::new(&self.0)
    }

    /// The host that the test itself runs on.
    pub fn test_host(&self) -> Host {
        Host::numbered(&self.0, 0)
    }

    /// Holds back all that `from` sends to `to`, until the link is healed. The other direction is untouched.
    pub fn partition(&self, from: &Host, to: &Host) {
        self.0.network.borrow_mut().block(from.ip(), to.ip());
    }

    pub fn heal(&self, from: &Host, to: &Host) {
        self.0.with_network(|network| network.unblock(from.ip(), to.ip()));
    }

    /// Sets how long a packet takes from `from` to `to`.
    pub fn set_delay(&self, from: &Host, to: &Host, delay: RangeInclusive<Duration>) {
        self.0.network.borrow_mut().set_delay(from.ip(), to.ip(), Some(delay));
    }

    pub fn clear_delay(&self, from: &Host, to: &Host) {
        self.0.network.borrow_mut().set_delay(from.ip(), to.ip(), None);
    }

    /// Partitions a host from all the others, the test's included, in both directions.
    pub fn isolate(&self, host: &Host) {
        for other in self.others(host) {
            self.partition(host, &other);
            self.partition(&other, host);
        }
    }

    /// Heals all of a host's links.
    pub fn rejoin(&self, host: &Host) {
        for other in self.others(host) {
            self.heal(host, &other);
            self.heal(&other, host);
        }
    }

    /// The host of the task that is running: for a witness, where the event happened.
    pub fn current_host(&self) -> Host {
        self.0.thread().kernel.host.clone()
    }

    /// The simulated time and the number of the running task's host, for a line of a log.
    pub fn place(&self) -> String {
        let host = self.0.running().map(|thread| thread.kernel.host.ip());
        let number = self.0.machines.borrow().iter().position(|machine| Some(machine.ip) == host);
        format!("{:10.6} [{}]", self.0.age().as_secs_f64(), number.unwrap_or(0))
    }

    /// Fails each connection whose other end has gone without a word, as TCP's keepalive does after hours.
    pub fn expire_keepalives(&self) {
        self.0.with_network(|network| network.fail_half_open());
    }

    /// How many times a task has been polled, which is roughly what the run has cost.
    pub fn polls(&self) -> u64 {
        self.0.polls.get()
    }

    /// A hash of every poll and result so far, with their times and samples of the bytes moved.
    pub fn digest(&self) -> u64 {
        self.0.digest()
    }

    fn others(&self, host: &Host) -> impl Iterator<Item = Host> {
        let count = self.0.machines.borrow().len();
        (0..count).map(|number| Host::numbered(&self.0, number)).filter(|other| other.ip() != host.ip())
    }
}
