//! What a broker's session asks and tells about its directories.

use super::Cluster;
use crate::cluster::message::{ToBroker, ToController};
use crate::cluster::{ClusterError, channel::Channel};
use crate::controller::{LogEnd, Registration};
use crate::metadata::{Image, LogDir, Partition};
use crate::runtime::{self, Instant};
use crate::types::{BrokerId, DirectoryId, PartitionKey};
use std::{collections::BTreeMap, time::Duration};

const REPORT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

impl Cluster {
    /// What to register with, or `None` if this controller does not say what it remembers.
    pub(super) async fn prepare_registration(
        &self,
        channel: &Channel<ToController, ToBroker>,
    ) -> Result<Option<Registration>, ClusterError> {
        let mut copies = Vec::new();
        if !self.is_registered() {
            channel.send(ToController::Recall(self.settings.node_id));
            let answer = runtime::timeout(self.settings.session_timeout, channel.receive()).await;
            let Some(Some(ToBroker::Remembered(memory))) = answer else { return Ok(None) };
            if !self.has_directories.replace(true) {
                self.shards.open_directories(memory.directories).await?;
            }
            if memory.doubts_places {
                copies = self.shards.stored_copies();
            }
        }
        let (directories, clean_directories) = (self.shards.directories(), self.shards.clean_directories());
        Ok(Some(Registration { directories, clean_directories, copies, ..self.registration.clone() }))
    }

    /// `None` if none is online.
    pub(super) fn offline_directories(&self) -> Option<Vec<DirectoryId>> {
        let directories = self.shards.directories();
        let offline: Vec<_> = directories.iter().filter(|it| !it.is_online).map(|it| it.id).collect();
        (offline.len() < directories.len()).then_some(offline)
    }

    /// The controller may not know yet that a directory is offline, and would take its replicas for empty.
    pub(super) async fn online_log_ends(&self, keys: Vec<PartitionKey>) -> Vec<Option<LogEnd>> {
        let before = self.shards.directories();
        let ends = self.shards.log_ends(keys.clone()).await;
        let online: Vec<_> =
            self.shards.directories().into_iter().filter(|it| it.is_online && before.contains(it)).collect();
        let image = self.images.latest().map(|(_, image)| image);
        let answer = |(key, end)| {
            let place = image.as_ref()?.partition(key)?.place(self.settings.node_id)?;
            online.iter().any(|directory| directory.id == place.directory).then_some(end)
        };
        keys.into_iter().zip(ends).map(answer).collect()
    }

    /// Has each change reported at once. Returns if the metadata goes on naming this broker as the leader on an offline
    /// directory, since its exit is then the one thing that the controller is sure to notice.
    pub(super) async fn watch_directories(&self) -> ClusterError {
        self.joined().await;
        let mut since = BTreeMap::<DirectoryId, Instant>::new();
        loop {
            let (_, image) = self.images.latest().expect("it has joined");
            let unreported = self.unreported(&image);
            since.retain(|id, _| unreported.iter().any(|directory| directory.id == *id));
            for LogDir { id, path, .. } in unreported {
                let is_overdue =
                    since.entry(id).or_insert_with(runtime::now).elapsed() >= self.settings.directory_report_timeout;
                if is_overdue && holds_others_up(&image, self.settings.node_id, id) {
                    return ClusterError::Unreported(path);
                }
            }
            drop(image);
            let is_all_online = self.shards.directories().iter().all(|directory| directory.is_online);
            if is_all_online {
                self.shards.directories_changed().await;
            } else if runtime::timeout(REPORT_CHECK_INTERVAL, self.shards.directories_changed()).await.is_none() {
                continue;
            }
            self.news.notify_all();
        }
    }

    /// With no directory online the broker asks to be fenced instead, and a silent one is fenced anyway.
    fn unreported(&self, image: &Image) -> Vec<LogDir> {
        let offline = self.offline_directories().unwrap_or_default();
        let recorded = image.brokers.get(&self.settings.node_id).into_iter().flat_map(|broker| &broker.directories);
        recorded.filter(|directory| directory.is_online && offline.contains(&directory.id)).cloned().collect()
    }
}

/// Whether `broker` leads a partition on that directory which another replica could lead.
fn holds_others_up(image: &Image, broker: BrokerId, directory: DirectoryId) -> bool {
    let holds_up = |partition: &Partition| {
        partition.leader == Some(broker)
            && partition.place(broker).is_some_and(|place| place.directory == directory)
            && partition.in_sync.len() + partition.eligible.len() > 1
    };
    image.directory_load(broker, directory).leaders > 0
        && image.topics().flat_map(|topic| &topic.partitions).any(|partition| holds_up(partition))
}
