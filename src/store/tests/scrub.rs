//! The scrub finds what nobody reads.

use super::{
    damage::{first_run, noted},
    *,
};
use crate::store::gate::Priority;

const PERIOD: Duration = Duration::from_secs(600);
const SCRUBBED: Options = Options { scrub_period: Some(PERIOD), ..OPTIONS };

/// Flips a bit of the batch at `offset`, wherever it lies.
fn rot(host: &Host, offset: u8) {
    for path in extents(host) {
        let bytes = host.disk().durable_bytes(&path).unwrap();
        if let Some(number) = bytes.chunks_exact(1024).position(|piece| piece == [offset; 1024]) {
            host.disk().flip_bit(&path, number as u64 * 1024, 0).unwrap();
        }
    }
}

#[test]
fn damage_to_batches_and_lists_is_found_within_a_period_also_in_the_current_extent() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create_with(SCRUBBED).await;
            rig.commit(100).await;
            runtime::sleep(PERIOD * 2).await;
            assert_eq!(noted(&rig), []);

            rig.commit(1).await;
            let (file, summary) = first_run(&rig);
            same.disk().flip_bit(&file, summary.offset.into(), 0).unwrap();
            [99, 100].into_iter().for_each(|offset| rot(&same, offset));
            runtime::sleep(PERIOD + Duration::from_secs(2)).await;
            assert_eq!(noted(&rig), [(0, summary.end.0), (99, 100), (100, 101)]);
        })
        .await;
    });
}

#[test]
fn it_gets_round_on_a_broker_that_is_mostly_down() {
    on_a_host(async |host| {
        live(&host, async {
            Rig::create_with(SCRUBBED).await.commit(200).await;
            runtime::sleep(Duration::from_secs(2)).await;
        })
        .await;
        let rotten = [1, 40, 80, 120];
        rotten.into_iter().for_each(|offset| rot(&host, offset));
        let mut found = std::collections::BTreeSet::new();
        // It runs for the same few seconds of each tenth of the period.
        for _ in 0..11 {
            runtime::sleep(PERIOD / 10 - Duration::from_secs(3)).await;
            let life = live(&host, async {
                let rig = Rig::open_with(SCRUBBED).await.unwrap();
                runtime::sleep(Duration::from_secs(3)).await;
                noted(&rig)
            });
            found.extend(life.await.into_iter().map(|(offset, _)| offset as u8));
        }
        assert_eq!(found, rotten.into());
    });
}

#[test]
fn a_period_reads_each_extent_once_and_in_large_pieces() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create_with(Options { cold_bytes: 8 << 20, ..SCRUBBED }).await;
            rig.commit(200).await;
            runtime::sleep(PERIOD).await;
            let (before, extents) = (same.disk().counts().direct_reads, extents(&same).len() as u64);
            runtime::sleep(PERIOD * 3).await;
            let reads = same.disk().counts().direct_reads - before;
            assert!((3..=3 * 2 * extents).contains(&reads), "{reads} reads of {extents} extents");
        })
        .await;
    });
}

#[test]
fn extents_that_are_recycled_truncated_or_cleaned_under_it_are_not_taken_for_damage() {
    on_a_host(async |host| {
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create_with(Options { scrub_period: Some(Duration::from_millis(20)), ..OPTIONS }).await;
            same.disk().slow_down(Duration::from_millis(2));
            for round in 0..60 {
                rig.commit(12).await;
                rig.store.truncate(rig.replica, Offset(rig.end() - 2));
                rig.store.move_log_start(rig.replica, Offset((rig.end() - 25 - round % 7).max(0)));
                runtime::sleep(Duration::from_millis(runtime::random() % 400)).await;
                assert_eq!(noted(&rig), []);
            }
            assert!(same.disk().counts().direct_reads > 60, "the scrub has hardly run");
            assert!(extents(&same).len() < 30, "no extent was recycled");
        })
        .await;
    });
}

#[test]
fn it_is_late_but_not_starved_under_a_load_that_never_lets_up() {
    const PERIOD: Duration = Duration::from_secs(2);
    sim::run(0, async |sim| {
        let host = Rc::new(sim.add_host());
        let same = host.clone();
        live(&host, async move {
            let rig = Rig::create_with(Options { scrub_period: Some(PERIOD), ..OPTIONS }).await;
            rig.commit(20).await;
            rot(&same, 3);
            // To the gate, this is a large commit that never ends.
            let (_commit, before) = (rig.store.gate.commit(8 << 20), same.disk().counts().direct_reads);
            let spare = runtime::timeout(PERIOD / 20, rig.store.gate_enter(BLOCK, Priority::Spare));
            assert!(spare.await.is_none() && same.disk().counts().direct_reads == before);
            let load = async {
                loop {
                    rig.store.note_committed(rig.replica, Offset(0)..Offset((runtime::random() % 20) as i64));
                    runtime::sleep(Duration::from_millis(1)).await;
                }
            };
            runtime::timeout(PERIOD * 2, load).await;
            assert_eq!(noted(&rig), [(3, 4)]);
        })
        .await;
    });
}
