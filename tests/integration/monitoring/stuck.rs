//! A shard that does not run, as a debugger would stop it.
#![allow(unsafe_code)]

use super::{Scrape, await_reply};
use crate::harness::Broker;
use std::{fs, io, ptr};

/// One thread of a broker, which stands still until this is dropped.
struct Stopped(libc::pid_t);

impl Stopped {
    fn new(broker: &Broker, name: &str) -> Self {
        let threads = fs::read_dir(format!("/proc/{}/task", broker.pid().unwrap().as_raw_nonzero())).unwrap();
        let named = threads.map(Result::unwrap).filter(|thread| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|found| found.trim_end() == name)
        });
        // Threads that it starts inherit its name, and are listed after it.
        let id: libc::pid_t = named.map(|thread| thread.file_name().to_str().unwrap().parse().unwrap()).next().unwrap();
        let none = ptr::null_mut::<libc::c_void>();
        // SAFETY: none of these calls is given memory to read or write.
        let has_stopped = unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, id, none, none) == 0
                && libc::ptrace(libc::PTRACE_INTERRUPT, id, none, none) == 0
                && libc::waitpid(id, ptr::null_mut(), libc::__WALL) == id
        };
        assert!(has_stopped, "cannot trace the broker: {}", io::Error::last_os_error());
        Self(id)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let none = ptr::null_mut::<libc::c_void>();
        // SAFETY: as above.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0, none, none) };
    }
}

#[test]
fn a_stuck_shard_is_named_and_holds_no_scrape_up() {
    let broker = Broker::start(&[]);
    let (address, up) =
        (broker.admin_address(), [0, 1].map(|shard| format!(r#"penstock_shard_up{{shard="{shard}"}}"#)));
    let before = Scrape::showing(address, &[(&up[0], 1.0), (&up[1], 1.0)]);

    let stopped = Stopped::new(&broker, "shard-1");
    let during = Scrape::showing(address, &[(&up[0], 1.0), (&up[1], 0.0), ("penstock_ready", 0.0)]);
    let cpu = r#"penstock_shard_cpu_seconds_total{shard="1"}"#;
    assert_eq!(during.series[cpu], before.series[cpu]);
    await_reply(address, "/health", 503, "shard 1 has not answered");

    drop(stopped);
    await_reply(address, "/ready", 200, "ok");
}
