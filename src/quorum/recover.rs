//! The way back when most voters are lost for good: a stopped survivor begins a new era as the sole voter.
//!
//! The lost voters may have committed more than it has. So everything that must never repeat jumps ahead, and a log of
//! the old era is set aside when its node hears of the new one.

use super::contents::{self, Contents};
use super::home::Home;
use super::identity::{Charter, Identity, NodeKey};
use super::raft::{self, Membership, Vote};
use super::{QuorumError, Term};
use crate::config::Settings;
use crate::metadata::Image;
use crate::runtime::{self, fs};
use crate::store::Directories;
use crate::types::{BrokerId, ClusterId, DirectoryId};
use std::fmt;
use std::path::PathBuf;

const TERM_JUMP_MIN: u64 = 1 << 20;
const ENTRIES_PER_TERM_JUMPED: u64 = 1 << 10;
/// The start of 2025. An era is also at least the seconds since then, so that of two recoveries the later one stands.
const ERA_EPOCH_SECONDS: i64 = 1_735_689_600;

/// A stopped controller's log, which nothing else can use meanwhile.
pub struct Survivor {
    home: Home,
    contents: Contents,
    charter: Charter,
    image: Image,
    members: Membership,
}

/// Of several survivors, the best has the highest `last`.
pub struct Inspection {
    pub node: BrokerId,
    pub directory: DirectoryId,
    pub cluster: ClusterId,
    /// The term and index of its last entry.
    pub last: (Term, u64),
    pub voters: Vec<BrokerId>,
    pub topics: usize,
}

impl Survivor {
    pub async fn open(settings: &Settings) -> Result<Self, QuorumError> {
        let path = settings.metadata_dir.as_ref().unwrap_or(&settings.log_dirs[0]);
        let nothing = || QuorumError::NothingToRecover { path: path.clone() };
        let data = Directories::open(settings).await?;
        let mut home = Home::open(settings, data.clone(), data.metadata().ok_or_else(nothing)?).await?;
        let contents = home.read(settings).await?.ok_or_else(nothing)?;
        let charter = contents.identity.charter.clone().ok_or_else(nothing)?;
        let (image, members) = contents.latest().map_err(|error| home.journal.damaged(error))?.ok_or_else(nothing)?;
        Ok(Self { home, contents, charter, image, members })
    }

    pub fn inspect(&self) -> Inspection {
        let (key, last) = (self.contents.identity.key, self.contents.last().expect("it has a snapshot"));
        Inspection {
            node: key.id,
            directory: key.directory,
            cluster: self.charter.cluster,
            last: (Term(last.leader_id.term), last.index),
            voters: self.members.voter_ids().map(|key| key.id).collect(),
            topics: self.image.topics().len(),
        }
    }

    /// Gives the path of a copy of the log as it was. A crash leaves the old log or the new.
    pub async fn recover(mut self) -> Result<PathBuf, QuorumError> {
        let path = self.home.journal.path.clone();
        let copy = path.with_added_extension("before-recovery");
        async { fs::replace(&copy, fs::read(&path).await?).await }.await.map_err(QuorumError::disk(&copy))?;

        let Inspection { node, last: (last_term, last_index), mut voters, .. } = self.inspect();
        let voted_term = self.contents.vote.map_or(0, |vote| vote.leader_id.term);
        let term = voted_term.max(last_term.0).max(self.home.data.term_floor());
        let seconds = u64::try_from(runtime::wall_clock_ms() / 1000 - ERA_EPOCH_SECONDS).unwrap_or(0);
        let era = seconds.max(term + TERM_JUMP_MIN);
        let first = raft::log_id(era, last_index + (era - last_term.0) * ENTRIES_PER_TERM_JUMPED);

        let records = self.image.after_lost_metadata();
        contents::replay(&mut self.image, &records).map_err(|error| self.home.journal.damaged(error))?;
        let endpoint = self.members.get_node(&self.contents.identity.key).cloned().unwrap_or_default();
        // The recovery may be a repeat, before those that the last one unseated are back.
        if voters == [node] {
            voters.extend(self.charter.unseated);
        }
        voters.retain(|&id| id != node);
        let key = NodeKey::new(node);
        let charter = Charter { cluster: self.charter.cluster, era: Term(era), founders: Vec::new(), unseated: voters };
        let recovered = Contents {
            identity: Identity { key, charter: Some(charter), was_voter: true },
            vote: Some(Vote::new(era, key)),
            snapshot: Some(contents::first_snapshot(first, &[(key, endpoint)], self.image)),
            ..Contents::blank(key)
        };
        self.home.replace(recovered).await.map(|_| copy)
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, directory, cluster, last: (term, index), voters, topics } = self;
        let voters = voters.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        writeln!(f, "Node:        {node}\nDirectory:   {directory}\nCluster:     {cluster}")?;
        writeln!(f, "Last term:   {term}\nLast index:  {index}\nVoters:      {voters}\nTopics:      {topics}")
    }
}
