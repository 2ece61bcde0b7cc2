//! What cold reads cost, and whom they serve.

use super::*;
use crate::store::{gate::Priority, gather::Piece, index::Run};
use futures_util::future::join_all;

const ROOMY: Options =
    Options { extent_bytes: 2 << 20, cache_bytes: 4 << 20, cold_bytes: 6 << 20, cleaner_bytes: 16 << 20, ..OPTIONS };
const PARTITION_BYTES_MAX: usize = 64 << 10;
const FETCH_BYTES_MAX: usize = 1 << 20;

/// A store that has been opened again and does not run, so that nothing is in its chunks and only reads use the disk.
struct Backlog {
    host: Rc<Host>,
    store: Rc<Store>,
    replicas: Vec<ReplicaId>,
}

#[derive(Debug)]
struct Cost {
    reads: u64,
    /// Read from the disk for each that was served.
    bytes_per_byte: f64,
}

/// Each round gives every replica one batch, whose value is its offset. Offsets rise by `step`.
async fn write(store: &Store, replicas: &[ReplicaId], rounds: i64, value_bytes: usize, step: i64) {
    for offset in (0..rounds).map(|round| round * step) {
        let batch = batch(0, &vec![offset as u8; value_bytes]);
        for replica in replicas {
            store.append(*replica, &batch.header_at(Offset(offset), LeaderEpoch(0)), batch.bytes(), false);
        }
        store.until_durable(store.end()).await;
    }
}

/// Has the cleaner copy the replicas' batches, without the first of each.
async fn regroup(store: &Store, replicas: &[ReplicaId]) {
    assert!(store.seal());
    let mut pass = store.begin_pass().await;
    for replica in replicas {
        let offsets = Offset(0)..store.sealed_end(*replica);
        let revise = async |found: Stored<'_>| match found {
            Stored::Batch(header, _) if header.base_offset == Offset(0) => Revision::Replace(Bytes::new()),
            _ => Revision::Keep,
        };
        assert_eq!(pass.rewrite(*replica, offsets.clone(), revise).await.unwrap(), offsets.end);
    }
    assert!(pass.install().await.unwrap().is_empty());
}

fn with_backlog(
    replicas: i32,
    fill: impl AsyncFn(&Store, &[ReplicaId]) + 'static,
    test: impl AsyncFn(Backlog) + 'static,
) {
    sim::run(replicas as u64, async move |sim| {
        let host = Rc::new(sim.add_host());
        live(&host, async move {
            Store::create(Path::new(DIR), ROOMY).await.unwrap();
            let store = Store::open(Path::new(DIR), ROOMY, |_| {}).await.unwrap();
            let _running = runtime::spawn(store.clone().run(Keeper::default()));
            let create = |index| store.create_replica(PartitionKey { index, ..KEY }, 0);
            fill(&store, &Vec::from_iter((0..replicas).map(create))).await;
            store.settle().await;
        })
        .await;
        let same = host.clone();
        live(&host, async move {
            let store = Store::open(Path::new(DIR), ROOMY, |_| {}).await.unwrap();
            test(Backlog { host: same, replicas: store.replica_ids(), store }).await;
        })
        .await;
    });
}

impl Backlog {
    fn wants(&self, replicas: impl IntoIterator<Item = ReplicaId>) -> Vec<Want> {
        let limit = Limit { bytes: PARTITION_BYTES_MAX, at_least_one: false };
        let want = |replica| Want { replica, offsets: Offset(0)..self.store.log_end(replica), limit };
        replicas.into_iter().map(want).collect()
    }

    /// As a fetch session does: those that are served go last. Returns who got which offsets, and how many bytes.
    async fn fetch(&self, wants: &mut Vec<Want>) -> Vec<(ReplicaId, Vec<i64>, usize)> {
        wants.iter_mut().enumerate().for_each(|(number, want)| want.limit.at_least_one = number == 0);
        let (reads, mut served, mut last) =
            (self.store.read_many(wants, FETCH_BYTES_MAX).await, Vec::new(), Vec::new());
        for (mut want, pieces) in std::mem::take(wants).into_iter().zip(reads) {
            let (pieces, mut offsets) = (pieces.unwrap(), Vec::new());
            for (header, bytes) in pieces.iter().flat_map(|piece| batch::split(piece)) {
                assert!(header.base_offset >= want.offsets.start && bytes[80] == header.base_offset.0 as u8);
                want.offsets.start = header.end();
                offsets.push(header.base_offset.0);
            }
            let bytes = pieces.iter().map(Bytes::len).sum();
            assert!(bytes <= PARTITION_BYTES_MAX);
            served.extend((bytes > 0).then_some((want.replica, offsets, bytes)));
            if bytes == 0 { wants.push(want) } else { last.extend((!want.offsets.is_empty()).then_some(want)) }
        }
        assert!((1..=FETCH_BYTES_MAX).contains(&served.iter().map(|(.., bytes)| bytes).sum()));
        wants.append(&mut last);
        served
    }

    /// Reads all of each group of replicas, the groups at the same time. Each replica must have the `expected` offsets.
    async fn drain(&self, groups: &[Vec<ReplicaId>], expected: &[i64]) -> Cost {
        let before = self.host.disk().counts();
        let drain = async |group: &Vec<ReplicaId>| {
            let (mut wants, mut served) = (self.wants(group.iter().copied()), Vec::new());
            while !wants.is_empty() {
                served.append(&mut self.fetch(&mut wants).await);
            }
            for replica in group {
                let own = served.iter().filter(|(id, ..)| id == replica);
                assert!(own.flat_map(|(_, offsets, _)| offsets).eq(expected));
            }
            served.iter().map(|(.., bytes)| bytes).sum::<usize>()
        };
        let bytes: usize = join_all(groups.iter().map(drain)).await.into_iter().sum();
        runtime::sleep(Duration::from_secs(1)).await;
        let after = self.host.disk().counts();
        let bytes_per_byte = (after.read_bytes - before.read_bytes) as f64 / bytes as f64;
        Cost { reads: after.direct_reads - before.direct_reads, bytes_per_byte }
    }

    fn dealt(&self, readers: usize) -> Vec<Vec<ReplicaId>> {
        (0..readers).map(|reader| self.replicas.iter().copied().skip(reader).step_by(readers).collect()).collect()
    }

    fn runs(&self, replica: ReplicaId) -> Vec<Run> {
        self.store.state.borrow().replicas[&replica].runs.iter().cloned().collect()
    }
}

#[test]
fn interleaved_batches_are_read_once_in_large_pieces_even_by_several_readers() {
    for (readers, rounds, value_bytes) in [(1, 120, 1000), (4, 120, 1000), (1, 8, 16_000)] {
        let fill =
            async move |store: &Store, replicas: &[ReplicaId]| write(store, replicas, rounds, value_bytes, 1).await;
        with_backlog(100, fill, async move |backlog| {
            let cost = backlog.drain(&backlog.dealt(readers), &Vec::from_iter(0..rounds)).await;
            assert!(cost.bytes_per_byte < 1.15 && cost.reads < 100, "{readers} x {value_bytes}: {cost:?}");
        });
    }
}

#[test]
fn a_sweep_is_followed_by_the_next_cells_only_if_it_is_dense_and_they_are_in_its_run() {
    let extent = format::Extent { id: format::ExtentId(3), file: format::FileNumber(0), bytes: 64 << 20 };
    let sequel = |step: usize, end: u32| {
        let mut needs = windows::Needs::default();
        (0..8 << 20).step_by(step).for_each(|at| needs.add(&extent, at..at + 16_000));
        let next = needs.sequel(Some(format::Position { extent: extent.id, offset: end }), 4 << 20)?;
        Some(Vec::from_iter(next.0.into_keys().map(|(_, cell)| cell)))
    };
    assert_eq!(sequel(16 << 10, 60 << 20), Some(Vec::from_iter(15..=31)));
    assert_eq!((sequel(32 << 10, 60 << 20), sequel(16 << 10, 12 << 20)), (None, None));
}

#[test]
fn regrouped_batches_are_read_with_their_lists() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| {
        write(store, replicas, 50, 1000, 1).await;
        regroup(store, replicas).await;
    };
    let expected = || Vec::from_iter(1..50);
    with_backlog(100, fill, async move |backlog| {
        let cost = backlog.drain(&[vec![backlog.replicas[7]]], &expected()).await;
        assert!(cost.bytes_per_byte < 1.2 && cost.reads <= 2, "{cost:?}");
        let cost = backlog.drain(&backlog.dealt(1), &expected()).await;
        assert!(cost.bytes_per_byte < 1.1 && cost.reads < 40, "{cost:?}");
    });
}

#[test]
fn one_replica_among_many_is_read_in_two_round_trips_and_without_the_others() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| write(store, replicas, 50, 1000, 1).await;
    with_backlog(100, fill, async |backlog| {
        let (slowness, replica) = (Duration::from_millis(500), backlog.replicas[7]);
        for run in backlog.runs(replica) {
            backlog.store.files.open_for_reads(run.lease.file).await.unwrap();
        }
        let current = backlog.store.state.borrow().current.file;
        backlog.store.files.open_for_reads(current).await.unwrap();
        backlog.host.disk().slow_down(slowness);
        let began = runtime::now();
        let cost = backlog.drain(&[vec![replica]], &Vec::from_iter(0..50)).await;
        assert!(began.elapsed() - Duration::from_secs(1) < slowness * 5 / 2, "{:?}", began.elapsed());
        assert!(cost.reads <= 53 && cost.bytes_per_byte < 8.0, "{cost:?}");
    });
}

#[test]
fn the_next_fetch_has_been_read_ahead() {
    for is_regrouped in [false, true] {
        let fill = async move |store: &Store, replicas: &[ReplicaId]| {
            write(store, replicas, 100, 1000, 1).await;
            if is_regrouped {
                regroup(store, replicas).await;
            }
        };
        with_backlog(50, fill, async |backlog| {
            let mut wants = backlog.wants(backlog.replicas.clone());
            while !wants.is_empty() {
                backlog.fetch(&mut wants).await;
                runtime::sleep(Duration::from_secs(1)).await;
                backlog.host.disk().hang();
                let next = async { if wants.is_empty() { Vec::new() } else { backlog.fetch(&mut wants).await } };
                assert!(runtime::timeout(Duration::from_secs(1), next).await.is_some());
                backlog.host.disk().release();
            }
        });
    }
}

#[test]
fn no_replica_waits_for_those_that_lie_before_it_on_the_disk() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| {
        write(store, &replicas[..2], 4, 16_000, 1).await;
        regroup(store, &replicas[..2]).await;
        write(store, &replicas[2..40], 20, 16_000, 1).await;
        write(store, &replicas[40..], 3, 16_000, 1).await;
    };
    with_backlog(42, fill, async |backlog| {
        let (mut wants, mut unserved) = (
            backlog.wants(backlog.replicas[2..].iter().chain(&backlog.replicas[..2]).copied()),
            backlog.replicas.clone(),
        );
        for _ in 0..3 {
            let served = backlog.fetch(&mut wants).await;
            unserved.retain(|replica| served.iter().all(|(id, ..)| id != replica));
        }
        assert_eq!(unserved, []);
        assert!(wants.len() >= 38);
    });
}

#[test]
fn a_read_from_within_a_gap_gives_the_next_batch() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| write(store, replicas, 80, 16_000, 3).await;
    with_backlog(2, fill, async |backlog| {
        let (replica, end) = (backlog.replicas[0], Offset(79 * 3 + 1));
        for from in 0..end.0 {
            let read = backlog.store.read(replica, Offset(from)..end, ONE_BATCH).await.unwrap();
            assert!(headers(&read).iter().map(|header| header.base_offset.0).eq([(from + 2) / 3 * 3]));
        }
        assert!(backlog.store.read(replica, Offset(1)..Offset(3), PLENTY).await.unwrap().is_empty());
    });
}

#[test]
fn a_read_passes_over_the_gap_in_which_a_run_was_cut() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| {
        write(store, replicas, 3, 1000, 3).await;
        store.seal();
        store.truncate(replicas[0], Offset(6));
        let batch = batch(0, b"after the cut");
        store.append(replicas[0], &batch.header_at(Offset(6), LeaderEpoch(1)), batch.bytes(), false);
    };
    with_backlog(1, fill, async |backlog| {
        let read = backlog.store.read(backlog.replicas[0], Offset(4)..Offset(7), ONE_BATCH).await.unwrap();
        assert!(headers(&read).iter().map(|header| header.leader_epoch).eq([LeaderEpoch(1)]));
        let want = Want { replica: backlog.replicas[0], offsets: Offset(4)..Offset(7), limit: ONE_BATCH };
        assert_eq!(backlog.store.read_many(&[want], 0).await.remove(0).unwrap(), read);
    });
}

#[test]
fn what_was_read_ahead_is_not_served_once_its_runs_are_replaced() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| write(store, replicas, 20, 1000, 1).await;
    with_backlog(2, fill, async |backlog| {
        let (store, replica) = (&backlog.store, backlog.replicas[0]);
        let _running = runtime::spawn(store.clone().run(Keeper::default()));
        let first = async || headers(&store.read(replica, Offset(0)..Offset(20), PLENTY).await.unwrap())[0].base_offset;
        assert_eq!(first().await, Offset(0));
        regroup(store, &[replica]).await;
        assert_eq!(first().await, Offset(1));
    });
}

#[test]
fn damage_is_noted_and_costs_only_its_own_replica_from_there_on() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| {
        write(store, replicas, 10, 1000, 1).await;
        store.seal();
    };
    with_backlog(3, fill, async |backlog| {
        let (store, hurt) = (&backlog.store, backlog.replicas[1]);
        let run = backlog.runs(hurt).remove(0);
        let list = store.lists(&[(hurt, run.clone())], Priority::Reader).await.unwrap().remove(0).unwrap();
        let at = run.summary.batches_from(&list, Offset(4)).next().unwrap().offset + 500;
        backlog.host.disk().flip_bit(&store.files.path(run.lease.file), at.into(), 0).unwrap();
        let mut wants = backlog.wants(backlog.replicas.clone());
        let counts = backlog.fetch(&mut wants).await.into_iter().map(|(_, offsets, _)| offsets.len());
        assert!(counts.eq([10, 4, 10]));
        let failure = store.read_many(&wants, FETCH_BYTES_MAX).await.remove(0);
        assert!(matches!(failure, Err(ReadError::Damaged { offset: Offset(4), .. })));
        let is_noted = |offset| store.has_damage(hurt, Offset(offset)..Offset(offset + 1));
        assert!((0..10).filter(|offset| is_noted(*offset)).eq([4]));
    });
}

#[test]
fn a_read_that_fails_once_is_tried_again_and_one_that_is_dropped_strands_no_other() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| write(store, replicas, 30, 1000, 1).await;
    with_backlog(10, fill, async |backlog| {
        backlog.host.disk().hang();
        let mut wants = backlog.wants(backlog.replicas.clone());
        assert!(runtime::timeout(Duration::from_secs(1), backlog.fetch(&mut wants)).await.is_none());
        backlog.host.disk().fail_next(Access::Read, "");
        backlog.host.disk().release();
        backlog.drain(&backlog.dealt(1), &Vec::from_iter(0..30)).await;
        assert_eq!(backlog.host.disk().counts().errors, 1);
        assert!(backlog.replicas.iter().all(|replica| !backlog.store.has_damage(*replica, Offset(0)..Offset(30))));
    });
}

#[test]
fn gathered_pieces_come_in_the_order_given_and_what_fails_is_zeros() {
    let fill = async |store: &Store, replicas: &[ReplicaId]| write(store, replicas, 150, 16_000, 1).await;
    with_backlog(2, fill, async |backlog| {
        let (store, disk) = (&backlog.store, backlog.host.disk());
        let extents = Vec::from_iter(backlog.runs(backlog.replicas[0]).iter().map(|run| *run.lease));
        let piece = |number: u64| {
            let start = (runtime::random() % (1 << 20)) as u32;
            let length = runtime::random() % if number.is_multiple_of(500) { 900_000 } else { 2000 };
            Piece { extent: extents[number as usize % 2], range: start..start + length as u32 }
        };
        let pieces = Vec::from_iter((0..2000).map(piece));
        let stored = |Piece { extent, range }: &Piece| {
            disk.durable_range(&store.files.path(extent.file), range.start.into(), range.len()).unwrap()
        };
        let reads = disk.counts().direct_reads;
        let gathered = store.gather(&pieces, Priority::Needed).await;
        assert!(gathered.failure.is_none() && gathered.bytes == Vec::from_iter(pieces.iter().map(stored)).concat());
        assert!(disk.counts().direct_reads - reads <= 8);

        let pieces = [0, 1].map(|number| Piece { extent: extents[number], range: 100..5000 });
        disk.fail_next(Access::Read, store.files.path(extents[0].file).to_str().unwrap());
        let gathered = store.gather(&pieces, Priority::Needed).await;
        assert!(gathered.failure.is_some() && gathered.bytes == [&[0; 4900], &stored(&pieces[1])[..]].concat());
    });
}
