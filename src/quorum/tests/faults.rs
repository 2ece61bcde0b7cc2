//! Random faults under load. The rig checks that no acknowledged entry is lost, that a term has one office, and that
//! controllers at the same index agree.

use super::*;
use crate::runtime::sim::Access;

async fn run<const N: usize>(rig: &Rig) {
    let seats = rig.found::<N>(["voters", "bootstrap"][below(2)]).await;
    rig.ledger.is_loaded.set(true);
    rig.commit(1).await;
    // Only one log is lost in a run, since losing another before it is replaced may leave no majority.
    let mut may_wipe = true;
    for _ in 0..30 {
        let seat = rig.in_office().filter(|_| below(2) == 0).unwrap_or_else(|| seats[below(N)].clone());
        let (host, other) = (&seat.host, &seats[below(N)].host);
        match below(12) {
            0 => seat.kill(),
            1 => host.cut_power(),
            2 => host.power_off(),
            3 => seats.iter().for_each(|seat| seat.host.cut_power()),
            4 if std::mem::take(&mut may_wipe) => host.wipe_disk(),
            5 if host.ip() != other.ip() => rig.sim.partition(host, other),
            6 => rig.sim.isolate(host),
            7 => host.pause(ms(below(3000) as u64)),
            8 => host.disk().fail_next([Access::Write, Access::Sync][below(2)], "log"),
            9 => {
                _ = runtime::timeout(ms(3000), host.disk().after_operations(1 + below(4) as u64, "log.new"))
                    .await
                    .map(|()| host.cut_power())
            }
            10 => host.disk().slow_down(ms(below(300) as u64)),
            _ => _ = host.reset_a_connection(),
        }
        sleep(ms(below([50, 2500][below(2)]) as u64)).await;
        seats.iter().filter(|_| below(2) == 0).for_each(|seat| mend(rig, seat));
    }
    rig.ledger.is_loaded.set(false);
    for _ in 0..2 {
        seats.iter().for_each(|seat| mend(rig, seat));
        sleep(ms(3000)).await;
    }
    rig.commit(1).await;
    rig.settle(&seats).await;
    assert!(seats.iter().all(|seat| !seat.has_file("log.damaged")), "a crash was taken for damage");
    assert!(rig.ledger.acknowledged() > 10);
}

fn mend(rig: &Rig, seat: &Seat) {
    rig.sim.rejoin(&seat.host);
    seat.host.disk().heal();
    if !seat.is_running() {
        seat.start();
    }
}

#[test]
fn three_voters_lose_nothing() {
    on_seeds(8, async |rig| run::<3>(&rig).await);
}

#[test]
fn five_voters_lose_nothing() {
    on_seeds(2, async |rig| run::<5>(&rig).await);
}

#[test]
fn a_seed_replays_exactly() {
    let digest = || {
        sim::run(7, async |sim| {
            run::<3>(&Rig::new(sim.clone())).await;
            sim.digest()
        })
    };
    assert_eq!(digest(), digest());
}
