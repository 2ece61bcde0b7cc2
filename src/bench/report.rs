//! What a run found, and how it reads as text. The field names are those of the JSON output.

use super::{Faults, Workload};
use serde::Serialize;
use std::{fmt, time::Duration};

#[derive(Debug, Serialize)]
pub struct Report {
    /// The run reached its end, and the check found nothing.
    pub passed: bool,
    /// Why the run stopped early.
    pub error: Option<String>,
    pub topic: String,
    pub workload: Workload,
    pub measured_seconds: f64,
    /// The size of a batch's records over their size when compressed.
    pub compression_ratio: f64,
    /// With `acks=0`, a record counts here once it is written to the socket.
    pub acknowledged: Stage,
    /// Summed over the readers. `None` without consumers, like `faults`.
    pub delivered: Option<Stage>,
    /// Over the whole run, warm-up included.
    pub records_sent: u64,
    /// Scheduled by the fixed rate, but still waiting their turn when the time was up.
    pub records_unsent: u64,
    /// How often a producer or consumer had to connect again.
    pub retries: u64,
    pub faults: Option<Faults>,
}

#[derive(Debug, Serialize)]
pub struct Stage {
    pub records: u64,
    pub records_per_second: f64,
    /// Keys and values, before compression.
    pub bytes_per_second: f64,
    /// From the scheduled send. `None` if nothing arrived.
    pub latency_us: Option<Latency>,
}

#[derive(Debug, Serialize)]
pub struct Latency {
    pub mean: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
    pub p99_99: u64,
    pub max: u64,
}

/// News from a run under way.
#[derive(Debug)]
pub enum Progress {
    Started {
        topic: String,
        workload: Workload,
        brokers: usize,
    },
    WarmingUp(Duration),
    Measuring(Duration),
    Draining,
    /// The last second.
    Tick {
        elapsed: Duration,
        acknowledged: Stage,
        delivered: Option<Stage>,
        trouble: Option<String>,
    },
    TopicLeft {
        topic: String,
        reason: String,
    },
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<13}{:>12}{:>9}", "", "records/s", "MB/s")?;
        for name in ["p50", "p90", "p99", "p99.9", "p99.99", "max"] {
            write!(f, "{name:>10}")?;
        }
        let first = if self.workload.acks == super::Acks::None { "written" } else { "acknowledged" };
        for (name, stage) in [(first, Some(&self.acknowledged)), ("end to end", self.delivered.as_ref())] {
            let Some(stage) = stage else { continue };
            let rate = grouped(stage.records_per_second.round() as u64);
            write!(f, "\n{name:<13}{rate:>12}{:>9.1}", stage.bytes_per_second / 1e6)?;
            if let Some(Latency { p50, p90, p99, p99_9, p99_99, max, .. }) = stage.latency_us {
                for micros in [p50, p90, p99, p99_9, p99_99, max] {
                    write!(f, "{:>10}", time(micros))?;
                }
            }
        }
        write!(f, "\n\n")?;
        if self.workload.compression != super::Compression::None {
            writeln!(f, "Compression ratio: {:.1}. MB/s is before compression.", self.compression_ratio)?;
        }
        if self.records_unsent > 0 {
            writeln!(f, "The rate was not kept: {} scheduled records were never sent.", grouped(self.records_unsent))?;
        }
        if self.retries > 0 {
            writeln!(f, "Retries after an error: {}.", grouped(self.retries))?;
        }
        let sent = grouped(self.records_sent);
        match (&self.faults, &self.error) {
            (Some(faults), _) if !faults.is_empty() => {
                let counts = faults.counts().into_iter().filter(|&(_, count)| count > 0);
                let counts: Vec<_> = counts.map(|(name, count)| format!("{} {name}", grouped(count))).collect();
                write!(f, "FAILED: of {sent} records, {}.", counts.join(", "))?;
                faults.examples.iter().try_for_each(|example| write!(f, "\n  {example}"))
            }
            (_, Some(_)) => write!(f, "INCOMPLETE: the run stopped early, after {sent} records."),
            (Some(_), None) => write!(f, "All {sent} records arrived once and in order."),
            (None, None) => write!(f, "{sent} records were sent. With no consumers, their arrival was not checked."),
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started { topic, workload, brokers } => write!(f, "Topic {topic}, brokers: {brokers}\n{workload}"),
            Self::WarmingUp(duration) => write!(f, "Warming up for {duration:?}"),
            Self::Measuring(duration) => write!(f, "Measuring for {duration:?}"),
            Self::Draining => write!(f, "Waiting for the last records"),
            Self::Tick { elapsed, acknowledged, delivered, trouble } => {
                write!(f, "{:>4.0}s", elapsed.as_secs_f64())?;
                for (name, stage) in [("in", Some(acknowledged)), ("out", delivered.as_ref())] {
                    let Some(stage) = stage else { continue };
                    let rate = grouped(stage.records_per_second.round() as u64);
                    let p99 = stage.latency_us.as_ref().map_or("-".to_owned(), |latency| time(latency.p99));
                    write!(f, " | {name} {rate:>10}/s {:>7.1} MB/s p99 {p99:>8}", stage.bytes_per_second / 1e6)?;
                }
                trouble.iter().try_for_each(|trouble| write!(f, "\n      retrying: {trouble}"))
            }
            Self::TopicLeft { topic, reason } => write!(f, "Topic {topic} could not be deleted: {reason}"),
        }
    }
}

/// With commas between the thousands.
fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

fn time(micros: u64) -> String {
    match micros {
        0..1000 => format!("{micros} µs"),
        1000..100_000 => format!("{:.2} ms", micros as f64 / 1e3),
        100_000..1_000_000 => format!("{} ms", micros / 1000),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}
