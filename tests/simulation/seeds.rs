//! Which seeds a test runs, and what they added up to.

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

const FAILURES_MAX: usize = 10;

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// Runs the selected seeds, or else as many as fit in `time`.
pub fn check(time: Duration, scenario: impl Fn(u64) -> Tally) {
    if env::var_os("PENSTOCK_LOG").is_some() {
        let _ = tracing_subscriber::fmt().without_time().with_test_writer().try_init();
    }
    let (began, selected) = (Instant::now(), selected());
    let (mut total, mut count, mut failures) = (Tally::new(), 0, Vec::new());
    for seed in selected.clone().unwrap_or(0..u64::MAX) {
        match attempt(|| scenario(seed)) {
            Ok(tally) => tally.into_iter().for_each(|(what, times)| *total.entry(what).or_default() += times),
            Err(message) => failures.push(format!("PENSTOCK_SEEDS={seed}: {message}")),
        }
        count += 1;
        if failures.len() == FAILURES_MAX || selected.is_none() && began.elapsed() > time {
            break;
        }
    }
    println!("{count} seeds, {:.1?} each. An average seed:", began.elapsed() / count);
    total.iter().for_each(|(what, times)| println!("{:12.2} {what}", *times as f64 / f64::from(count)));
    assert!(failures.is_empty(), "these seeds failed:\n{}", failures.join("\n"));
}

/// The outcome, or the message of the panic.
pub fn attempt<T>(run: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        text.unwrap_or("a panic without a message").to_owned()
    })
}

fn selected() -> Option<Range<u64>> {
    let text = env::var("PENSTOCK_SEEDS").ok()?;
    let range = match text.split_once("..") {
        Some((first, end)) => first.parse().and_then(|first| Ok(first..end.parse()?)),
        None => text.parse().map(|seed| seed..seed + 1),
    };
    Some(range.ok().filter(|range| !range.is_empty()).expect("PENSTOCK_SEEDS is a seed, or a range such as 0..10000"))
}
