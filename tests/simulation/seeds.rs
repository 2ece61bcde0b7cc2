//! Which seeds a test runs, and what they added up to.

use penstock::runtime::{
    self,
    sim::{self, Sim},
};
use std::{
    cell::RefCell,
    collections::BTreeMap,
    env, fmt,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt::format::Writer, prelude::*};

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

thread_local! {
    /// For the log, which names the simulated time and the host.
    static WORLD: RefCell<Option<Sim>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Outcomes {
    passed: u32,
    total: Tally,
    failures: BTreeMap<u64, String>,
}

/// Runs the selected seeds on all cores, or else as many as fit in `time` on one.
pub fn check<F: Future<Output = Tally> + 'static>(time: Duration, scenario: fn(Sim) -> F) {
    show_log();
    let (began, selected) = (Instant::now(), selected());
    let failures_max = env::var("PENSTOCK_FAILURES").map_or(usize::MAX, |count| count.parse().expect("a count"));
    let (seeds, outcomes) = (Mutex::new(selected.clone().unwrap_or(0..u64::MAX)), Mutex::new(Outcomes::default()));
    let next = || {
        let is_over =
            selected.is_none() && began.elapsed() > time || outcomes.lock().unwrap().failures.len() >= failures_max;
        seeds.lock().unwrap().next().filter(|_| !is_over)
    };
    let work = || {
        while let Some(seed) = next() {
            let outcome = attempt(seed, scenario);
            outcomes.lock().unwrap().add(seed, outcome);
        }
    };
    let threads = if selected.is_some() { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    outcomes.into_inner().unwrap().report(began.elapsed());
}

/// If `PENSTOCK_LOG` asks for it.
pub fn show_log() {
    if let Some(wish) = env::var_os("PENSTOCK_LOG") {
        let lines =
            tracing_subscriber::fmt::layer().with_timer(write_place as fn(&mut Writer<'_>) -> _).with_test_writer();
        let (own, raft) = if wish == "debug" { (Level::DEBUG, Level::INFO) } else { (Level::INFO, Level::ERROR) };
        let filter = Targets::new().with_default(own).with_target("openraft", raft);
        let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    }
}

/// The outcome of one seed, or the message of its panic.
pub fn attempt<T: 'static, F: Future<Output = T> + 'static>(
    seed: u64,
    scenario: impl FnOnce(Sim) -> F + 'static,
) -> Result<T, String> {
    let scenario = |sim: Sim| {
        WORLD.set(Some(sim.clone()));
        scenario(sim)
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| sim::run(seed, scenario)));
    runtime::set_witness(None);
    WORLD.take();
    outcome.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let text = text.unwrap_or("a panic without a message");
        text.split_once("failed: ")
            .filter(|_| text.starts_with("assertion `"))
            .map_or(text, |(_, ours)| ours)
            .to_owned()
    })
}

impl Outcomes {
    fn add(&mut self, seed: u64, outcome: Result<Tally, String>) {
        match outcome {
            Ok(tally) => {
                self.passed += 1;
                tally.into_iter().for_each(|(what, times)| *self.total.entry(what).or_default() += times);
            }
            Err(message) => _ = self.failures.insert(seed, message),
        }
    }

    fn report(&self, time: Duration) {
        println!(
            "{} seeds passed and {} failed in {time:.1?}. An average seed that passed:",
            self.passed,
            self.failures.len()
        );
        self.total.iter().for_each(|(what, times)| println!("{:12.2} {what}", *times as f64 / f64::from(self.passed)));
        let line = |(seed, message): (_, &String)| {
            format!("PENSTOCK_SEEDS={seed}: {}\n", message.lines().next().unwrap_or(""))
        };
        assert!(
            self.failures.is_empty(),
            "these seeds failed:\n{}",
            self.failures.iter().map(line).collect::<String>()
        );
    }
}

fn write_place(out: &mut Writer<'_>) -> fmt::Result {
    WORLD.with_borrow(|sim| sim.as_ref().map_or(Ok(()), |sim| write!(out, "{}", sim.place())))
}

fn selected() -> Option<Range<u64>> {
    let text = env::var("PENSTOCK_SEEDS").ok()?;
    let range = match text.split_once("..") {
        Some((first, end)) => first.parse().and_then(|first| Ok(first..end.parse()?)),
        None => text.parse().map(|seed| seed..seed + 1),
    };
    Some(range.ok().filter(|range| !range.is_empty()).expect("PENSTOCK_SEEDS is a seed, or a range such as 0..10000"))
}
