//! An idempotent producer on a thread of its own, which writes the numbers from 0 on to each partition of a new topic.

use super::{Batch, Cluster, wait_until};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI32, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

pub struct Load {
    topic: &'static str,
    partitions: i32,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// How many records each partition has acknowledged.
    rounds: AtomicI32,
    is_over: AtomicBool,
}

impl Load {
    pub fn start(cluster: &Cluster, topic: &'static str, partitions: i32) -> Self {
        let (router, shared) = (cluster.router(), Arc::<Shared>::default());
        let (producer, seen) = (router.producer_id(), shared.clone());
        let thread = thread::spawn(move || {
            for round in (0..).take_while(|_| !seen.is_over.load(SeqCst)) {
                let batch = Batch::of([round.to_string()]).from_producer(producer, 0, round).encode();
                for index in 0..partitions {
                    assert_eq!(router.produce(topic, index, batch.clone()), i64::from(round), "in {topic}-{index}");
                }
                seen.rounds.store(round + 1, SeqCst);
                thread::sleep(Duration::from_millis(5));
            }
        });
        let load = Self { topic, partitions, shared, thread: Some(thread) };
        load.await_progress();
        load
    }

    /// Waits until every partition has acknowledged a record that was sent after this call.
    #[track_caller]
    pub fn await_progress(&self) {
        let goal = self.shared.rounds.load(SeqCst) + 2;
        wait_until("the load to go on", || {
            assert!(self.thread.as_ref().is_some_and(|thread| !thread.is_finished()), "the load has failed");
            self.shared.rounds.load(SeqCst) >= goal
        });
    }

    /// Ends the load, and checks that each partition has every record once and in order. Gives their number.
    #[track_caller]
    pub fn finish(mut self, cluster: &Cluster) -> usize {
        self.await_progress();
        self.shared.is_over.store(true, SeqCst);
        self.thread.take().unwrap().join().expect("the load has failed");
        let expected = Vec::from_iter((0..self.shared.rounds.load(SeqCst)).map(|round| round.to_string()));
        for index in 0..self.partitions {
            assert_eq!(cluster.router().values(self.topic, index), expected, "in {}-{index}", self.topic);
        }
        expected.len()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
    }
}
