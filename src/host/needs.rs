//! What a node's settings ask of its host.

use std::path::PathBuf;

#[cfg_attr(test, derive(Default))]
pub struct Needs {
    pub shards: usize,
    pub memory_bytes: usize,
    pub log_dirs: Vec<PathBuf>,
    pub metadata_dir: Option<PathBuf>,
    /// Otherwise its directories hold only metadata.
    pub is_broker: bool,
    /// `None` leaves it to what the kernel says of each disk.
    pub rotational: Option<bool>,
    /// `None` leaves the size to the kernel.
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
    pub zero_copy: bool,
    pub has_peers: bool,
    /// As `host:port`.
    pub other_voters: Vec<String>,
}
