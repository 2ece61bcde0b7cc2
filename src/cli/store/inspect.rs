//! `penstock store inspect`.

use super::{DamageFound, Opened, Outcome};
use crate::store::Holding;
use std::{
    fs,
    io::{self, BufWriter, Write},
    path::Path,
};

pub async fn run(opened: &Opened) -> Outcome {
    let (directory, mut out) = (&opened.directory, BufWriter::new(io::stdout().lock()));
    let cluster = directory.cluster.map_or("none yet".into(), |id| id.to_string());
    writeln!(out, "Node:        {}\nDirectory:   {}\nCluster:     {cluster}", directory.node, directory.id)?;
    writeln!(out, "Clean stop:  {}", if directory.stopped_cleanly { "yes" } else { "no" })?;
    let (mut rows, mut all_faults) = (Vec::new(), Vec::new());
    for number in 0..directory.stores {
        let (store, faults) = opened.store(number).await;
        let holdings = store.map(|store| store.holdings()).unwrap_or_default();
        let (count, bytes) = (holdings.len(), holdings.iter().map(|holding| holding.bytes).sum::<u64>());
        let (label, file_bytes) = (format!("store-{number}:"), file_bytes(&directory.store_path(number)));
        writeln!(out, "{label:<12} partitions={count} batch_bytes={bytes} file_bytes={file_bytes}")?;
        rows.extend(holdings.into_iter().map(|holding| (opened.topic(holding.key), number, holding)));
        all_faults.extend(faults);
    }
    rows.sort_by(|(a, _, one), (b, _, other)| (a, one.key, one.copy).cmp(&(b, other.key, other.copy)));
    let width = rows.iter().map(|(topic, ..)| topic.len()).fold("TOPIC".len(), usize::max);
    writeln!(out, "\n{:<width$} PARTITION STORE COPY {:>14} {:>14} {:>16}", "TOPIC", "START", "END", "BYTES")?;
    for (topic, store, Holding { key, copy, offsets, bytes, .. }) in rows {
        let (index, start, end) = (key.index, offsets.start.0, offsets.end.0);
        writeln!(out, "{topic:<width$} {index:>9} {store:>5} {copy:>4} {start:>14} {end:>14} {bytes:>16}")?;
    }
    all_faults.iter().try_for_each(|fault| writeln!(out, "{fault}"))?;
    out.flush()?;
    if all_faults.is_empty() { Ok(()) } else { Err(DamageFound("only what could be salvaged is listed".into()).into()) }
}

fn file_bytes(dir: &Path) -> u64 {
    fs::read_dir(dir).into_iter().flatten().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}
