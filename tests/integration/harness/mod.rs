//! What the integration tests share: a broker process, a cluster of them, a blocking client, and record batches.
//!
//! Nothing here uses the `penstock` library, so a mistake in its codecs cannot cancel itself out.
//!
//! ```text
//! let mut broker = Broker::start(&["shards=8"]);
//! let mut client = broker.client();
//! client.create_topic("orders", 3, &[("retention.ms", "-1")]);
//! assert_eq!(client.produce("orders", 0, Batch::of(["a", "b"]).encode()), Ok(0));
//! broker.restart();
//! assert_eq!(broker.client().values("orders", 0), ["a", "b"]);
//! let reply = broker.client().call(12, &MetadataRequest::default());
//! ```

pub mod batch;
mod broker;
mod client;
mod cluster;
mod load;
mod router;
mod topics;

pub use batch::{Batch, Codec, Record};
pub use broker::{Broker, Refusal};
pub use client::{Client, Pending};
pub use cluster::Cluster;
pub use load::Load;
pub use router::{Router, State};
pub use topics::{fetch_request, produce_request};

use kafka_protocol::{ResponseError, messages::TopicName, protocol::StrBytes};
use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

/// How long anything may take before a test fails. It only turns a hang into a failure, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// A reply's error code, as something that reads well in an assertion.
pub fn outcome(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Every file in a directory and below it, sorted.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
