//! A stopped store is read without a write, also one that a broker refuses.

use super::*;
use std::ops::ControlFlow;

struct Salvaged {
    faults: usize,
    sound: Vec<i64>,
    /// Offsets that are named as damaged or missing.
    named: Vec<i64>,
}

async fn salvage(host: &Host) -> Salvaged {
    let before = host.disk().counts();
    let salvaged = live(host, async {
        let store = StoppedStore::open(Path::new(DIR)).await.unwrap();
        let (mut sound, mut named, mut verified) = (Vec::new(), Vec::new(), 0);
        for holding in store.holdings() {
            let take = |finding: Finding<'_>| {
                match finding {
                    Finding::Sound(header, bytes) => {
                        assert_eq!(bytes[100], header.base_offset.0 as u8);
                        sound.push(header.base_offset.0);
                    }
                    Finding::Flawed(flaw) => named.extend(flaw.offsets.start.0..flaw.offsets.end.0),
                }
                ControlFlow::Continue(())
            };
            store.read(holding.id, holding.offsets, take).await.unwrap();
        }
        named.extend(store.missing.iter().flat_map(|(_, offsets)| offsets.start.0..offsets.end.0));
        store.verify(|_, finding| verified += usize::from(matches!(finding, Finding::Sound(..)))).await.unwrap();
        assert_eq!(verified, sound.len());
        Salvaged { faults: store.faults.len(), sound, named }
    });
    let (salvaged, after) = (salvaged.await, host.disk().counts());
    assert_eq!((after.writes, after.syncs), (before.writes, before.syncs));
    salvaged
}

/// With no checkpoints, so that all of it is the tail.
async fn fill(host: &Host) {
    live(host, async {
        let rig = Rig::create_bare(OPTIONS).await;
        rig.sync().await;
        rig.commit(40).await;
        rig.store.settle().await;
    })
    .await
}

#[test]
fn damaged_batches_are_named_and_the_rest_is_read() {
    on_a_host(async |host| {
        fill(&host).await;
        [7, 38].into_iter().for_each(|offset| damage(&host, offset, IN_RECORD));
        let Salvaged { faults, sound, named } = salvage(&host).await;
        assert_eq!((faults, named), (0, vec![7, 38]));
        assert_eq!(sound, Vec::from_iter((0..40).filter(|offset| ![7, 38].contains(offset))));
    });
}

#[test]
fn any_damaged_frame_header_costs_at_most_that_frames_batch() {
    sim::run(1, async |sim| {
        let host = sim.add_host();
        fill(&host).await;
        let mut frames = Vec::new();
        for path in extents(&host) {
            let bytes = host.disk().durable_bytes(&path).unwrap();
            let starts = bytes.chunks(BLOCK).enumerate().filter(|(_, block)| block[4..7] == *b"PSF");
            frames.extend(starts.map(|(number, _)| (path.clone(), (number * BLOCK + IN_HEADER) as u64)));
        }
        let (mut refusals, mut whole) = (0, 0);
        // The first frame creates the replica.
        for (path, position) in &frames[1..] {
            host.disk().flip_bit(path, *position, 0).unwrap();
            let Salvaged { faults, sound, named } = salvage(&host).await;
            let absent = Vec::from_iter((0..40).filter(|offset| !sound.contains(offset)));
            assert!(sound.is_sorted() && sound.len() + absent.len() == 40, "{sound:?}");
            assert!(absent.len() <= faults && (named == absent || absent == [39]), "{absent:?} {named:?}");
            (refusals, whole) = (refusals + faults, whole + usize::from(faults == 1 && absent.is_empty()));
            host.disk().flip_bit(path, *position, 0).unwrap();
        }
        assert!(refusals >= 40 && whole >= 20, "{refusals} refusals, of which {whole} lost nothing");
    });
}

#[test]
fn a_missing_extent_costs_its_own_batches() {
    on_a_host(async |host| {
        let (file, summary) = live(&host, async {
            let rig = Rig::create().await;
            rig.commit(60).await;
            runtime::sleep(Duration::from_millis(100)).await;
            damage::first_run(&rig)
        })
        .await;
        live(&host, async move {
            fs::remove(&file).await.unwrap();
            fs::sync_dir(Path::new(DIR)).await.unwrap();
        })
        .await;
        let Salvaged { faults, sound, named } = salvage(&host).await;
        assert_eq!((faults, named, sound), (1, (0..summary.end.0).collect(), (summary.end.0..60).collect()));
    });
}
