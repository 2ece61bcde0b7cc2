//! Where the metadata log lives, and whether what is found there may be used.

use super::contents::Contents;
use super::identity::NodeKey;
use super::journal::Journal;
use super::node::Node;
use super::{QuorumError, founding};
use crate::config::Settings;
use crate::metadata::Profile;
use crate::runtime::fs;
use crate::store::{Directories, DirectoryError, Slot};
use futures_util::future::select;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;

pub struct Home {
    pub journal: Journal,
    pub data: Rc<Directories>,
    /// `None` on a node that no other can reach.
    properties: Option<PathBuf>,
}

impl Home {
    /// Finds the log's directory, and tells `node` what the log holds.
    pub async fn enter(
        settings: &Settings,
        data: Rc<Directories>,
        node: &Node,
    ) -> Result<(Self, Contents), QuorumError> {
        if node.lists_only_itself()
            && let Some(slot) = data.missing_metadata()
        {
            return Err(QuorumError::Empty { path: slot.path.clone() });
        }
        if data.metadata().is_none() {
            // An empty path may be a disk that is not mounted. If there is a cluster, the broker's session finds out.
            if settings.is_broker && !node.lists_only_itself() {
                select(pin!(data.until(|| data.is_settled())), pin!(founding::until_all_are_new(node))).await;
            }
            data.settle(&[]).await?;
        }
        let mut home = Self::open(settings, data.clone(), data.metadata().expect("they are settled")).await?;
        let contents = home.load(settings, node).await?;
        node.key.set(contents.identity.key);
        node.charter.replace(contents.identity.charter.clone());
        Ok((home, contents))
    }

    pub async fn open(settings: &Settings, data: Rc<Directories>, slot: &Slot) -> Result<Self, QuorumError> {
        let directory = slot.directory().ok_or_else(|| QuorumError::Offline { path: slot.path.clone() })?;
        let journal = Journal::new(&directory.metadata_path().await?);
        let properties = (!settings.is_alone()).then(|| slot.path.join("meta.properties"));
        Ok(Self { journal, data, properties })
    }

    /// The log as it is, if it is this node's and this cluster's.
    pub async fn read(&mut self, settings: &Settings) -> Result<Option<Contents>, QuorumError> {
        let levels = Profile::of(settings).feature_levels;
        let Some(contents) = self.journal.open(levels).await? else { return Ok(None) };
        let (dir, identity) = (self.journal.dir().to_owned(), &contents.identity);
        if identity.key.id != settings.node_id {
            return Err(QuorumError::OtherNode { path: dir, found: identity.key.id, wanted: settings.node_id });
        }
        match (identity.charter.as_ref().map(|charter| charter.cluster), self.data.cluster_id()) {
            (Some(found), Some(wanted)) if found != wanted => {
                Err(DirectoryError::OtherCluster { dir, found, wanted }.into())
            }
            _ => Ok(Some(contents)),
        }
    }

    /// What to start with. A node that has others to turn to replaces a log that is lost, and a lone one refuses.
    async fn load(&mut self, settings: &Settings, node: &Node) -> Result<Contents, QuorumError> {
        let found = match self.read(settings).await {
            Err(QuorumError::Damaged { path, reason }) if !node.lists_only_itself() => {
                let aside = self.journal.set_aside("damaged").await?;
                let (path, aside) = (path.display(), aside.display());
                tracing::error!(
                    "The metadata log {path} is damaged: {reason}. It is now {aside}, and this node rejoins"
                );
                None
            }
            found => found?,
        };
        let has_cluster = self.data.cluster_id().is_some();
        match found {
            Some(contents) if contents.identity.charter.is_some() => {
                if !self.data.had_data() && node.lists_only_itself() && self.held_the_only_data(&contents, node)? {
                    return Err(QuorumError::NoData { path: settings.log_dirs[0].clone() });
                }
                Ok(contents)
            }
            _ if node.lists_only_itself() && has_cluster => Err(QuorumError::Empty { path: self.journal.dir().into() }),
            _ if node.lists_only_itself() => {
                let key = NodeKey::new(node.id);
                self.replace(Contents::chartered(key, founding::charter(vec![(key, node.endpoint())]))).await
            }
            Some(blank) => Ok(blank),
            None => self.replace(Contents::blank(NodeKey::new(node.id))).await,
        }
    }

    /// Whether this node has been the cluster's only broker.
    fn held_the_only_data(&self, contents: &Contents, node: &Node) -> Result<bool, QuorumError> {
        let latest = contents.latest().map_err(|error| self.journal.damaged(error))?;
        Ok(latest.is_some_and(|(image, _)| image.brokers.keys().eq([&node.id])))
    }

    pub async fn replace(&mut self, contents: Contents) -> Result<Contents, QuorumError> {
        self.journal.replace(&contents).await.map(|()| contents)
    }

    /// Kafka's `kafka-metadata-quorum add-controller` reads the directory id from this file. Nothing else does.
    pub async fn write_properties(&self, key: NodeKey) {
        let (Some(path), Some(cluster)) = (&self.properties, self.data.cluster_id()) else { return };
        let NodeKey { id, directory } = key;
        let text = format!("version=1\ncluster.id={cluster}\nnode.id={id}\ndirectory.id={directory}\n");
        if !fs::read(path).await.is_ok_and(|found| found == text)
            && let Err(error) = fs::replace(path, text.into()).await
        {
            tracing::warn!("Cannot write {}: {error}", path.display());
        }
    }
}
