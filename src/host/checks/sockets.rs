//! The kernel's settings for TCP.

use super::sysctl::{self, Wanted};
use crate::host::{Finding, LISTEN_BACKLOG, Needs, Root, finding::Check};

/// The kernel's own maximum for sending, on a host with enough memory. It carries 10 Gbit/s over about 3 ms.
const GROWN_BUFFER_BYTES: usize = 4 << 20;

const BUFFERS: Check = Check {
    name: "socket-buffers",
    why: "The kernel silently caps a socket's buffer, and a connection moves at most one buffer in a round trip.",
};
const BACKLOG: Check = Check {
    name: "listen-backlog",
    why: "After a restart all clients connect at once, and those beyond the backlog wait a second or \
          more to try again.",
};
const SLOW_START: Check = Check {
    name: "slow-start",
    why: "A link that has been idle starts again with a small window, so the next large batch takes \
          several round trips.",
};

pub fn check(root: &Root, needs: &Needs) -> Vec<Finding> {
    let context = format!(", and the broker asks for {LISTEN_BACKLOG}");
    vec![
        buffer(root, "send", needs.send_buffer_bytes, "wmem"),
        buffer(root, "receive", needs.receive_buffer_bytes, "rmem"),
        sysctl::compare(root, &BACKLOG, "net.core.somaxconn", Wanted::AtLeast(LISTEN_BACKLOG.into()), &context),
        sysctl::compare(root, &SLOW_START, "net.ipv4.tcp_slow_start_after_idle", Wanted::AtMost(0), ""),
    ]
}

/// One sysctl caps a size that we ask for, and another the size that the kernel grows a buffer to.
fn buffer(root: &Root, direction: &str, configured: Option<usize>, memory: &str) -> Finding {
    let key = format!("socket.{direction}.buffer.bytes");
    let (name, least, context) = match configured {
        Some(bytes) => (format!("net.core.{memory}_max"), bytes, format!(", and {key} is {bytes}")),
        None => (format!("net.ipv4.tcp_{memory}"), GROWN_BUFFER_BYTES, format!(", and {key} is left to the kernel")),
    };
    sysctl::compare(root, &BUFFERS, &name, Wanted::AtLeast(least), &context).about(direction)
}
