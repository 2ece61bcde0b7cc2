//! Reads the metadata directory at start, and refuses one that is damaged, has a gap or is somebody else's.

use super::ClusterError;
use super::directory::{Directory, Name};
use super::format::{self, Owner};
use super::log::Log;
use super::machine::Machine;
use super::raft::{Change, Entry, Snapshot, SnapshotMeta};
use crate::metadata::{Delta, Image, Record};
use openraft::{EntryPayload, LogIdOptionExt};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

/// Unless `fresh`, the directory must hold a log that a broker has started on.
pub async fn recover(path: PathBuf, owner: Owner, fresh: bool) -> Result<(Rc<Directory>, Log, Machine), ClusterError> {
    let (directory, names) = Directory::open(path.clone()).await?;
    let directory = Rc::new(directory);

    let mut snapshot = Snapshot { meta: SnapshotMeta::default(), snapshot: Image::new(owner.cluster) };
    if names.contains(&Name::Snapshot) {
        let records;
        (snapshot.meta, records) = directory.read(Name::Snapshot, format::decode_snapshot).await?;
        for record in &records {
            let replayed = snapshot.snapshot.replay(record, &mut Delta::default());
            replayed.map_err(|error| directory.damaged(Name::Snapshot, error))?;
        }
    }
    let purged = snapshot.meta.last_log_id;
    let (entries, stale) = read_entries(&directory, &names, purged.next_index()).await?;
    let mut records = entries.values().flat_map(records_of).peekable();
    if !fresh && purged.is_none() && records.peek().is_none() {
        return Err(ClusterError::Empty { path });
    }

    let (mut found, mut vote) = (None, None);
    if !names.is_empty() {
        let file = directory.read(Name::Vote, format::decode_vote).await?;
        (found, vote) = (Some(file.0), file.1);
    }
    if let Some(found) = found.filter(|&found| found != owner) {
        // A first start that crashed before it recorded its cluster id leaves a log that says nothing worth keeping.
        let is_unused = fresh && purged.is_none() && records.all(is_registration);
        if !is_unused || found.node != owner.node {
            let Owner { cluster, node } = found;
            return Err(ClusterError::Foreign {
                path,
                cluster,
                node,
                our_cluster: owner.cluster,
                our_node: owner.node,
            });
        }
    }
    if found != Some(owner) {
        directory.write(Name::Vote, format::encode_vote(owner, vote)).await?;
    }
    for name in stale {
        directory.remove(name).await?;
    }

    let log = Log::new(directory.clone(), owner, vote, purged, entries);
    Ok((directory.clone(), log, Machine::new(directory, snapshot)))
}

/// The entries from `start` on, and the names of those before it, which a snapshot has replaced.
async fn read_entries(
    directory: &Directory,
    names: &[Name],
    start: u64,
) -> Result<(BTreeMap<u64, Entry>, Vec<Name>), ClusterError> {
    let (mut entries, mut stale) = (BTreeMap::new(), Vec::new());
    for &name in names {
        let Name::Entry(index) = name else { continue };
        let expected = start + entries.len() as u64;
        if index < start {
            stale.push(name);
        } else if index != expected {
            return Err(directory.damaged(Name::Entry(expected), "it is missing, and no snapshot covers it"));
        } else {
            let entry = directory.read(name, format::decode_entry).await?;
            if entry.log_id.index != index {
                return Err(directory.damaged(name, format_args!("it holds entry {}", entry.log_id.index)));
            }
            entries.insert(index, entry);
        }
    }
    Ok((entries, stale))
}

fn records_of(entry: &Entry) -> &[Record] {
    match &entry.payload {
        EntryPayload::Normal(Change(records)) => records,
        EntryPayload::Blank | EntryPayload::Membership(_) => &[],
    }
}

fn is_registration(record: &Record) -> bool {
    matches!(record, Record::SetFeature { .. } | Record::RegisterBroker(_))
}
