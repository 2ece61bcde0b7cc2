//! Once the faults have stopped, the cluster must mend itself and have everything.

use super::{
    Cluster,
    watch::{named_log, partitions},
};
use crate::{
    audit,
    caller::Caller,
    history::LOSS,
    producer,
    run::{PROGRESS_TIME_MAX, Phase, succeeded},
};
use futures_util::future::join_all;
use kafka_protocol::messages::{
    DescribeQuorumRequest, TopicName,
    describe_quorum_request::{PartitionData, TopicData},
};
use penstock::{
    controller::METADATA_LOG,
    metadata::Image,
    runtime::{self, Task, sim::Connection},
};
use std::{collections::BTreeMap, time::Duration};

const POLL_PAUSE: Duration = Duration::from_millis(50);
/// Each way: three shards with a live and a catch-up link each, a session, and the quorum's links.
const LINKS_PER_PEER_MAX: usize = 2 * (3 * 2 + 4);
/// A voter keeps idle links to each other one, and finds them closed only when it next has something to ask.
const POOLED_LINKS_MAX: usize = 3;
/// To write, to read and to fill.
const DESCRIPTORS_PER_FILE_MAX: usize = 3;

impl Cluster {
    pub(super) async fn check_ending(&self, clients: Vec<Task<()>>, keepers: Vec<Task<()>>) {
        self.run.enter(Phase::Finishing);
        self.within_time("the clients to finish", join_all(clients)).await;
        eventually("no progress", async || self.is_whole()).await;
        self.within_time("writes", producer::produce_everywhere(&self.run)).await;
        let mut caller = Caller::new(&self.run);
        self.within_time("reads", audit::insist_on_everything(&mut caller)).await;
        for id in self.run.broker_ids() {
            let compare = async || {
                caller.broker = id;
                audit::compare_metadata(&mut caller).await
            };
            eventually("metadata", compare).await;
        }
        eventually("no progress", async || self.has_all_voters(&mut caller).await).await;
        drop(caller);
        eventually("damage", async || self.has_mended_all()).await;
        self.sim.expire_keepalives();
        eventually("no progress", async || self.is_whole().and_then(|()| self.is_at_baseline())).await;
        eventually("replicas", async || self.has_finished_moves()).await;

        drop(keepers);
        self.watch.is_ending.set(true);
        let image = self.image();
        let brokers: Vec<_> = self.nodes.iter().filter_map(|node| node.broker()).collect();
        for exit in join_all(brokers.iter().map(|broker| broker.stop())).await {
            exit.expect("no progress: a clean stop failed");
        }
        for node in &self.nodes {
            node.disks.iter().for_each(|disk| node.medium.borrow_mut().reread(disk));
        }
        self.compare_replicas(&image);
    }

    fn image(&self) -> Image {
        self.run.truth.borrow().image.clone().expect("no progress: the cluster was never founded")
    }

    async fn within_time(&self, what: &str, work: impl Future) {
        if runtime::timeout(PROGRESS_TIME_MAX, work).await.is_none() {
            panic!(
                "no progress: still waiting for {what}; {}",
                self.is_whole().err().unwrap_or("all looks well".into())
            );
        }
    }

    fn is_whole(&self) -> Result<(), String> {
        let image = self.run.truth.borrow().image.clone().ok_or("the cluster is not founded")?;
        for node in &self.nodes {
            let id = node.id;
            if node.broker().is_none() || node.is_stopping.get() {
                return Err(format!("node {id} is stopping"));
            } else if self.layout.is_voter(id) && node.applied.get() != self.watch.newest_index() {
                return Err(format!("controller {id} is behind, at {:?}", node.applied.get()));
            }
            let is_live = image
                .brokers
                .get(&id)
                .is_some_and(|broker| broker.is_active() && broker.directories.iter().all(|dir| dir.is_online));
            if self.layout.is_broker(id) && (!is_live || self.watch.has_lost_a_disk(&image, id)) {
                return Err(format!("broker {id} is not live: {:?}", image.brokers.get(&id)));
            }
        }
        for (key, partition) in partitions(&image) {
            let is_moving = !partition.adding.is_empty() || !partition.removing.is_empty();
            if partition.leader.is_none() || partition.in_sync.len() < partition.replicas.len() || is_moving {
                return Err(format!("a partition is not whole: {key} is {partition:?}"));
            }
        }
        Ok(())
    }

    /// A voter whose disk was wiped must have taken the place of its old self.
    async fn has_all_voters(&self, caller: &mut Caller) -> Result<(), String> {
        let topic = TopicData::default().with_topic_name(TopicName(METADATA_LOG.into()));
        let topic = topic.with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let answer =
            caller.insist(&request, 2, |answer| succeeded("DescribeQuorum", answer.error_code).then_some(answer));
        let quorum = &answer.await.topics[0].partitions[0];
        let voters = quorum.current_voters.iter().filter(|voter| voter.log_end_offset == quorum.high_watermark);
        let is_whole = voters.count() == self.layout.voters && quorum.current_voters.len() == self.layout.voters;
        if is_whole { Ok(()) } else { Err(format!("the quorum is not whole: {quorum:?}")) }
    }

    /// Only the links between nodes are left, and no file is open that has gone or was forgotten.
    fn is_at_baseline(&self) -> Result<(), String> {
        for (node, broker) in self.nodes.iter().filter_map(|node| Some((node, node.broker()?))) {
            let (id, connections) = (node.id, broker.process.connections());
            let is_voter = |ip| self.nodes.iter().any(|node| node.host.ip() == ip && self.layout.is_voter(node.id));
            let mut useless = connections.clone();
            useless.retain(|connection| !connection.is_whole || connection.peer == self.sim.test_host().ip());
            for &Connection { peer, .. } in &useless {
                let pooled = if is_voter(node.host.ip()) && is_voter(peer) { POOLED_LINKS_MAX } else { 0 };
                if useless.iter().filter(|other| other.peer == peer).count() > pooled {
                    return Err(format!("connections are kept: node {id} has {useless:?}"));
                }
            }
            if let Some((peer, count)) = most_common(connections.iter().map(|connection| connection.peer))
                && count > LINKS_PER_PEER_MAX
            {
                return Err(format!("connections pile up: node {id} has {count} to {peer}"));
            }
            let present: Vec<_> = node.disks.iter().flat_map(|disk| disk.files()).collect();
            let open = broker.process.open_files();
            if let Some(gone) = open.iter().find(|path| !present.iter().any(|file| file.starts_with(path))) {
                return Err(format!("a removed file is open: node {id} has {gone:?}"));
            }
            if let Some((path, count)) = most_common(open.iter()).filter(|(_, count)| *count > DESCRIPTORS_PER_FILE_MAX)
            {
                return Err(format!("descriptors pile up: node {id} has {count} of {path:?}"));
            }
        }
        Ok(())
    }

    /// The scrub must find what no reader has.
    fn has_mended_all(&self) -> Result<(), String> {
        for node in self.nodes.iter().filter(|_| self.run.has_rot) {
            let medium = node.medium.borrow();
            for (log, run) in medium.sealed_runs() {
                if let Some(offsets) = run.rotten.iter().find(|offsets| offsets.end > log.start) {
                    return Err(format!("node {} has not mended {offsets:?} of {}", node.id, log.key));
                }
            }
        }
        Ok(())
    }

    fn has_finished_moves(&self) -> Result<(), String> {
        for node in &self.nodes {
            if let Some((key, 2..)) = most_common(node.medium.borrow().logs().map(|log| log.key)) {
                return Err(format!("node {} keeps several copies of {key}", node.id));
            }
        }
        Ok(())
    }

    /// Each replica has on its medium what the leader has, as far as the clients saw it, and no node has more.
    fn compare_replicas(&self, image: &Image) {
        let newest = self.image();
        for (key, partition) in partitions(image) {
            let media: Vec<_> = partition.replicas.iter().map(|id| self.watch.node(*id).medium.borrow()).collect();
            // A broker may have moved a replica of its own accord since.
            let named =
                |(id, medium)| named_log(medium, &newest, id, key).or_else(|| named_log(medium, image, id, key));
            let logs: Vec<_> =
                partition.replicas.iter().copied().zip(media.iter().map(|it| &**it)).filter_map(named).collect();
            let mut history = self.run.history.borrow_mut();
            if history.topics.contains_key(&key.topic) {
                let has_one = logs.len() == media.len();
                assert!(has_one, "replicas: {key} has {} copies on {:?}", logs.len(), partition.replicas);
                let seen = history.partition(key);
                let is_short = logs.iter().any(|log| log.end().0 != seen.high_watermark.known());
                assert!(
                    !is_short || seen.is_forfeited,
                    "{LOSS}: {key} ended at {}, but has {logs:?}",
                    seen.high_watermark.known()
                );
            }
            for pair in logs.windows(2) {
                let start = pair[0].start.max(pair[1].start);
                if let Some(records) = &pair[1].records {
                    // An election that loses records may take those that others were removed for.
                    let difference = pair[0].key_difference(records, start..pair[0].end().min(pair[1].end()));
                    let difference = difference.filter(|_| !history.forfeited.contains(&key));
                    assert!(difference.is_none(), "compaction: the replicas of {key} differ: {difference:?}");
                    continue;
                }
                let differing = pair[0].from(start).iter().zip(pair[1].from(start)).find(|(one, other)| one != other);
                assert!(differing.is_none(), "replicas: those of {key} differ: {differing:?}");
            }
        }
        for node in &self.nodes {
            let has_place =
                |image: &Image, key| image.partition(key).is_some_and(|found| found.replicas.contains(&node.id));
            let stray = node
                .medium
                .borrow()
                .logs()
                .map(|log| log.key)
                .find(|key| !has_place(image, *key) && !has_place(&newest, *key));
            assert!(stray.is_none(), "replicas: node {} keeps {stray:?}, which is not its own", node.id);
        }
    }
}

/// `check` names the failure if the condition does not come true in time.
async fn eventually(check: &str, mut condition: impl AsyncFnMut() -> Result<(), String>) {
    let deadline = runtime::now() + PROGRESS_TIME_MAX;
    while let Err(reason) =
        runtime::timeout_at(deadline + POLL_PAUSE * 20, condition()).await.unwrap_or(Err("no answer".into()))
    {
        assert!(runtime::now() < deadline, "{check}: {reason}");
        runtime::sleep(POLL_PAUSE).await;
    }
}

fn most_common<T: Ord>(items: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count)
}
