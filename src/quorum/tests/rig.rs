//! A cluster of controllers, a load on it, and the checks that hold throughout.

use super::*;
use crate::metadata::Partition;
use crate::runtime::sim::Sim;
use crate::types::TopicId;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

pub struct Rig {
    pub sim: Sim,
    pub ledger: Rc<Ledger>,
    seats: RefCell<Vec<Rc<Seat>>>,
}

#[derive(Default)]
pub struct Ledger {
    /// Whether the active controller keeps committing.
    pub is_loaded: Cell<bool>,
    /// The topics whose creation was acknowledged.
    pub topics: RefCell<BTreeMap<ClusterId, BTreeSet<TopicId>>>,
    offices: RefCell<BTreeSet<(ClusterId, Term)>>,
    images: RefCell<BTreeMap<(ClusterId, u64), Image>>,
}

impl Rig {
    pub fn new(sim: Sim) -> Rc<Self> {
        let ledger = Rc::<Ledger>::default();
        let witness = ledger.clone();
        runtime::set_witness(Some(Box::new(move |event| {
            // A difference lasts, so a sample finds it.
            if let Some(Applied { index, image }) =
                event.downcast_ref().filter(|it: &&Applied| it.index.is_multiple_of(16))
            {
                let mut images = witness.images.borrow_mut();
                let first = images.entry((image.cluster_id, *index)).or_insert_with(|| image.clone());
                assert!(ids(first).eq(ids(image)), "two controllers differ at index {index}");
            }
        })));
        Rc::new(Self { sim, ledger, seats: RefCell::default() })
    }

    /// A lone node that has not been started.
    pub fn add(&self) -> Rc<Seat> {
        let id = BrokerId(self.seats.borrow().len() as i32 + 1);
        let seat = Rc::new(Seat::new(id, self.sim.add_host(), self.ledger.clone()));
        self.seats.borrow_mut().push(seat.clone());
        seat
    }

    /// Nodes that list each other, in one of the two ways, and have not been started.
    pub fn add_many<const N: usize>(&self, key: &'static str) -> [Rc<Seat>; N] {
        let seats = [(); N].map(|()| self.add());
        seats.iter().for_each(|seat| seat.list(key, &seats));
        seats
    }

    pub async fn found<const N: usize>(&self, key: &'static str) -> [Rc<Seat>; N] {
        let seats = self.add_many(key);
        seats.iter().for_each(|seat| seat.start());
        self.settle(&seats).await;
        seats
    }

    pub fn in_office(&self) -> Option<Rc<Seat>> {
        self.seats.borrow().iter().filter(|seat| seat.office().is_some()).max_by_key(|seat| seat.office()).cloned()
    }

    pub async fn leader(&self) -> Rc<Seat> {
        until("there is a leader", || self.in_office().is_some()).await;
        self.in_office().unwrap()
    }

    /// The leader and the others.
    pub async fn roles<const N: usize>(&self, seats: &[Rc<Seat>; N]) -> [Rc<Seat>; N] {
        let (leader, mut seats) = (self.leader().await.id, seats.clone());
        seats.sort_by_key(|seat| seat.id != leader);
        seats
    }

    /// Waits until exactly these are the voters, and all have the leader's image and follow it.
    pub async fn settle(&self, voters: &[Rc<Seat>]) {
        let is_settled = || {
            let leader = self.in_office()?;
            let (state, image) = leader.look(|quorum| Some((quorum.describe(), quorum.image()?)))?;
            let keys = state.voters.iter().map(|voter| Some(NodeKey { id: voter.id, directory: voter.directory }));
            let is_level = |quorum: &Quorum| Some(quorum.image()?.0 == image.0 && quorum.leader()?.0 == leader.id);
            Some(
                keys.collect::<BTreeSet<_>>() == voters.iter().map(|seat| seat.key()).collect()
                    && state.voters.iter().all(|voter| voter.log_end == Some(image.0 + 1))
                    && voters.iter().all(|seat| seat.look(is_level) == Some(true)),
            )
        };
        until("the voters agree", || is_settled() == Some(true)).await;
        assert!(voters.iter().all(|seat| seat.look(Quorum::image) == voters[0].look(Quorum::image)));
    }

    /// Commits this many entries, through whoever leads.
    pub async fn commit(&self, count: usize) {
        for _ in 0..count {
            loop {
                let ledger = self.ledger.clone();
                let create = async move |quorum: Rc<Quorum>| ledger.create(&quorum, quorum.office()?, 1).await.ok();
                if self.leader().await.run(create).await.is_some() {
                    break;
                }
            }
        }
    }
}

impl Ledger {
    pub async fn create(&self, quorum: &Quorum, term: Term, count: usize) -> Result<(), NotLeader> {
        let ids: Vec<_> = (0..count).map(|_| TopicId(runtime::random_u128())).collect();
        let records = ids.iter().flat_map(|&id| {
            let pattern = vec![Partition::new(vec![BrokerId(1)])];
            let create = Record::CreateTopic { id, name: id.to_string(), config: Default::default() };
            [create, Record::AddPartitions { topic: id, count: 1, pattern }]
        });
        quorum.commit(term, Rc::new(records.collect())).await?;
        let (_, image) = quorum.image().unwrap();
        assert!(ids.iter().all(|id| image.topic(id).is_some()), "a commit returned before it was applied");
        self.topics.borrow_mut().entry(image.cluster_id).or_default().extend(ids);
        Ok(())
    }

    pub fn acknowledged(&self) -> usize {
        self.topics.borrow().values().map(BTreeSet::len).sum()
    }

    pub async fn hold_office(&self, quorum: &Quorum) {
        loop {
            let Some(term) = quorum.office() else {
                quorum.changed().await;
                continue;
            };
            let cluster = quorum.cluster_id().unwrap();
            assert!(self.offices.borrow_mut().insert((cluster, term)), "term {term} had a second office");
            let acknowledged = self.topics.borrow().get(&cluster).cloned().unwrap_or_default();
            if quorum.confirm(term).await.is_ok() {
                let (_, image) = quorum.image().unwrap();
                assert!(acknowledged.iter().all(|id| image.topic(id).is_some()), "an acknowledged entry was lost");
            }
            while quorum.office() == Some(term) {
                if self.is_loaded.get() {
                    _ = self.create(quorum, term, 1).await;
                    sleep(ms(below([5, 300][below(2)]) as u64)).await;
                } else {
                    quorum.changed().await;
                }
            }
        }
    }
}

fn ids(image: &Image) -> impl Iterator<Item = TopicId> {
    image.topics().map(|topic| topic.id)
}
