//! `penstock store`: looking into a stopped broker's directory. Nothing is written there.

mod dump;
mod inspect;
mod progress;
mod segments;
mod verify;

use crate::{
    metadata::Image,
    quorum, runtime,
    store::{Flaw, FlawKind, StoppedDirectory, StoppedStore},
    types::{Offset, PartitionKey},
};
use std::{error::Error, io, ops::Range, path::PathBuf};

const HELP: &str = "\
Examples:
  penstock store inspect data
  penstock store verify /mnt/disk2/penstock --metadata /mnt/disk1/penstock
  penstock store dump data --topic orders --partition 0 --records --from 100 --to 109
  penstock store dump data --topic orders --partition 0 --segments /tmp/orders-0

Exit status: 0 if no damage was met, 3 if some was, 2 for wrong arguments, 1 for any other failure.";

type Outcome = Result<(), Box<dyn Error>>;

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the stores and their partitions, with offsets and sizes
    #[command(after_help = HELP)]
    Inspect(Place),
    /// Check every batch and index against its checksum, and name what is damaged
    #[command(after_help = HELP)]
    Verify(Place),
    /// Print a partition's batches or records, or write it as Kafka segment files
    #[command(after_help = HELP)]
    Dump {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        args: dump::Args,
    },
}

#[derive(clap::Args)]
struct Place {
    /// One of a stopped broker's log.dirs, or a copy of it
    dir: PathBuf,
    /// A controller's directory to take topic names from, if DIR has no metadata
    #[arg(long, value_name = "DIR")]
    metadata: Option<PathBuf>,
}

/// The command has done what it could.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DamageFound(String);

impl DamageFound {
    pub const STATUS: u8 = 3;
}

struct Opened {
    path: PathBuf,
    directory: StoppedDirectory,
    image: Option<Image>,
}

pub fn run(Args { command }: Args) -> Outcome {
    // A check that was cut short has not passed.
    let is_listing = !matches!(command, Command::Verify(_));
    let outcome = runtime::block_on(async {
        match command {
            Command::Inspect(place) => inspect::run(&Opened::new(place).await?).await,
            Command::Verify(place) => verify::run(&Opened::new(place).await?).await,
            Command::Dump { place, args } => dump::run(&Opened::new(place).await?, args).await,
        }
    })?;
    // The reader, such as `head`, has seen enough.
    let is_closed = |error: &io::Error| is_listing && error.kind() == io::ErrorKind::BrokenPipe;
    outcome.or_else(|error| if error.downcast_ref().is_some_and(is_closed) { Ok(()) } else { Err(error) })
}

impl Opened {
    async fn new(Place { dir, metadata }: Place) -> Result<Self, Box<dyn Error>> {
        let directory = StoppedDirectory::open(&dir).await?;
        let image = quorum::peek_image(metadata.as_ref().unwrap_or(&dir)).await;
        match (&image, metadata) {
            (None, Some(metadata)) => {
                return Err(format!("{} holds no metadata that can be read", metadata.display()).into());
            }
            (None, None) => eprintln!(
                "{} holds no metadata that can be read, so topics go by their ids; --metadata gives names",
                dir.display()
            ),
            (Some(_), _) => {}
        }
        Ok(Self { path: dir, directory, image })
    }

    fn topic(&self, key: PartitionKey) -> String {
        let topic = self.image.as_ref().and_then(|image| image.topic(&key.topic));
        topic.map_or_else(|| key.topic.to_string(), |topic| topic.name.to_string())
    }

    fn name(&self, key: PartitionKey) -> String {
        format!("{}-{}", self.topic(key), key.index)
    }

    /// As much of a store as can be read, and a line for each reason why a broker would not open it.
    async fn store(&self, number: usize) -> (Option<StoppedStore>, Vec<String>) {
        let path = self.directory.store_path(number);
        let opened = progress::during(&format!("Opening {}", path.display()), StoppedStore::open(&path)).await;
        let faults = opened.as_ref().map_or_else(std::slice::from_ref, |store| &store.faults);
        let faults = faults.iter().map(|fault| format!("A broker would not open store-{number}: {fault}")).collect();
        (opened.ok(), faults)
    }
}

fn offsets(offsets: &Range<Offset>) -> String {
    format!("offsets {} to {}", offsets.start, offsets.end.0 - 1)
}

fn describe(name: &str, flaw: &Flaw) -> String {
    let what = match flaw.kind {
        FlawKind::Batch(_) => "are damaged",
        FlawKind::RebuiltList => "have a damaged index, which a broker rebuilds,",
        FlawKind::LostList => "cannot be found, since their index is damaged",
    };
    format!("{name}: {} {what} in {}, near byte {}", offsets(&flaw.offsets), flaw.path.display(), flaw.at)
}

fn describe_missing(name: &str, missing: &Range<Offset>) -> String {
    format!("{name}: {} are missing after an unreadable frame", offsets(missing))
}
