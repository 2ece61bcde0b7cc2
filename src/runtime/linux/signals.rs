//! SIGTERM and SIGINT, as something to await.

use crate::runtime::operation::{Descriptor, Operation, Readiness};
use std::{
    io,
    os::fd::{FromRawFd, IntoRawFd, OwnedFd},
};

pub struct StopSignals(OwnedFd);

impl StopSignals {
    /// Call it before any thread starts: threads inherit the mask that keeps these signals from killing the process.
    pub fn catch() -> io::Result<Self> {
        // SAFETY: the set is initialised by `sigemptyset` before use, and a successful `signalfd` gives a new descriptor.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGTERM);
            libc::sigaddset(&mut set, libc::SIGINT);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                raw => Ok(Self(OwnedFd::from_raw_fd(raw))),
            }
        }
    }

    pub async fn received(self) {
        let descriptor = Descriptor::adopt(self.0.into_raw_fd());
        Operation::Await { descriptor, readiness: Readiness::Readable }.run().await.expect("a signalfd can be polled");
    }
}
