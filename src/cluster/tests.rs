use super::*;
use crate::config::Overrides;
use crate::controller::{Layout, NewTopic, Refusal, TopicRef};
use crate::metadata::Topic;
use crate::types::LeaderEpoch;
use futures_util::{FutureExt, future::join_all};
use std::path::Path;

type Published = (Arc<Image>, Delta);

struct Node {
    cluster: Rc<Cluster>,
    published: Rc<RefCell<Vec<Published>>>,
}

impl Node {
    async fn open_as(dir: &Path, cluster: u128, fresh: bool) -> Result<Self, ClusterError> {
        let published = Rc::new(RefCell::new(Vec::new()));
        let sink = published.clone();
        let publish: Publish = Box::new(move |image, delta| {
            let sink = sink.clone();
            runtime::yield_now().map(move |()| sink.borrow_mut().push((image, delta))).boxed_local()
        });
        let settings = Arc::new(Settings::from_pairs(&[]).unwrap());
        let cluster = Cluster::open(settings, ClusterId(cluster), dir.into(), fresh, publish).await?;
        Ok(Self { cluster, published })
    }

    async fn open(dir: &Path, fresh: bool) -> Self {
        Self::open_as(dir, 1, fresh).await.unwrap()
    }

    async fn create(&self, name: &str) -> Result<Result<Arc<Topic>, Refusal>, Unavailable> {
        let layout = Layout::Counted { partitions: 2, replication_factor: None };
        let topic = NewTopic { name: name.into(), layout, config: Overrides::new() };
        self.cluster.decide(|controller| controller.create_topics(vec![topic], runtime::random_u128).remove(0)).await
    }

    fn image(&self) -> Arc<Image> {
        self.published.borrow().last().unwrap().0.clone()
    }
}

fn in_directory(test: impl AsyncFnOnce(&Path)) {
    let dir = tempfile::tempdir().unwrap();
    runtime::block_on(test(dir.path())).unwrap();
}

fn entry_files(dir: &Path) -> Vec<PathBuf> {
    let names = runtime::fs::list(dir).unwrap();
    names.iter().filter(|name| name.ends_with(".entry")).map(|name| dir.join(name)).collect()
}

async fn one_topic(dir: &Path) {
    let node = Node::open(dir, true).await;
    node.create("t").await.unwrap().unwrap();
    node.cluster.stop().await;
}

#[test]
fn a_restart_keeps_everything_and_raises_the_epochs() {
    in_directory(async |dir| {
        let node = Node::open(dir, true).await;
        let kept = node.create("kept").await.unwrap().unwrap().id;
        let gone = node.create("gone").await.unwrap().unwrap().id;
        node.cluster.decide(move |controller| controller.delete_topic(&TopicRef::Id(gone))).await.unwrap().unwrap();
        assert_eq!(node.published.borrow().last().unwrap().1.deleted_topics, [gone]);
        let mut last_id = node.cluster.next_producer_id().await.unwrap();
        node.cluster.stop().await;
        assert_eq!(node.create("late").await, Err(Unavailable));

        // Enough starts to pass through snapshots.
        for start in 1..=50 {
            let node = Node::open(dir, false).await;
            assert_eq!(node.published.borrow()[0].1.changed_topics, [kept]);
            assert_eq!(node.image().topic(&kept).unwrap().partitions[1].leader_epoch, LeaderEpoch(start));
            assert!(node.image().was_deleted(&gone));
            let id = node.cluster.next_producer_id().await.unwrap();
            assert!(id > std::mem::replace(&mut last_id, id));
            node.cluster.stop().await;
        }
        assert!(dir.join("snapshot").exists() && entry_files(dir).len() < 70);
    });
}

#[test]
fn concurrent_requests_share_an_entry_and_see_each_other() {
    in_directory(async |dir| {
        let node = Node::open(dir, true).await;
        let before = entry_files(dir).len();
        let results = join_all(["a", "b", "a"].map(|name| node.create(name))).await;
        assert!(matches!(results[..], [Ok(Ok(_)), Ok(Ok(_)), Ok(Err(Refusal::TopicExists(_)))]));
        assert_eq!((node.image().topics().len(), entry_files(dir).len()), (2, before + 1));

        let ids = join_all((0..2500).map(|_| node.cluster.next_producer_id())).await;
        assert_eq!(ids.into_iter().map(Result::unwrap).collect::<std::collections::BTreeSet<_>>().len(), 2500);
    });
}

#[test]
fn a_dropped_caller_breaks_nothing() {
    in_directory(async |dir| {
        let node = Node::open(dir, true).await;
        assert!(node.create("abandoned").now_or_never().is_none());
        node.create("next").await.unwrap().unwrap();
        assert!(node.image().topic_named("abandoned").is_some());
    });
}

#[test]
fn an_unfinished_write_is_discarded() {
    in_directory(async |dir| {
        one_topic(dir).await;
        let torn = dir.join("00000000000000000099.entry.new");
        std::fs::write(&torn, b"half").unwrap();
        assert!(Node::open(dir, false).await.image().topic_named("t").is_some());
        assert!(!torn.exists());
    });
}

#[test]
fn damage_to_any_file_is_reported() {
    in_directory(async |dir| {
        one_topic(dir).await;
        for file in entry_files(dir).into_iter().chain([dir.join("vote")]) {
            let good = std::fs::read(&file).unwrap();
            let mut flipped = good.clone();
            *flipped.last_mut().unwrap() ^= 1;
            for bad in [&flipped[..], &good[..good.len() - 1], &[]] {
                std::fs::write(&file, bad).unwrap();
                let error = Node::open_as(dir, 1, false).await.err().unwrap();
                assert!(matches!(&error, ClusterError::Damaged { path, .. } if *path == file), "{error}");
            }
            std::fs::write(&file, good).unwrap();
        }
        std::fs::remove_file(&entry_files(dir)[1]).unwrap();
        assert!(matches!(Node::open_as(dir, 1, false).await, Err(ClusterError::Damaged { .. })));
    });
}

#[test]
fn only_an_unused_log_is_taken_over() {
    in_directory(async |dir| {
        assert!(matches!(Node::open_as(dir, 1, false).await, Err(ClusterError::Empty { .. })));
        Node::open_as(dir, 2, true).await.unwrap().cluster.stop().await;
        one_topic(dir).await;
        for fresh in [true, false] {
            assert!(matches!(Node::open_as(dir, 2, fresh).await, Err(ClusterError::Foreign { .. })));
        }
    });
}

#[test]
fn a_first_start_cut_short_at_any_entry_is_finished() {
    for kept in 1..3 {
        in_directory(async |dir| {
            Node::open(dir, true).await.cluster.stop().await;
            entry_files(dir)[kept..].iter().for_each(|file| std::fs::remove_file(file).unwrap());
            Node::open(dir, true).await.create("t").await.unwrap().unwrap();
        });
    }
}

#[test]
fn a_failed_write_is_fatal_and_unacknowledged() {
    in_directory(async |dir| {
        let node = Node::open(dir, true).await;
        std::fs::create_dir(dir.join(format!("{:020}.entry.new", entry_files(dir).len()))).unwrap();
        assert_eq!(node.create("t").await, Err(Unavailable));
        assert!(node.cluster.failed().await.to_string().contains(".entry"));
        assert_eq!(node.create("u").await, Err(Unavailable));
        assert_eq!(node.image().topics().len(), 0);
    });
}
