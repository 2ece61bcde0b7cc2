//! The main scenario: the broker is started and ended several times under load, and then must have everything.
//! Faults are timed by disk operations, so that they fall in the middle of work.

use crate::{
    audit,
    broker::{Broker, EXTENT, Installation},
    caller::Caller,
    dice::{self, magnitude, one_in, pick, within},
    producer,
    run::{Phase, Run, expect_progress, unless_it_exits},
    seeds::Tally,
};
use penstock::runtime::{
    self,
    sim::{Access, Fate, Sim},
};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// The files whose operations a fault may wait for or strike: any, extents, and those being replaced.
const TARGETS: [&str; 4] = ["", EXTENT, EXTENT, ".new"];

/// Syncs of the files whose names end in `unsynced` do nothing.
pub async fn scenario(sim: Sim, unsynced: Option<&'static str>) -> Tally {
    let mut installation = Installation::new(sim.add_host());
    let run = Run::new(installation.host.clone());
    unsynced.inspect(|ending| run.host().disk().ignore_syncs(ending));
    let clients = run.start_clients();
    for life in 0..within(2..=6) {
        let broker = installation.start();
        run.restarted();
        run.count("starts", 1);
        if one_in(4) {
            interrupt_recovery(&run, &broker).await;
        } else {
            expect_progress(&broker, "a start", run.connect()).await;
            let reads = run.host().disk().counts().direct_reads;
            expect_progress(&broker, "some work", work(&run)).await;
            let cold_reads = run.host().disk().counts().direct_reads - reads;
            run.count("cold reads under load", cold_reads);
            run.count("cold reads before any restart", if life == 0 { cold_reads } else { 0 });
            end(&run, &broker).await;
        }
        run.host().disk().heal();
        // What the broker sent last arrives. Then the clients are spared the wait for their time-outs.
        runtime::sleep(Duration::from_millis(25)).await;
        while sim.test_host().reset_a_connection() {}
    }
    let broker = installation.start();
    run.restarted();
    run.finish_clients(&broker, clients).await;
    check_recovered(&run, &broker).await;

    let counts = run.host().disk().counts();
    run.count("disk errors", counts.errors);
    run.count("disk syncs", counts.syncs);
    run.count("power cuts", counts.power_cuts);
    run.count("unsynced blocks at a power cut", counts.blocks_at_risk);
    run.count("unsynced names at a power cut", counts.names_at_risk);
    count_extents(&run);
    run.take_tally()
}

/// From the first frame of each extent file, whose header holds the extent's place in its store's log.
fn count_extents(run: &Run) {
    let mut stores = BTreeMap::<_, Vec<u64>>::new();
    for path in run.host().disk().files().into_iter().filter(|path| path.to_string_lossy().ends_with(EXTENT)) {
        let bytes = run.host().disk().durable_bytes(&path).unwrap();
        if bytes.get(4..8) == Some(b"PSF1") {
            let id = u32::from_le_bytes(bytes[32..36].try_into().unwrap());
            // A power cut may have garbled it.
            stores.entry(path.with_file_name("")).or_default().extend((id < 1000).then_some(u64::from(id)));
        }
    }
    for ids in stores.values() {
        let rolls = ids.iter().copied().max().unwrap_or(0);
        run.count("extent rolls", rolls);
        run.count("extents recycled or removed", (rolls + 1).saturating_sub(ids.len() as u64));
    }
}

async fn check_recovered(run: &Rc<Run>, broker: &Broker) {
    expect_progress(broker, "writes", producer::produce_everywhere(run)).await;
    expect_progress(broker, "reads", audit::insist_on_everything(&mut Caller::new(run))).await;
    let connections_closed = async {
        while broker.process.sockets() > 1 {
            runtime::sleep(Duration::from_millis(50)).await;
        }
    };
    expect_progress(broker, "the connections to close", connections_closed).await;
    broker.stop().await.expect("no progress: a clean stop failed");
}

async fn after_operations(run: &Run, count: i64, ending: &str) {
    runtime::timeout(run.think_time * 30, run.host().disk().after_operations(count as u64, ending)).await;
    dice::pause(Duration::from_micros(500)).await;
}

/// A stretch of traffic, with the faults that a broker lives through.
async fn work(run: &Run) {
    // A long one outgrows the cache.
    for _ in 0..if one_in(12) { 10 } else { magnitude(4) } {
        after_operations(run, within(1..=50), EXTENT).await;
        match within(0..=7) {
            0 | 1 => run.count("connections reset", run.host().reset_a_connection().into()),
            2 => run.host().pause(Duration::from_millis(magnitude(50) as u64)),
            3 => {
                run.clock_peak_ms();
                run.host().shift_wall_clock(within(-2000..=2000));
            }
            4 => {
                run.enter(Phase::Quiet);
                runtime::sleep(Duration::from_millis(within(100..=1500) as u64)).await;
                run.enter(Phase::Busy);
            }
            _ => {}
        }
    }
    if one_in(4) {
        after_operations(run, magnitude(4), ".new").await;
    }
}

async fn interrupt_recovery(run: &Run, broker: &Broker) {
    run.count("starts interrupted", 1);
    let interruption = run.host().disk().after_operations(magnitude(200) as u64, "");
    expect_progress(broker, "a start", runtime::timeout(Duration::from_millis(200), interruption)).await;
    if one_in(4) { fail_disk(run, broker).await } else { crash(run, broker).await }
}

async fn end(run: &Run, broker: &Broker) {
    match within(0..=9) {
        0 => {
            tracing::info!("stopping");
            run.count("clean stops", 1);
            broker.stop().await.expect("no progress: a clean stop failed");
            if one_in(2) {
                run.host().cut_power();
            }
        }
        1 => {
            tracing::info!("stopping, but not for long");
            broker.ask_to_stop();
            after_operations(run, magnitude(16), "").await;
            crash(run, broker).await;
        }
        2 | 3 => fail_disk(run, broker).await,
        _ => crash(run, broker).await,
    }
}

async fn crash(run: &Run, broker: &Broker) {
    if one_in(3) {
        tracing::info!("killing");
        run.count("kills", 1);
        broker.process.kill();
        if !one_in(4) {
            return;
        }
        dice::pause(Duration::from_millis(5)).await;
    }
    tracing::info!("cutting the power");
    run.host().cut_power();
}

/// A failed write or sync of an extent must end the broker. Other errors it may live through.
async fn fail_disk(run: &Run, broker: &Broker) {
    // Or the error might go to a write of the process before.
    run.host().drained().await;
    let disk = run.host().disk();
    let (errors, target) = (disk.counts().errors, pick(&TARGETS));
    let access = pick(&[Some(Access::Write), Some(Access::Sync), Some(Access::Sync), Some(Access::Read), None]);
    tracing::info!("failing {access:?} on *{target}");
    access.map_or_else(|| disk.fill(), |access| disk.fail_next(access, target));
    let mut exit = unless_it_exits(broker, "a disk error", after_operations(run, 40, "")).await.err();
    let failed = disk.counts().errors > errors;
    if exit.is_none() && failed && target == EXTENT && matches!(access, Some(Access::Write | Access::Sync)) {
        exit = Some(broker.exit().await);
    }
    let Some(exit) = exit else { return crash(run, broker).await };
    assert!(failed && exit.is_err(), "no progress: the broker exited with {exit:?}; a disk error: {failed}");
    run.count("exits after a disk error", 1);
    // If the write that failed was acknowledged, this loses it.
    if one_in(2) {
        run.host().cut_power_with(&[Fate::Drop]);
    }
}
