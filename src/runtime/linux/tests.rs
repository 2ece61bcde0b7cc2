//! Who owns a buffer while the real kernel may be using it. The peer is a blocking socket on loopback.

use super::block_on;
use crate::runtime::{
    self, BLOCK,
    fs::{Caching, File},
    net::{Gather, Listener, Socket},
};
use bytes::Bytes;
use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use std::{
    io::Read,
    net::TcpStream,
    process::Command,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

const PATIENCE: Duration = Duration::from_secs(120);
/// Large enough for a zero-copy send.
const PIECE_BYTES: usize = 32 << 10;

/// Memory that is overwritten as soon as it is let go, as a chunk of the cache may be.
struct Reused {
    bytes: Vec<u8>,
    _alive: Arc<()>,
}

impl AsRef<[u8]> for Reused {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Reused {
    fn drop(&mut self) {
        self.bytes.fill(0);
        std::hint::black_box(&self.bytes);
    }
}

/// All that was handed out to be sent.
#[derive(Default)]
struct Source {
    stream: Vec<u8>,
    pieces: Vec<Weak<()>>,
}

impl Source {
    fn bytes(&mut self, length: usize) -> Vec<u8> {
        let start = self.stream.len();
        self.stream.extend((start..start + length).map(|at| 1 + (at % 251) as u8));
        self.stream[start..].to_vec()
    }

    fn piece(&mut self, length: usize) -> Bytes {
        let alive = Arc::new(());
        self.pieces.push(Arc::downgrade(&alive));
        Bytes::from_owner(Reused { bytes: self.bytes(length), _alive: alive })
    }

    /// One piece for `SEND_ZC`, or with a header, two for `SENDMSG_ZC`.
    fn message(&mut self, header_bytes: usize) -> Gather {
        let mut gather = Gather::from(self.bytes(header_bytes));
        gather.push_reference(self.piece(PIECE_BYTES));
        gather
    }

    fn held(&self) -> usize {
        self.pieces.iter().filter(|piece| piece.strong_count() > 0).count()
    }

    async fn until_released(&self) {
        let released = async {
            while self.held() > 0 {
                runtime::sleep(Duration::from_millis(5)).await;
            }
        };
        runtime::timeout(PATIENCE, released).await.expect("a buffer was never let go");
    }
}

async fn connect(send_buffer_bytes: usize, peer_buffer_bytes: usize) -> (Socket, TcpStream) {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
    listener.set_buffer_sizes(Some(send_buffer_bytes), None).unwrap();
    let peer = super::tcp_socket(listener.address()).unwrap();
    peer.set_recv_buffer_size(peer_buffer_bytes).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    peer.connect(&listener.address().into()).unwrap();
    (listener.accept().await.unwrap().into_socket(), peer.into())
}

fn read_all(mut peer: TcpStream) -> Vec<u8> {
    let mut stream = Vec::new();
    peer.read_to_end(&mut stream).unwrap();
    stream
}

/// The peer's buffer is full, and the socket's has room.
async fn stalled_peer() -> (Source, Socket, TcpStream) {
    let (mut source, (socket, peer)) = (Source::default(), connect(1 << 20, 48 << 10).await);
    socket.send_all(&mut source.bytes(128 << 10).into()).await.unwrap();
    (source, socket, peer)
}

async fn send_to_a_stalled_peer() -> (Source, Socket, TcpStream) {
    let (mut source, socket, peer) = stalled_peer().await;
    for header_bytes in [0, 10, 0, 10] {
        let mut gather = source.message(header_bytes);
        runtime::timeout(PATIENCE, socket.send_all_zero_copy(&mut gather)).await.expect("it waited").unwrap();
    }
    // A notification that had been due would have come by now.
    runtime::sleep(Duration::from_millis(50)).await;
    (source, socket, peer)
}

async fn assert_arrives_and_is_released(source: Source, socket: Socket, peer: TcpStream) {
    drop(socket);
    let reader = thread::spawn(|| read_all(peer));
    source.until_released().await;
    assert!(reader.join().unwrap() == source.stream);
}

/// Messages of every shape from one reused gather, through a socket that takes a part at a time.
async fn assert_a_long_stream_arrives() {
    let (mut source, (socket, peer)) = (Source::default(), connect(64 << 10, 128 << 10).await);
    let reader = thread::spawn(|| read_all(peer));
    let (mut random, mut gather) = (fastrand::Rng::with_seed(1), Gather::default());
    for (pieces, bytes_max) in [(1, 100), (1, 200_000), (3000, 50), (10, 400_000), (2, 30_000)].repeat(3) {
        for _ in 0..pieces {
            gather.own().extend(source.bytes(random.usize(..3) * 20));
            gather.push_reference(source.piece(random.usize(1..bytes_max)));
        }
        socket.send_all_zero_copy(&mut gather).await.unwrap();
        assert!(gather.is_empty());
    }
    drop(socket);
    source.until_released().await;
    assert!(reader.join().unwrap() == source.stream);
}

#[test]
fn partial_zero_copy_sends_give_the_whole_stream() {
    block_on(assert_a_long_stream_arrives()).unwrap();
}

#[test]
fn zero_copy_sends_overlap_and_keep_their_buffers_until_the_peer_has_the_bytes() {
    let test = async {
        let (source, socket, peer) = send_to_a_stalled_peer().await;
        assert_eq!(source.held(), 4);
        assert_arrives_and_is_released(source, socket, peer).await;
    };
    block_on(test).unwrap();
}

#[test]
fn a_dropped_zero_copy_send_keeps_its_buffers() {
    let test = async {
        let (mut source, socket, peer) = stalled_peer().await;
        assert!(socket.send_all_zero_copy(&mut source.message(10)).now_or_never().is_none());
        runtime::sleep(Duration::from_millis(50)).await;
        assert_eq!(source.held(), 1);
        assert_arrives_and_is_released(source, socket, peer).await;
    };
    block_on(test).unwrap();
}

#[test]
fn a_thread_ends_without_waiting_for_a_stalled_peer_or_spoiling_its_bytes() {
    let (source, peer) = block_on(send_to_a_stalled_peer().map(|(source, _, peer)| (source, peer))).unwrap();
    assert_eq!(source.held(), 4);
    assert!(read_all(peer) == source.stream);
}

#[test]
fn a_reset_fails_a_zero_copy_send_and_frees_all_buffers() {
    let test = async {
        let (mut source, socket, peer) = send_to_a_stalled_peer().await;
        drop(peer);
        socket.closed().await.unwrap();
        assert!(socket.send_all_zero_copy(&mut source.message(10)).await.is_err());
        source.until_released().await;
    };
    block_on(test).unwrap();
}

/// It changes the user and a limit, so it runs itself again in a process of its own.
#[test]
fn without_privileges_what_exceeds_the_locked_memory_is_copied() {
    const IS_CHILD: &str = "PENSTOCK_TEST_IS_CHILD";
    const NOBODY: u32 = 65534;
    if std::env::var_os(IS_CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", thread::current().name().unwrap()]).env(IS_CHILD, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    }
    if geteuid().is_root() {
        rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(NOBODY)).unwrap();
    }
    let test = async {
        let (source, socket, peer) = send_to_a_stalled_peer().await;
        assert_eq!(source.held(), 4);
        assert_arrives_and_is_released(source, socket, peer).await;
        assert_a_long_stream_arrives().await;

        setrlimit(Resource::Memlock, Rlimit { current: Some(0), ..getrlimit(Resource::Memlock) }).unwrap();
        let (source, socket, peer) = send_to_a_stalled_peer().await;
        source.until_released().await;
        assert_arrives_and_is_released(source, socket, peer).await;
        assert_a_long_stream_arrives().await;
    };
    block_on(test).unwrap();
}

#[test]
fn a_dropped_write_keeps_its_buffer_and_descriptor_until_it_is_over() {
    let (dir, mut source) = (tempfile::tempdir().unwrap(), Source::default());
    let path = dir.path().join("file");
    let test = async {
        let file = File::create(&path, Caching::Buffered).await.unwrap();
        assert!(file.try_lock().unwrap());
        assert!(file.write_synced_at(0, source.piece(BLOCK)).now_or_never().is_none());
        drop(file);
        assert_eq!(source.held(), 1);
        assert!(std::fs::File::open(&path).unwrap().try_lock().is_err());
        source.until_released().await;
    };
    block_on(test).unwrap();
}
