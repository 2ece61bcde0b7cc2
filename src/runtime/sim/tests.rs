use super::{Access, Fate, Host, Process, Sim, run};
use crate::runtime::{
    self, BLOCK, aligned_buffer,
    fs::{self, Caching, File},
    net::{Listener, Socket},
};
use bytes::{Bytes, BytesMut};
use futures_util::future::join;
use std::{collections::BTreeSet, io::ErrorKind, net::SocketAddr, path::Path, time::Duration};

fn path() -> &'static Path {
    Path::new("/file")
}

fn block(byte: u8) -> Bytes {
    let mut buffer = aligned_buffer(BLOCK);
    buffer.resize(BLOCK, byte);
    buffer.freeze()
}

async fn on<T: 'static>(host: &Host, main: impl Future<Output = T> + 'static) -> T {
    host.start(main).exited().await.unwrap()
}

/// A durable file whose one block is all ones.
async fn ones() -> File {
    let file = File::create(path(), Caching::Direct).await.unwrap();
    file.write_synced_at(0, block(1)).await.unwrap();
    fs::sync_dir(Path::new("/")).await.unwrap();
    file
}

async fn contents(host: &Host) -> Option<Bytes> {
    on(host, fs::read(path())).await.ok()
}

/// The different things that the file holds when `work` is followed by a power cut.
fn outcomes<F: Future<Output = ()> + 'static>(
    fates: &'static [Fate],
    work: impl Fn(Host) -> F + Copy + 'static,
) -> BTreeSet<Option<Bytes>> {
    let outcome = move |sim: Sim| async move {
        let host = sim.add_host();
        on(&host, work(host.clone())).await;
        host.cut_power_with(fates);
        contents(&host).await
    };
    (0..100).map(|seed| run(seed, outcome)).collect()
}

async fn overwrite(_: Host) {
    ones().await.write_at(0, block(2)).await.unwrap();
}

#[test]
fn a_power_cut_spares_what_was_synced() {
    assert_eq!(outcomes(&Fate::ALL, async |_| drop(ones().await)), [Some(block(1))].into());
}

#[test]
fn a_power_cut_drops_keeps_tears_or_garbles_the_rest() {
    assert_eq!(outcomes(&[Fate::Drop], overwrite), [Some(block(1))].into());
    assert_eq!(outcomes(&[Fate::Keep], overwrite), [Some(block(2))].into());
    let whole_sectors = |bytes: &Bytes| bytes.chunks(512).all(|sector| sector == [1; 512] || sector == [2; 512]);
    let torn = outcomes(&[Fate::Tear], overwrite);
    assert!(torn.len() > 50 && torn.iter().flatten().all(whole_sectors));
    assert!(!outcomes(&[Fate::Garble], overwrite).iter().flatten().any(whole_sectors));
}

#[test]
fn a_sync_does_not_cover_a_write_that_was_in_flight() {
    let racing = async |_| {
        let file = ones().await;
        let (written, synced) = join(file.write_at(0, block(2)), file.sync()).await;
        written.and(synced).unwrap();
    };
    assert_eq!(outcomes(&[Fate::Drop], racing), [Some(block(1))].into());
}

#[test]
fn a_synced_write_is_kept_although_a_later_part_of_the_file_grew_it_first() {
    let racing = async |_| {
        let file = ones().await;
        let (first, second) = (BLOCK as u64, 2 * BLOCK as u64);
        let (synced, written) = join(file.write_synced_at(first, block(2)), file.write_at(second, block(3))).await;
        synced.and(written).unwrap();
    };
    assert!(outcomes(&[Fate::Drop], racing).iter().flatten().all(|bytes| bytes[BLOCK..].starts_with(&block(2))));
}

#[test]
fn names_and_sizes_need_their_own_syncs() {
    let unnamed = async |_| {
        File::create(path(), Caching::Direct).await.unwrap().write_synced_at(0, block(1)).await.unwrap();
    };
    assert_eq!(outcomes(&Fate::ALL, unnamed), [None, Some(block(1))].into());
    let removed = async |_| {
        ones().await;
        fs::remove(path()).await.unwrap();
    };
    assert_eq!(outcomes(&Fate::ALL, removed), [None, Some(block(1))].into());
    let grown = outcomes(&Fate::ALL, async |_| ones().await.allocate(2 * BLOCK as u64).await.unwrap());
    assert_eq!(grown.iter().flatten().map(Bytes::len).collect::<Vec<_>>(), [BLOCK, 2 * BLOCK]);
}

#[test]
fn a_replacement_is_atomic_wherever_the_power_goes() {
    let outcome = async |sim: Sim| {
        let host = sim.add_host();
        on(&host, async { drop(ones().await) }).await;
        host.start(fs::replace(path(), block(2)));
        host.disk().after_operations(1 + runtime::random() % 6, "").await;
        host.cut_power();
        contents(&host).await
    };
    let seen: BTreeSet<_> = (0..300).map(|seed| run(seed, outcome)).collect();
    assert_eq!(seen, [Some(block(1)), Some(block(2))].into());
}

#[test]
fn a_directory_is_durable_even_if_a_killed_process_made_its_parent() {
    for seed in 0..100 {
        run(seed, async |sim| {
            let (host, dir) = (sim.add_host(), Path::new("/one/two"));
            let first = host.start(fs::create_dir_all(dir));
            host.disk().after_operations(1 + runtime::random() % 5, "").await;
            first.kill();
            on(&host, fs::create_dir_all(dir)).await.unwrap();
            host.cut_power_with(&[Fate::Drop]);
            on(&host, async { fs::list(dir) }).await.unwrap();
        });
    }
}

#[test]
fn a_kill_frees_the_lock_and_leaves_unsynced_data_readable_until_the_power_goes() {
    run(1, async |sim| {
        let host = sim.add_host();
        let holder = host.start(async {
            ones().await.write_at(0, block(2)).await.unwrap();
            let _lock = fs::lock(path()).await.unwrap().unwrap();
            std::future::pending::<()>().await
        });
        runtime::sleep(Duration::from_secs(1)).await;
        let is_free = async || fs::lock(path()).await.unwrap().is_some();
        assert!(!on(&host, is_free()).await);
        holder.kill();
        assert!(on(&host, is_free()).await);
        assert_eq!(contents(&host).await, Some(block(2)));
        host.cut_power_with(&[Fate::Drop]);
        assert_eq!(contents(&host).await, Some(block(1)));
    });
}

#[test]
fn a_write_may_land_after_its_process_was_killed() {
    let landed_late = async |sim: Sim| {
        let host = sim.add_host();
        let writer = host.start(overwrite(host.clone()));
        host.disk().after_operations(3, "file").await;
        writer.kill();
        let writes = host.disk().counts().writes;
        host.drained().await;
        host.disk().counts().writes > writes && contents(&host).await == Some(block(2))
    };
    assert_eq!((0..50).map(|seed| run(seed, landed_late)).collect::<BTreeSet<_>>(), [false, true].into());
}

#[test]
fn a_retried_sync_of_buffered_data_succeeds_and_saves_nothing() {
    let retried = async |host: Host| {
        ones().await;
        let file = File::open(path(), Caching::Buffered).await.unwrap();
        host.disk().fail_next(Access::Sync, "file");
        assert_eq!(file.write_synced_at(0, block(2)).await.unwrap_err().raw_os_error(), Some(libc::EIO));
        file.sync().await.unwrap();
        assert_eq!(fs::read(path()).await.unwrap(), block(2));
    };
    assert_eq!(outcomes(&Fate::ALL, retried), [Some(block(1))].into());
}

#[test]
fn ignored_syncs_save_nothing() {
    let ignored = async |host: Host| {
        host.disk().ignore_syncs("file");
        ones().await;
    };
    assert_eq!(outcomes(&[Fate::Drop], ignored), [Some(Bytes::new())].into());
}

#[test]
fn misalignment_a_full_disk_read_errors_and_rot_show() {
    run(1, async |sim| {
        let (file, host) = (ones().await, sim.test_host());
        let mut long = aligned_buffer(2 * BLOCK);
        long.resize(BLOCK + 512, 0);
        for (position, bytes) in [(512, block(2)), (0, block(2).slice(..512)), (0, long.freeze().slice(512..))] {
            assert_eq!(file.write_at(position, bytes).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        host.disk().fill();
        assert_eq!(file.write_at(BLOCK as u64, block(2)).await.unwrap_err().kind(), ErrorKind::StorageFull);
        file.write_synced_at(0, block(2)).await.unwrap();
        host.disk().fail_next(Access::Read, "");
        assert!(file.read_at(0, BLOCK).await.is_err());
        host.disk().flip_bit(path(), 1, 0).unwrap();
        assert_eq!(file.read_at(0, BLOCK).await.unwrap()[..3], [2, 3, 2]);
    });
}

#[test]
fn space_is_counted_and_comes_back_once_a_removed_file_is_closed() {
    run(1, async |sim| {
        let (host, blocks) = (sim.test_host(), |count: u64| count * BLOCK as u64);
        let free_bytes = || fs::space(Path::new("/")).unwrap().free_bytes;
        host.disk().set_capacity(blocks(10));
        let file = File::create(path(), Caching::Direct).await.unwrap();
        file.allocate(blocks(3)).await.unwrap();
        file.write_at(blocks(3), block(1)).await.unwrap();
        assert_eq!((host.disk().used_bytes(), free_bytes()), (blocks(4), blocks(6)));
        assert_eq!(host.disk().counts().written_bytes, blocks(1));
        assert_eq!(file.write_at(blocks(10), block(1)).await.unwrap_err().kind(), ErrorKind::StorageFull);

        host.disk().fill();
        fs::remove(path()).await.unwrap();
        assert_eq!(free_bytes(), 0);
        drop(file);
        assert_eq!(free_bytes(), blocks(4));
        host.disk().heal();
        assert_eq!(free_bytes(), blocks(10));
    });
}

#[test]
fn a_mounted_disk_has_files_and_faults_of_its_own() {
    run(1, async |sim| {
        let (host, file) = (sim.test_host(), Path::new("/mnt/one/file"));
        let disk = host.mount("/mnt/one");
        fs::replace(file, block(1)).await.unwrap();
        assert_eq!((disk.files(), host.disk().files()), (vec![file.into()], Vec::new()));
        assert_eq!(fs::rename(file, path()).await.unwrap_err().kind(), ErrorKind::CrossesDevices);

        disk.hang();
        let mut read = Box::pin(fs::read(file));
        assert!(runtime::timeout(WHILE, &mut read).await.is_none());
        ones().await;
        disk.release();
        assert_eq!(read.await.unwrap(), block(1));

        disk.fail();
        assert_eq!(fs::read(file).await.unwrap_err().raw_os_error(), Some(libc::EIO));
        assert_eq!(fs::read(path()).await.unwrap(), block(1));
        disk.heal();

        host.unmount("/mnt/one");
        assert!(fs::list(Path::new("/mnt/one")).unwrap().is_empty());
        host.mount("/mnt/one");
        assert_eq!(fs::read(file).await.unwrap(), block(1));
    });
}

async fn read_to_end(socket: &Socket) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(1 << 20);
    while socket.receive(&mut buffer).await.unwrap() > 0 {}
    buffer
}

/// Sends through a one-way partition, and returns the digest.
async fn transfer(sim: Sim) -> u64 {
    let (client, server) = (sim.test_host(), sim.add_host());
    let address = SocketAddr::new(server.ip(), 1);
    assert_eq!(Socket::connect(address).await.err().unwrap().kind(), ErrorKind::ConnectionRefused);
    let reader = server.start(async move {
        read_to_end(&Listener::bind(address).unwrap().accept().await.unwrap().into_socket()).await
    });
    runtime::sleep(Duration::from_secs(1)).await;
    let socket = Socket::connect(address).await.unwrap();
    let message: Vec<u8> = (0..20_000u32).flat_map(u32::to_le_bytes).collect();
    let mut gather = message.clone().into();
    sim.partition(&client, &server);
    let sender = runtime::spawn(async move { socket.send_all(&mut gather).await.unwrap() });
    runtime::sleep(Duration::from_secs(60)).await;
    assert!(reader.is_running());
    sim.heal(&client, &server);
    sender.await;
    assert_eq!(reader.exited().await.unwrap(), message);
    sim.digest()
}

#[test]
fn a_stream_arrives_whole_and_a_seed_replays_exactly() {
    let digests = || (0..20).map(|seed| run(seed, transfer)).collect::<Vec<_>>();
    let first = digests();
    assert_eq!(first, digests());
    assert_eq!(first.iter().collect::<BTreeSet<_>>().len(), first.len());
}

const WHILE: Duration = Duration::from_secs(10);

/// A process that sends back what it gets, and a connection to it.
async fn echo(host: &Host) -> (Process<()>, Socket) {
    let address = SocketAddr::new(host.ip(), 1);
    let process = host.start(async move {
        let listener = Listener::bind(address).unwrap();
        let (socket, mut buffer) = (listener.accept().await.unwrap().into_socket(), BytesMut::with_capacity(100));
        while socket.receive(&mut buffer).await.unwrap() > 0 {
            socket.send_all(&mut buffer.split().to_vec().into()).await.unwrap();
        }
    });
    runtime::sleep(WHILE).await;
    (process, Socket::connect(address).await.unwrap())
}

/// Whether a byte comes back. `None` is silence.
async fn ping(socket: &Socket) -> Option<bool> {
    let mut buffer = BytesMut::with_capacity(1);
    let exchange = async { socket.send_all(&mut vec![1].into()).await.and(socket.receive(&mut buffer).await) };
    runtime::timeout(WHILE, exchange).await.map(|received| received.is_ok_and(|count| count == 1))
}

async fn dial(host: &Host) -> Option<Result<(), ErrorKind>> {
    let connected = runtime::timeout(WHILE, Socket::connect(SocketAddr::new(host.ip(), 1))).await;
    connected.map(|connected| connected.map(drop).map_err(|error| error.kind()))
}

#[test]
fn a_killed_process_ends_its_connections_and_refuses_new_ones() {
    run(1, async |sim| {
        let host = sim.add_host();
        let (process, socket) = echo(&host).await;
        assert_eq!(ping(&socket).await, Some(true));
        process.kill();
        assert_eq!((ping(&socket).await, dial(&host).await), (Some(false), Some(Err(ErrorKind::ConnectionRefused))));
    });
}

#[test]
fn a_host_is_silent_without_power_and_resets_old_connections_afterwards() {
    run(1, async |sim| {
        let host = sim.add_host();
        let (_, socket) = echo(&host).await;
        host.power_off();
        assert_eq!((ping(&socket).await, dial(&host).await), (None, None));
        host.power_on();
        assert_eq!((ping(&socket).await, dial(&host).await), (Some(false), Some(Err(ErrorKind::ConnectionRefused))));
    });
}

#[test]
fn an_isolated_host_is_silent_and_a_frozen_process_only_accepts() {
    run(1, async |sim| {
        let host = sim.add_host();
        let (process, socket) = echo(&host).await;
        sim.isolate(&host);
        assert_eq!((ping(&socket).await, dial(&host).await), (None, None));
        process.freeze();
        sim.rejoin(&host);
        assert_eq!((ping(&socket).await, dial(&host).await), (None, Some(Ok(()))));
        process.thaw();
        assert_eq!(ping(&socket).await, Some(true));
    });
}
