//! `penstock serve`.

use super::node::Node;
use crate::config::{self, Overrides, Settings, Source};
use crate::{host, server};
use std::{error::Error, io::Write};

#[derive(Default, clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: Node,
    /// Check the settings, print them as they were understood, and exit
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<(), Box<dyn Error>> {
    let mut settings = args.node.load()?;
    if args.check {
        return Ok(print_given(&settings)?);
    }
    host::check_kernel()?;
    let allowance = host::raise_limits(settings.shards, settings.log_dirs.len(), !settings.is_alone())?;
    settings.connections_max = settings.connections_max.min(allowance.connections);
    if !allowance.has_room_for_admin && settings.admin_listener.take().is_some() {
        tracing::warn!(
            "Not serving metrics: the limit on open files leaves no room for admin.listener; raise ulimit -n"
        );
    }
    for dir in settings.log_dirs.iter().chain(&settings.metadata_dir).filter(|dir| host::is_volatile(dir)) {
        tracing::warn!("{} is on tmpfs, so a reboot or a power cut loses everything in it", dir.display());
    }
    Ok(server::serve(settings)?)
}

fn print_given(settings: &Settings) -> std::io::Result<()> {
    let none = Overrides::new();
    let mut stdout = std::io::stdout().lock();
    for described in config::describe_broker(settings, &none, &none) {
        if let (Source::File, Some(value)) = (described.source, described.value) {
            writeln!(stdout, "{}={value}", described.name)?;
        }
    }
    Ok(())
}
