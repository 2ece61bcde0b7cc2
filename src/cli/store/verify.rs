//! `penstock store verify`.

use super::{DamageFound, Opened, Outcome, describe, describe_missing, progress::Progress};
use crate::store::{Finding, Flaw, ReplicaId};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

pub async fn run(opened: &Opened) -> Outcome {
    let (mut batches, mut bytes, mut partitions) = (0_u64, 0_u64, 0);
    let (mut damaged, mut refused_stores) = (BTreeSet::new(), 0);
    for number in 0..opened.directory.stores {
        let (store, mut lines) = opened.store(number).await;
        refused_stores += usize::from(!lines.is_empty());
        if let Some(store) = store {
            let holdings = store.holdings();
            let total_bytes = holdings.iter().map(|holding| holding.bytes).sum();
            let mut progress = Progress::new(format!("Verifying store-{number}"), total_bytes);
            let mut flaws = BTreeMap::<ReplicaId, Vec<Flaw>>::new();
            let note = |replica, finding: Finding<'_>| match finding {
                Finding::Sound(header, _) => {
                    (batches, bytes) = (batches + 1, bytes + header.size as u64);
                    progress.advance(header.size);
                }
                Finding::Flawed(flaw) => add(flaws.entry(replica).or_default(), flaw),
            };
            store.verify(note).await?;
            partitions += holdings.len();
            for holding in holdings {
                let (before, name) = (lines.len(), opened.name(holding.key));
                let mut flaws = flaws.remove(&holding.id).unwrap_or_default();
                flaws.sort_by_key(|flaw| flaw.offsets.start);
                lines.extend(flaws.iter().map(|flaw| describe(&name, flaw)));
                let missing = store.missing.iter().filter(|(replica, _)| *replica == holding.id);
                lines.extend(missing.map(|(_, offsets)| describe_missing(&name, offsets)));
                damaged.extend((lines.len() > before).then_some(holding.key));
            }
        }
        lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
    }
    writeln!(io::stdout(), "{batches} batches ({bytes} bytes) are sound; partitions checked: {partitions}")?;
    if damaged.is_empty() && refused_stores == 0 {
        return Ok(());
    }
    let summary =
        format!("partitions with damage: {}; stores that a broker would not open: {refused_stores}", damaged.len());
    Err(DamageFound(summary).into())
}

fn add(flaws: &mut Vec<Flaw>, flaw: Flaw) {
    match flaws.last_mut().filter(|last| last.is_followed_by(&flaw)) {
        Some(last) => last.offsets.end = flaw.offsets.end,
        None => flaws.push(flaw),
    }
}
