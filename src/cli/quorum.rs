//! `penstock quorum`: looking at a stopped controller's metadata log, and recovering from it.

use super::node::Node;
use crate::quorum::Survivor;
use crate::runtime;
use std::error::Error;
use std::io::{self, Write};

const WARNING: &str = "
This makes the node the only voter, with the log above. Whatever only the other voters knew is lost:
topics, settings, and which replicas are in sync, so acknowledged records may be lost too.
Do it on one node only, and only if most of the voters will never come back.
";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far a stopped controller's metadata log goes
    Inspect(Node),
    /// Make a stopped controller the only voter, when most voters are lost for good
    Recover {
        #[command(flatten)]
        node: Node,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

pub fn run(command: Command) -> Result<(), Box<dyn Error>> {
    let (Command::Inspect(node) | Command::Recover { node, .. }) = &command;
    let settings = node.load()?;
    runtime::block_on(async {
        let survivor = Survivor::open(&settings).await?;
        write!(io::stdout(), "{}", survivor.inspect())?;
        if let Command::Recover { yes, .. } = command {
            if !yes && !is_confirmed()? {
                return Err("nothing was changed".into());
            }
            let copy = survivor.recover().await?;
            writeln!(io::stdout(), "Recovered; the old log is {}. Start this node, then the others.", copy.display())?;
        }
        Ok(())
    })?
}

fn is_confirmed() -> io::Result<bool> {
    write!(io::stderr(), "{WARNING}Type yes to go on: ")?;
    Ok(io::stdin().lines().next().transpose()?.is_some_and(|line| line.trim() == "yes"))
}
