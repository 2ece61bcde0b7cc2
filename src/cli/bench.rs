//! `penstock bench`: its options, and where its output goes.

use crate::{
    bench::{self, Acks, Compression, Drain, Plan, Progress, Workload},
    client::Address,
    runtime::{self, StopSignals},
};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use std::{
    error::Error,
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
const TIMEOUT_MIN: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  penstock bench                            The usual workload, against 127.0.0.1:9092
  penstock bench latency --duration 1m      Latency at 2,000 records a second
  penstock bench --rate 50k --record-size 300 --compression zstd
  penstock bench bulk -b kafka-1:9092,kafka-2:9092 --replication-factor 3 --json
  penstock bench --drain --topic events     Time a read of all that a topic holds

The exit status is 0 only if the run reached its end and every record arrived once and in order.";

#[derive(clap::Args)]
#[command(after_help = format!("{}\n{EXAMPLES}", workload_table()))]
pub struct Args {
    /// The workload to start from; options change its parts
    #[arg(default_value = "usual", hide_possible_values = true, value_parser = one_of(&Workload::NAMED))]
    workload: Workload,
    /// Brokers to contact first, with commas between them
    #[arg(short, long, value_name = "HOST:PORT", value_delimiter = ',', default_value = "127.0.0.1:9092")]
    bootstrap_server: Vec<Address>,
    /// How long to measure, such as 500ms, 30s, 5m or 1h
    #[arg(short, long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    duration: Duration,
    /// End early once this many records are sent, such as 500k or 2M
    #[arg(long, value_name = "N", value_parser = quantity)]
    records: Option<usize>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    warmup: Duration,
    /// How long to retry errors, and to wait for missing records
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    topic: TopicArgs,
    #[command(flatten)]
    backlog: BacklogArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading a backlog")]
struct BacklogArgs {
    /// Produce nothing, and time a read of what --topic holds, by one consumer or by --consumers
    #[arg(long, requires = "topic", conflicts_with_all = ["records", "rate", "duration", "producers", "partitions"])]
    drain: bool,
    /// Read only these partitions, one after another; with commas between them
    #[arg(long, value_name = "N", value_delimiter = ',', requires = "drain", conflicts_with = "consumers")]
    only: Vec<usize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
struct LoadArgs {
    /// Records a second over all producers, such as 2000 or 50k, or `unlimited`
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<Rate>,
    /// Producers, each of which writes to every partition
    #[arg(long, value_name = "N")]
    producers: Option<usize>,
    /// Consumers that share out the partitions; with 0, nothing is read or checked
    #[arg(long, value_name = "N")]
    consumers: Option<usize>,
    /// Sets of consumers, each of which reads every record
    #[arg(long, value_name = "N")]
    readers: Option<usize>,
    /// The size of a record's value, such as 100, 10k or 16KiB
    #[arg(long, value_name = "BYTES", value_parser = quantity)]
    record_size: Option<usize>,
    /// The size of a record's key; 0 for none
    #[arg(long, value_name = "BYTES", value_parser = quantity)]
    key_size: Option<usize>,
    /// Records in a batch
    #[arg(long, value_name = "N", value_parser = quantity)]
    batch_records: Option<usize>,
    /// Fill a batch up to this much in keys and values, instead
    #[arg(long, value_name = "BYTES", value_parser = quantity, conflicts_with = "batch_records")]
    batch_size: Option<usize>,
    /// Batches in a request, each for another partition
    #[arg(long, value_name = "N")]
    request_batches: Option<usize>,
    /// Unanswered requests on a producer's connection
    #[arg(long, value_name = "N")]
    in_flight: Option<usize>,
    /// How batches are compressed
    #[arg(long, value_name = "CODEC", value_parser = one_of(&[
        ("none", Compression::None),
        ("gzip", Compression::Gzip),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("zstd", Compression::Zstd),
    ]))]
    compression: Option<Compression>,
    /// What a producer waits for; `all` also makes it idempotent
    #[arg(long, value_parser = one_of(&[("0", Acks::None), ("1", Acks::Leader), ("all", Acks::All)]))]
    acks: Option<Acks>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Topic (one that exists is used as it is, and never deleted)")]
struct TopicArgs {
    /// The topic to use; nobody else may write to it during the run [default: a new one]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Partitions of a new topic
    #[arg(long, value_name = "N")]
    partitions: Option<usize>,
    /// Replicas of a new topic [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    topic_config: Vec<(String, String)>,
    /// Do not delete a new topic afterwards
    #[arg(long)]
    keep_topic: bool,
}

/// `None` is unlimited.
#[derive(Clone, Copy)]
struct Rate(Option<u64>);

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let (json, quiet) = (args.json, args.quiet);
    let only = args.backlog.drain.then(|| args.backlog.only.clone());
    let (consumers, plan) = (args.load.consumers.unwrap_or(1), args.into_plan()?);
    // Every producer and consumer has a socket for each broker. If this fails, so does a connection, with the reason.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let progress = move |progress: Progress| {
        if !quiet || matches!(progress, Progress::TopicLeft { .. }) {
            // Nobody listening is no reason to leave a topic behind.
            let _ = io::stderr().write_all(format!("{progress}\n").as_bytes());
        }
    };
    let signals = StopSignals::catch()?;
    if let Some((partitions, topic)) = only.zip(plan.topic.clone()) {
        if consumers == 0 {
            return Err("--drain needs at least one consumer".into());
        }
        let plan = Drain { bootstrap: plan.bootstrap, topic, partitions, consumers, timeout: plan.timeout };
        return print(&runtime::block_on(bench::drain(&plan, signals.received()))??, json);
    }
    let report = runtime::block_on(bench::run(&plan, progress, signals.received()))??;
    print(&report, json)?;
    match report.error {
        Some(error) => Err(error.into()),
        None if report.passed => Ok(()),
        None => Err("not every record arrived once and in order".into()),
    }
}

fn print(report: &(impl Serialize + Display), json: bool) -> Result<(), Box<dyn Error>> {
    let text = if json { serde_json::to_string_pretty(report)? } else { format!("\n{report}") };
    Ok(writeln!(io::stdout(), "{text}")?)
}

impl Args {
    fn into_plan(self) -> Result<Plan, &'static str> {
        let Self { workload: named, load, topic, .. } = self;
        if self.duration.is_zero() {
            return Err("--duration must be more than 0");
        }
        if self.timeout < TIMEOUT_MIN {
            return Err("--timeout must be at least 1s");
        }
        let mut workload = Workload {
            partitions: topic.partitions.unwrap_or(named.partitions),
            producers: load.producers.unwrap_or(named.producers),
            consumers: load.consumers.unwrap_or(named.consumers),
            readers: load.readers.unwrap_or(named.readers),
            value_bytes: load.record_size.unwrap_or(named.value_bytes),
            key_bytes: load.key_size.unwrap_or(named.key_bytes),
            batch_records: load.batch_records.unwrap_or(named.batch_records),
            request_batches: load.request_batches.unwrap_or(named.request_batches),
            in_flight: load.in_flight.unwrap_or(named.in_flight),
            compression: load.compression.unwrap_or(named.compression),
            acks: load.acks.unwrap_or(named.acks),
            rate: load.rate.map_or(named.rate, |Rate(rate)| rate),
        };
        if let Some(batch_bytes) = load.batch_size {
            workload.batch_records = (batch_bytes / workload.record_bytes().max(1)).max(1);
        }
        Ok(Plan {
            bootstrap: self.bootstrap_server,
            topic: topic.topic,
            replication_factor: topic.replication_factor,
            topic_configs: topic.topic_config,
            keep_topic: topic.keep_topic,
            workload,
            warmup: self.warmup,
            duration: self.duration,
            records_max: self.records.map(|records| records as u64),
            timeout: self.timeout,
        })
    }
}

fn workload_table() -> String {
    let mut table = "Workloads (all with --acks all and --in-flight 5):\n".to_owned();
    for (name, workload) in Workload::NAMED {
        let Workload { partitions, producers, batch_records, value_bytes, request_batches, readers, .. } = workload;
        let extras = [
            (workload.key_bytes > 0).then(|| "keys".to_owned()),
            (request_batches > 1).then(|| format!("{request_batches} batches a request")),
            (workload.compression != Compression::None).then(|| "compressed".to_owned()),
            (readers > 1).then(|| format!("read {readers} times")),
            workload.rate.map(|rate| format!("{rate} records a second")),
        ];
        table += &format!("  {name:<8}{partitions:>5} partitions, {producers:>2} producers, ");
        table += &format!("batches of {batch_records} x {value_bytes} B");
        table.extend(extras.into_iter().flatten().map(|extra| format!(", {extra}")));
        table.push('\n');
    }
    table
}

fn one_of<T: Copy + Send + Sync>(choices: &'static [(&str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name))
        .map(|given| choices.iter().find(|(name, _)| *name == given).expect("clap has checked the name").1)
}

/// A number, times the unit that follows it.
fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    Some(number.parse::<f64>().ok().filter(|number| number.is_sign_positive())? * factor)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    scaled(text, &[("", 1.0), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)])
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|&duration| duration <= DURATION_MAX)
        .ok_or("expected a time of up to a year, such as 500ms, 30s, 5m or 1h")
}

fn quantity(text: &str) -> Result<usize, &'static str> {
    scaled(text, &[("", 1.0), ("k", 1e3), ("kB", 1e3), ("M", 1e6), ("MB", 1e6), ("KiB", 1024.0), ("MiB", 1048576.0)])
        .filter(|number| (number - number.round()).abs() < 1e-6)
        .map(|number| number.round() as usize)
        .ok_or("expected a whole number, such as 100, 50k, 1.5M or 16KiB")
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    match text {
        "unlimited" => Ok(Rate(None)),
        _ => Ok(Rate(Some(
            quantity(text).or(Err("expected a whole number, such as 2000 or 50k, or `unlimited`"))? as u64
        ))),
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as retention.ms=60000")?;
    Ok((key.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    fn plan(line: &str) -> Option<Plan> {
        Command::try_parse_from(line.split(' ')).ok()?.args.into_plan().ok()
    }

    #[test]
    fn options_change_parts_of_the_named_workload() {
        let plan = plan("bench latency --rate unlimited --record-size 1KiB --batch-size 10k --acks 1 -d 1.5m").unwrap();
        let named = Workload::named("latency").unwrap();
        assert_eq!(
            plan.workload,
            Workload { rate: None, value_bytes: 1024, batch_records: 9, acks: Acks::Leader, ..named }
        );
        assert_eq!(plan.duration, Duration::from_secs(90));
    }

    #[test]
    fn nonsense_is_refused() {
        for options in
            ["-d 0", "-d inf", "-d 9999999h", "--warmup=-1", "--rate 0.5", "--timeout 1ms", "-b host", "huge"]
        {
            assert!(plan(&format!("bench {options}")).is_none(), "{options}");
        }
    }
}
