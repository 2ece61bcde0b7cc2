//! Bits flip in synced data. The broker may refuse to start, exit, or fail reads, but what it serves must be right
//! and it must not pass a shorter log off as whole.

use crate::{
    audit,
    broker::{EXTENT, Installation},
    caller::Caller,
    dice::{magnitude, one_in, pick, within},
    run::{Run, expect_progress, unless_it_exits},
    seeds::Tally,
};
use penstock::runtime::{self, BLOCK, sim::Sim};
use std::{path::PathBuf, time::Duration};

/// Damage to the very last flush looks like a torn write. After this much quiet the store has marked it as synced.
const QUIET: Duration = Duration::from_secs(3);

pub async fn scenario(sim: Sim) -> Tally {
    let mut installation = Installation::new(sim.add_host());
    let run = Run::new(installation.host.clone());
    let broker = installation.start();
    let clients = run.start_clients();
    expect_progress(&broker, "a start", run.connect()).await;
    expect_progress(&broker, "some work", run.host().disk().after_operations(within(20..=200) as u64, "")).await;
    run.finish_clients(&broker, clients).await;
    if one_in(2) {
        broker.stop().await.expect("no progress: a clean stop failed");
    } else {
        // Retention writes too, until it has removed all that it may.
        runtime::sleep(QUIET * 2).await;
        run.host().cut_power();
    }
    let mut damaged = Vec::new();
    (0..magnitude(3)).for_each(|_| flip_a_bit(&run, &mut damaged));

    // The second start shows that the first did not tidy the evidence away.
    for _ in 0..2 {
        let broker = installation.start();
        let audit = async {
            run.connect().await;
            runtime::sleep(Duration::from_millis(200)).await;
            audit::check_everything(&mut Caller::new(&run)).await
        };
        match unless_it_exits(&broker, "an audit", audit).await {
            Ok(true) => run.count("starts that served everything", 1),
            Ok(false) => run.count("starts that failed some reads", 1),
            Err(exit) => {
                tracing::info!("{}", exit.expect_err("damage: the broker exited as if all were well"));
                run.count("starts refused", 1);
            }
        }
        run.host().cut_power();
    }
    run.take_tally()
}

/// Mostly in an extent, and often near the start of a block, where the headers are. A directory is `damaged` only once:
/// damage to both the last mark and the frame before it cannot be told from a torn write.
fn flip_a_bit(run: &Run, damaged: &mut Vec<PathBuf>) {
    let (disk, ending) = (run.host().disk(), pick(&["", EXTENT, EXTENT, EXTENT]));
    let mut blocks = Vec::new();
    let may_rot =
        |path: &PathBuf| path.to_string_lossy().ends_with(ending) && !damaged.contains(&path.with_file_name(""));
    for path in disk.files().into_iter().filter(may_rot) {
        let bytes = disk.durable_bytes(&path).unwrap();
        let written = bytes.chunks(BLOCK).enumerate().filter(|(_, block)| **block != [0; BLOCK][..block.len()]);
        blocks.extend(written.map(|(number, block)| (path.clone(), number * BLOCK, block.len() as i64)));
    }
    if !blocks.is_empty() {
        let (path, start, length) = pick(&blocks);
        let position = start as i64 + if one_in(2) { magnitude(length) } else { within(1..=length) } - 1;
        tracing::info!("flipping a bit at {position} of {path:?}");
        disk.flip_bit(&path, position as u64, within(0..=7) as u8).unwrap();
        damaged.push(path.with_file_name(""));
        run.count("bits flipped", 1);
    }
}
