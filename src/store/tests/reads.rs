//! Reads at the two ends of the log.

use super::*;
use futures_util::FutureExt;

#[test]
fn a_read_below_the_log_start_never_gets_a_later_batch() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        rig.commit(20).await;
        rig.delete_all().await;
        rig.commit(1).await;
        let (limit, mut out) = (Limit { bytes: 1 << 20, at_least_one: true }, Vec::new());
        rig.store.read_cached(rig.replica, Offset(0)..Offset(rig.end()), limit, &mut out);
        assert!(out.is_empty());
    });
}

#[test]
fn a_batch_can_be_read_once_its_frame_is_closed_and_before_it_is_written() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        rig.commit(1).await;
        rig.append_next(false);
        let read = |from| rig.store.read_cached(rig.replica, Offset(from)..Offset(2), PLENTY, &mut Vec::new());
        assert!(matches!(read(0), Cached::Hit { bytes: 3000..4000, is_all: false }));
        assert!(matches!(read(1), Cached::Unwritten));
        rig.store.frame_closed().await;
        assert!(matches!(read(1), Cached::Hit { bytes: 3000..4000, is_all: true }));
        assert!(rig.store.written() < rig.store.end());
    });
}

#[test]
fn an_append_that_fills_a_frame_says_that_it_is_closed() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        let closed = rig.store.frame_closed();
        (0..10).for_each(|_| rig.append_next(false));
        assert!(closed.now_or_never().is_some());
    });
}

#[test]
fn a_read_waits_for_the_open_frame_and_not_for_the_disk() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create().await;
            let reads = same.disk().counts().direct_reads;
            rig.append_next(false);
            assert_eq!(headers(&rig.read(0, PLENTY).await.unwrap()).len(), 1);
            assert!(rig.store.written() < rig.store.end());
            assert_eq!(same.disk().counts().direct_reads, reads);
        })
        .await;
    });
}

#[test]
fn a_read_from_the_disk_stops_where_the_writes_do() {
    on_a_host(async |host| {
        live(&host, async { Rig::create().await.commit(3).await }).await;
        live(&host, async {
            let mut rig = Rig::open().await.unwrap();
            rig.running = runtime::spawn(std::future::pending());
            rig.append_next(false);
            // The same bytes are in the place already, so only the rule keeps the read from finding them.
            rig.store.state.borrow_mut().log.close();
            let frame = rig.store.state.borrow_mut().log.closed.pop_front().unwrap();
            let file = File::open(&rig.store.files.path(frame.extent.file), Caching::Direct).await.unwrap();
            file.write_at(frame.offset.into(), frame.bytes).await.unwrap();
            assert_eq!(headers(&rig.read(0, PLENTY).await.unwrap()).len(), 3);
        })
        .await;
    });
}

#[test]
fn a_chunk_is_not_reused_while_anything_refers_to_it() {
    on_a_host(async |_| {
        let rig = Rig::create().await;
        rig.commit(1).await;
        let held = rig.read(0, ONE_BATCH).await.unwrap().remove(0);
        let copy = held.to_vec();
        rig.commit(100).await;
        assert_eq!(held, copy);
    });
}
