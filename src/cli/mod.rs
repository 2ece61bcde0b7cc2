//! The command line. Results go to standard output; logs and errors go to standard error.

mod bench;
mod cluster;
mod host;
mod node;
mod quorum;
mod serve;
mod store;

use clap::{Parser, Subcommand};
use std::{error::Error, process::ExitCode};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// A Kafka-compatible broker. With no command, it serves on 127.0.0.1:9092 with its data in ./data.
#[derive(Parser)]
#[command(name = "penstock", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The least severe messages to log: error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How to write the log
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    /// One object on each line, with timestamp, level, message and target
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker until SIGTERM or Ctrl-C
    Serve(serve::Args),
    /// Check that this host suits a node with these settings, and say what to change
    Doctor(host::doctor::Args),
    /// Show, make or undo the changes to the kernel's settings that suit a node
    Tune(host::tune::Args),
    /// Run a trial cluster on this machine until Ctrl-C
    Cluster(cluster::Args),
    /// Inspect a stopped controller's metadata log, or recover a lost quorum from it
    #[command(subcommand)]
    Quorum(quorum::Command),
    /// Inspect, verify or dump a stopped broker's data
    Store(store::Args),
    /// Put a load on any Kafka-protocol cluster, check every record, and report throughput and latency
    Bench(Box<bench::Args>),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.log_level, cli.log_format);
    match run(cli.command.unwrap_or_else(|| Command::Serve(serve::Args::default()))) {
        Ok(status) => status,
        Err(error) => {
            match cli.log_format {
                LogFormat::Json if cli.log_level != LevelFilter::OFF => tracing::error!("{error}"),
                _ => eprintln!("error: {error}"),
            }
            if error.is::<store::DamageFound>() { store::DamageFound::STATUS.into() } else { ExitCode::FAILURE }
        }
    }
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Serve(args) => serve::run(args)?,
        Command::Doctor(args) => return host::doctor::run(args),
        Command::Tune(args) => host::tune::run(args)?,
        Command::Cluster(args) => cluster::run(args)?,
        Command::Quorum(command) => quorum::run(command)?,
        Command::Store(args) => store::run(args)?,
        Command::Bench(args) => bench::run(*args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(level: LevelFilter, format: LogFormat) {
    // Our libraries narrate routine work at `info`.
    let libraries = if level == LevelFilter::TRACE { level } else { level.min(LevelFilter::WARN) };
    // openraft warns of every request to a node that is down, and we report its failures ourselves.
    let raft = if level >= LevelFilter::DEBUG { libraries } else { LevelFilter::OFF };
    let filter = Targets::new().with_target("penstock", level).with_target("openraft", raft).with_default(libraries);
    let lines = fmt::layer().with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
