//! `penstock doctor`.

use super::{Host, headline, needs, unless_closed};
use crate::{
    host::{self, Finding, Status},
    runtime,
    store::Directories,
};
use std::{
    error::Error,
    io::{self, Write},
    process::ExitCode,
};

const HELP: &str = "\
Run it as the broker's user, under the broker's limits. It changes nothing, and is safe beside a running broker.

Exit status: 0 if all is well, 3 for warnings, 4 for failures, 2 for wrong arguments, 1 if it could not run.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(flatten)]
    host: Host,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Report {
    /// The worst of the findings.
    status: Status,
    findings: Vec<Finding>,
}

pub fn run(args: Args) -> Result<ExitCode, Box<dyn Error>> {
    let (root, settings) = (args.host.root()?, args.host.node.load()?);
    let vet = || Ok(runtime::block_on(Directories::vet(&settings))?.iter().map(ToString::to_string).collect());
    let findings = host::examine(&root, &needs(&settings), || runtime::block_on(async {}), vet);
    let report = Report { status: findings.iter().map(|finding| finding.status).max().unwrap_or(Status::Ok), findings };
    unless_closed(match args.json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?),
        false => print(&report.findings),
    })?;
    Ok(exit_status(report.status).into())
}

fn exit_status(worst: Status) -> u8 {
    match worst {
        Status::Ok | Status::Note => 0,
        Status::Warning => 3,
        Status::Failure => 4,
    }
}

fn print(findings: &[Finding]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for finding in findings {
        let label = match finding.status {
            Status::Ok => "ok",
            Status::Note => "note",
            Status::Warning => "WARN",
            Status::Failure => "FAIL",
        };
        writeln!(out, "{label:<5} {}", headline(finding))?;
        if let Some(remedy) = &finding.remedy {
            writeln!(out, "        Why: {}\n        Fix: {remedy}", finding.why)?;
        }
    }
    let [ok, notes, warnings, failures] = [Status::Ok, Status::Note, Status::Warning, Status::Failure]
        .map(|status| findings.iter().filter(|finding| finding.status == status).count());
    writeln!(out, "\n{ok} ok, {notes} note(s), {warnings} warning(s), {failures} failure(s)")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a host with a low limit on open files, the binary can show only the last of these.
    #[test]
    fn notes_pass_and_warnings_differ_from_failures() {
        assert_eq!([Status::Ok, Status::Note, Status::Warning, Status::Failure].map(exit_status), [0, 0, 3, 4]);
    }
}
