//! The gate, over a model of a drive that does one thing at a time, in the order asked.

use super::*;
use crate::{
    runtime::Instant,
    store::gate::{Gate, Priority},
};
use futures_util::future::join_all;

const MICRO: Duration = Duration::from_micros(1);
/// What an operation takes beside its bytes, the bytes moved in a microsecond, and what a sync adds.
const FLASH: (u32, u32, u32) = (5, 1000, 150);
const SLOW_SYNCS: (u32, u32, u32) = (20, 500, 5000);
const ROTATIONAL: (u32, u32, u32) = (8000, 150, 8000);

struct Drive {
    access_micros: u32,
    bytes_per_micro: u32,
    sync_micros: u32,
    busy_until: Cell<Instant>,
}

impl Drive {
    fn new((access_micros, bytes_per_micro, sync_micros): (u32, u32, u32)) -> Self {
        Self { access_micros, bytes_per_micro, sync_micros, busy_until: Cell::default() }
    }

    async fn transfer(&self, bytes: usize) {
        let time = MICRO * (self.access_micros + bytes as u32 / self.bytes_per_micro);
        self.busy_until.update(|until| until.max(runtime::now()) + time);
        runtime::sleep_until(self.busy_until.get()).await;
    }

    async fn commit(&self, gate: &Gate, bytes: usize) {
        let _commit = gate.commit(bytes);
        self.transfer(bytes).await;
        runtime::sleep(MICRO * self.sync_micros).await;
    }

    fn commit_time(&self) -> Duration {
        MICRO * (self.access_micros + self.sync_micros)
    }
}

/// Moves as much as the gate lets it, until it is dropped.
struct Greedy {
    bytes: Rc<Cell<usize>>,
    since: Instant,
    _task: Task<Vec<()>>,
}

impl Greedy {
    fn start(drive: &Rc<Drive>, gate: &Rc<Gate>, priority: Priority) -> Self {
        let bytes = Rc::new(Cell::new(0));
        let work = |_| {
            let (drive, gate, bytes) = (drive.clone(), gate.clone(), bytes.clone());
            async move {
                loop {
                    let permit = gate.enter(priority, |piece_bytes| piece_bytes).await;
                    drive.transfer(permit.bytes).await;
                    bytes.update(|bytes| bytes + permit.bytes);
                }
            }
        };
        Self { _task: runtime::spawn(join_all((0..8).map(work))), bytes, since: runtime::now() }
    }

    /// Of the drive's bandwidth.
    fn share(&self, drive: &Drive) -> f64 {
        self.bytes.get() as f64 / (self.since.elapsed().as_micros() as f64 * f64::from(drive.bytes_per_micro))
    }
}

/// The p99 of small commits that come at random, after pauses of twice a commit's time on average.
async fn light_load(drive: &Drive, gate: &Gate, commits: usize) -> Duration {
    let mut times = Vec::new();
    for _ in 0..commits {
        runtime::sleep(drive.commit_time() * (runtime::random() % 400) as u32 / 100).await;
        let began = runtime::now();
        drive.commit(gate, BLOCK).await;
        times.push(began.elapsed());
    }
    times.sort();
    times[commits * 99 / 100]
}

async fn saturating_load(drive: &Drive, gate: &Gate, in_flight: usize, bytes: usize, commits: usize) {
    let commit = async |_| {
        for _ in 0..commits {
            drive.commit(gate, bytes).await;
        }
    };
    join_all((0..in_flight).map(commit)).await;
}

/// Two stores of one device.
fn gates() -> [Rc<Gate>; 2] {
    let (traffic, gates) = (Traffic::default(), [Gate::new(), Gate::new()]);
    gates.iter().for_each(|gate| gate.share(traffic.clone()));
    gates
}

fn on_drives(test: impl AsyncFn(Rc<Drive>) + Copy + 'static) {
    for (seed, drive) in (0..).zip([FLASH, SLOW_SYNCS, ROTATIONAL]) {
        sim::run(seed, async move |sim| {
            sim.add_host().start(async move { test(Drive::new(drive).into()).await }).exited().await.unwrap()
        });
    }
}

#[test]
fn an_idle_drive_is_kept_busy_and_shared_evenly() {
    on_drives(async |drive| {
        let [one, other] = gates();
        let greedy = [(&one, Priority::Reader), (&one, Priority::Needed), (&other, Priority::Reader)];
        let greedy = greedy.map(|(gate, priority)| Greedy::start(&drive, gate, priority));
        runtime::sleep(Duration::from_secs(2)).await;
        let most = if drive.access_micros > 1000 { 0.4 } else { 0.95 };
        let shares = greedy.each_ref().map(|greedy| greedy.share(&drive));
        assert!(shares.iter().sum::<f64>() > most && shares.iter().all(|share| *share > most / 4.0), "{shares:?}");
    });
}

#[test]
fn a_reader_on_any_store_of_the_drive_less_than_doubles_the_p99_of_commits() {
    on_drives(async |drive| {
        for reading in 0..2 {
            let gates = gates();
            let alone = light_load(&drive, &gates[0], 200).await;
            let reader = Greedy::start(&drive, &gates[reading], Priority::Reader);
            let (beside, share) = (light_load(&drive, &gates[0], 1000).await, reader.share(&drive));
            let least = if drive.access_micros > 1000 { 0.1 } else { 0.4 };
            assert!(beside < 2 * alone && share > least, "{alone:?} became {beside:?}, for {share:.2} of the drive");
        }
    });
}

#[test]
fn under_a_saturating_load_needed_work_has_a_fair_share_and_spare_work_none() {
    on_drives(async |drive| {
        for (in_flight, bytes) in [(4, 1 << 20), (1, BLOCK)] {
            for priority in [Priority::Needed, Priority::Reader, Priority::Spare] {
                let [committing, other] = gates();
                saturating_load(&drive, &committing, in_flight, bytes, 50).await;
                let alone = runtime::now();
                saturating_load(&drive, &committing, in_flight, bytes, 100).await;
                let (alone, greedy) = (alone.elapsed(), Greedy::start(&drive, &other, priority));
                saturating_load(&drive, &committing, in_flight, bytes, 100).await;
                let per_byte = greedy.bytes.get() as f64 / (100 * in_flight * bytes) as f64;
                let slowdown = greedy.since.elapsed().as_secs_f64() / alone.as_secs_f64();
                let is_fair = match priority {
                    Priority::Needed => per_byte > 0.5 && slowdown < 2.5,
                    Priority::Reader => per_byte > 0.15 && slowdown < 2.0,
                    Priority::Spare => per_byte == 0.0,
                };
                assert!(
                    is_fair,
                    "{priority:?} moved {per_byte:.2} bytes for each of {bytes}; commits took {slowdown:.2}"
                );
            }
        }
    });
}

#[test]
fn spare_work_uses_what_a_light_load_leaves_and_resumes_after_a_heavy_one() {
    on_drives(async |drive| {
        let [gate, _] = gates();
        light_load(&drive, &gate, 50).await;
        let spare = Greedy::start(&drive, &gate, Priority::Spare);
        light_load(&drive, &gate, 200).await;
        assert!(spare.share(&drive) > 0.05, "{}", spare.share(&drive));
        saturating_load(&drive, &gate, 4, 1 << 20, 50).await;
        let before = spare.bytes.get();
        runtime::sleep(Duration::from_secs(1)).await;
        assert!(spare.bytes.get() > before + (20 << 20));
    });
}

#[test]
fn a_commit_that_hangs_holds_no_read_back_for_long() {
    on_drives(async |drive| {
        let [gate, _] = gates();
        let (_commit, reader) = (gate.commit(BLOCK), Greedy::start(&drive, &gate, Priority::Reader));
        runtime::sleep(Duration::from_secs(2)).await;
        assert!(reader.share(&drive) > 0.3);
    });
}

#[test]
fn those_who_leave_the_gate_give_their_place_back() {
    on_drives(async |drive| {
        let [gate, other] = gates();
        let piece_bytes = async || other.enter(Priority::Reader, |piece_bytes| piece_bytes).await.bytes;
        light_load(&drive, &gate, 50).await;
        let (before, greedy) = (piece_bytes().await, Greedy::start(&drive, &gate, Priority::Reader));
        runtime::sleep(MICRO).await;
        drop(greedy);
        runtime::sleep(MICRO).await;
        assert!(piece_bytes().await >= before);
        assert!(runtime::timeout(MICRO, gate.enter(Priority::Reader, |_| 1 << 30)).await.is_some());
    });
}
