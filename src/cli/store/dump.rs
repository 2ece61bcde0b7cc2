//! `penstock store dump`. What is damaged is named on standard error, and left out.

use super::{DamageFound, Opened, Outcome, describe, describe_missing, progress::Progress, segments::Segments};
use crate::{
    batch::{self, Header},
    store::{Finding, FlawKind, Holding, StoppedStore},
    types::{Offset, PartitionKey},
};
use std::{
    error::Error,
    io::{self, BufWriter, Write},
    ops::{ControlFlow, Range},
    path::PathBuf,
};

#[derive(clap::Args)]
pub struct Args {
    /// The topic's name or id
    #[arg(long)]
    topic: String,
    /// The partition's number
    #[arg(long, value_name = "N")]
    partition: i32,
    /// The first offset; by default the log start
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    from: Option<i64>,
    /// The last offset; by default the log's last, which may not be committed
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..i64::MAX))]
    to: Option<i64>,
    /// Print each record, with its key, value and headers, and not each batch
    #[arg(long, conflicts_with = "segments")]
    records: bool,
    /// Write the batches as Kafka segment files into this new or empty directory, and print their paths
    #[arg(long, value_name = "DIR")]
    segments: Option<PathBuf>,
    /// The most that a segment holds, unless its first batch is larger
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30, requires = "segments")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=i32::MAX as u64))]
    segment_bytes: u64,
    /// Which copy, if the broker stopped while it moved the partition; by default the oldest
    #[arg(long, value_name = "N")]
    copy: Option<u32>,
}

pub async fn run(opened: &Opened, args: Args) -> Outcome {
    if let Some((from, to)) = args.from.zip(args.to).filter(|(from, to)| from > to) {
        return Err(format!("--from {from} is above --to {to}").into());
    }
    let (store, holding) = find(opened, &args).await?;
    let name = opened.name(holding.key);
    let wanted = Offset(args.from.unwrap_or(0))..Offset(args.to.map_or(i64::MAX, |last| last + 1));
    let wanted = wanted.start.max(holding.offsets.start)..wanted.end.min(holding.offsets.end);
    if wanted.is_empty() && (args.from.is_some() || args.to.is_some()) {
        let Range { start, end } = holding.offsets;
        return Err(format!("{name} has none of those offsets; its log starts at {start} and ends before {end}").into());
    }
    let create = |dir: &PathBuf| Segments::create(dir, &opened.path, args.segment_bytes);
    let (mut segments, mut out) = (args.segments.as_ref().map(create).transpose()?, BufWriter::new(io::stdout()));
    let share = (wanted.end.0 - wanted.start.0) as f64 / (holding.offsets.end.0 - holding.offsets.start.0) as f64;
    let mut progress = Progress::new(format!("Dumping {name}"), (holding.bytes as f64 * share) as u64);
    let (mut is_whole, mut written) = (store.faults.is_empty(), Ok(()));
    let write = |finding: Finding<'_>| {
        match finding {
            Finding::Sound(header, bytes) => {
                progress.advance(bytes.len());
                written = match &mut segments {
                    Some(segments) => segments.append(header, bytes),
                    None if args.records => print_records(&mut out, header, bytes, &wanted),
                    None => print_batch(&mut out, header),
                };
            }
            Finding::Flawed(flaw) => {
                eprintln!("{}", describe(&name, &flaw));
                is_whole &= flaw.kind == FlawKind::RebuiltList;
            }
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    store.read(holding.id, wanted.clone(), write).await?;
    written?;
    out.flush()?;
    segments.as_mut().map(Segments::end_segment).transpose()?;
    for (_, missing) in store.missing.iter().filter(|(replica, _)| *replica == holding.id) {
        eprintln!("{}", describe_missing(&name, missing));
    }
    if is_whole { Ok(()) } else { Err(DamageFound(format!("the dump has only what could be read of {name}")).into()) }
}

async fn find(opened: &Opened, args: &Args) -> Result<(StoppedStore, Holding), Box<dyn Error>> {
    let (dir, Args { topic, partition, .. }) = (opened.path.display(), args);
    let named = opened.image.as_ref().and_then(|image| image.topic_named(topic)).map(|topic| topic.id);
    let unknown = || format!("no topic is known as {topic}; `penstock store inspect {dir}` lists names and ids");
    let key = PartitionKey { topic: named.or(topic.parse().ok()).ok_or_else(unknown)?, index: *partition };
    let is_wanted = |holding: &Holding| holding.key == key && args.copy.is_none_or(|copy| copy == holding.copy);
    let (mut found, mut has_faults) = (Vec::new(), false);
    for number in 0..opened.directory.stores {
        let (store, faults) = opened.store(number).await;
        faults.iter().for_each(|fault| eprintln!("{fault}"));
        has_faults |= !faults.is_empty();
        let Some(store) = store else { continue };
        let holding = store.holdings().into_iter().filter(is_wanted).min_by_key(|holding| holding.copy);
        found.extend(holding.map(|holding| (store, holding)));
    }
    let absent =
        format!("{dir} holds no such replica of {topic}-{partition}; `penstock store inspect {dir}` lists them");
    let absent = || if has_faults { DamageFound(absent.clone()).into() } else { absent.clone().into() };
    found.into_iter().min_by_key(|(_, holding)| holding.copy).ok_or_else(absent)
}

fn print_batch(out: &mut impl Write, header: &Header) -> io::Result<()> {
    let Header { base_offset, record_count, size, leader_epoch, max_timestamp, crc, .. } = header;
    let (last, codec) = (header.end().0 - 1, format!("{:?}", header.codec).to_lowercase());
    write!(out, "offsets={base_offset}-{last} records={record_count} bytes={size} codec={codec} ")?;
    write!(out, "leader_epoch={leader_epoch} max_timestamp={max_timestamp} crc={crc}")?;
    if let Some(batch::Producer { id, epoch, base_sequence }) = header.producer {
        write!(out, " producer={id} producer_epoch={epoch} sequence={base_sequence}")?;
    }
    writeln!(out)
}

fn print_records(out: &mut impl Write, header: &Header, bytes: &[u8], wanted: &Range<Offset>) -> io::Result<()> {
    let unreadable = |error| io::Error::other(format!("cannot decode the batch at {}: {error}", header.base_offset));
    let quoted = |field: Option<&[u8]>| field.map_or("null".into(), |bytes| format!("\"{}\"", bytes.escape_ascii()));
    for record in batch::records(bytes).map_err(unreadable)?.iter().filter(|record| wanted.contains(&record.offset)) {
        write!(out, "offset={} timestamp={} ", record.offset, record.timestamp)?;
        write!(out, "key={} value={}", quoted(record.key), quoted(record.value))?;
        for (key, value) in record.headers {
            write!(out, " header={}:{}", quoted(Some(key)), quoted(value))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
