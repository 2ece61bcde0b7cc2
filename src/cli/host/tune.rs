//! `penstock tune`.

use super::{Host, headline, needs, unless_closed};
use crate::host::{self, Change, Finding, Journal, Outcome};
use std::{
    error::Error,
    io::{
        self,
        ErrorKind::{PermissionDenied, ReadOnlyFilesystem},
        Write,
    },
};

const HELP: &str = "\
With neither --apply nor --revert it only prints. Changes last until a reboot; penstock-tune.service makes them at each.

Exit status: 0 on success, 2 for wrong arguments, 1 if any change failed or it could not run.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    host: Host,
    /// Make the changes, and remember the old values. Needs root
    #[arg(long)]
    apply: bool,
    /// Put back the values that --apply replaced. Needs root, and reads no settings
    #[arg(long, conflicts_with = "apply")]
    revert: bool,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let root = args.host.root()?;
    if args.revert {
        return report(&Journal::open(&root)?.revert()?, "undone");
    }
    let needs = needs(&args.host.node.load()?);
    // The lock comes before the look, so that no other run changes what we saw.
    let journal = args.apply.then(|| Journal::open(&root)).transpose()?;
    let findings = host::examine_tunables(&root, &needs);
    for finding in findings.iter().filter(|finding| finding.changes.is_empty()) {
        finding.remedy.iter().for_each(|remedy| tracing::warn!("{}. {remedy}", headline(finding)));
    }
    match journal {
        Some(journal) => report(&journal.apply(findings.into_iter().flat_map(|it| it.changes).collect())?, "made"),
        None => Ok(unless_closed(print_plan(&findings))?),
    }
}

fn print_plan(findings: &[Finding]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for finding in findings.iter().filter(|finding| !finding.changes.is_empty()) {
        writeln!(out, "# {}\n# {}", headline(finding), finding.why)?;
        finding.changes.iter().try_for_each(|change| writeln!(out, "{change}"))?;
        writeln!(out)?;
    }
    match findings.iter().map(|finding| finding.changes.len()).sum::<usize>() {
        0 => writeln!(out, "Nothing to change"),
        count => writeln!(out, "{count} change(s) to make; run this again as root with --apply"),
    }
}

fn report(outcomes: &[(Change, Outcome)], done: &str) -> Result<(), Box<dyn Error>> {
    unless_closed(print_outcomes(outcomes, done))?;
    let failure = |(_, outcome): &(_, Outcome)| match outcome {
        Outcome::Failed(error) => Some(error.kind()),
        _ => None,
    };
    let failures = Vec::from_iter(outcomes.iter().filter_map(failure));
    if failures.is_empty() {
        return Ok(());
    }
    let is_denied = failures.iter().any(|kind| matches!(kind, PermissionDenied | ReadOnlyFilesystem));
    let advice = if is_denied { "; they need root on the host itself, not in a container" } else { "" };
    Err(format!("{} change(s) failed{advice}", failures.len()).into())
}

fn print_outcomes(outcomes: &[(Change, Outcome)], done: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for (change, outcome) in outcomes {
        match outcome {
            Outcome::Made => writeln!(out, "{change}")?,
            Outcome::Skipped(reason) => writeln!(out, "skipped {change} ({reason})")?,
            Outcome::Failed(error) => writeln!(out, "FAILED {change} ({error})")?,
        }
    }
    let made = outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Made)).count();
    writeln!(out, "{made} change(s) {done}")
}
