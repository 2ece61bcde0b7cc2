//! One term as the active controller. All that it knows of the brokers ends with it.

use super::{elections, roster::Roster, writer::Writer};
use crate::cluster::message::Undecided;
use crate::config::Settings;
use crate::controller::{Controller, Defaults};
use crate::metadata::Image;
use crate::quorum::{Quorum, Term};
use crate::runtime::{self, sync::Notify};
use futures_util::FutureExt;
use futures_util::future::{pending, select, select_all};
use std::{cell::Cell, pin::pin, rc::Rc, sync::Arc};

pub struct Office {
    pub settings: Arc<Settings>,
    pub quorum: Rc<Quorum>,
    pub term: Term,
    pub writer: Writer,
    pub roster: Roster,
    is_over: Cell<bool>,
    ended: Notify,
}

impl Office {
    pub fn new(settings: Arc<Settings>, quorum: Rc<Quorum>, term: Term) -> Rc<Self> {
        let writer = Writer::default();
        let roster = Roster::new(settings.clone(), quorum.previous_leader(), writer.bell());
        let office = Self { settings, quorum, term, writer, roster, is_over: false.into(), ended: Notify::default() };
        let (index, image) = office.committed();
        office.roster.follow(index, &image);
        Rc::new(office)
    }

    /// Returns when the quorum takes the office away.
    pub async fn run(&self) {
        let duties = [
            self.follow_quorum().boxed_local(),
            self.writer.run(self).boxed_local(),
            elections::run(self).boxed_local(),
            self.rebalance().boxed_local(),
        ];
        select_all(duties).await;
        self.end();
    }

    pub fn end(&self) {
        self.is_over.set(true);
        self.writer.close();
        self.roster.clear();
        self.ended.notify_all();
    }

    /// `None` if the office ends first.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let ended = self.ended.until(|| self.is_over.get()).map(|()| None);
        select(pin!(ended), pin!(work.map(Some))).await.factor_first().0
    }

    pub fn committed(&self) -> (u64, Image) {
        self.quorum.image().expect("a node that took office belongs to a cluster")
    }

    /// Queues `decide` at once. Gives its answer, and the index that holds its records, when they are committed.
    pub fn decide<T: 'static, F: FnOnce(&mut Controller) -> T + 'static>(
        &self,
        decide: F,
    ) -> impl Future<Output = Result<(T, u64), Undecided>> + use<T, F> {
        self.writer.submit(decide)
    }

    /// Tells the controller who the voters are, before anything else and at each change, for as long as the term lasts.
    async fn follow_quorum(&self) {
        let mut told = Vec::new();
        while self.quorum.office() == Some(self.term) {
            let voters = self.quorum.profiles();
            if voters != told {
                told.clone_from(&voters);
                drop(self.decide(|controller| controller.take_office(Defaults { voters })));
            }
            self.quorum.changed().await;
        }
    }

    async fn rebalance(&self) {
        if !self.settings.auto_leader_rebalance {
            return pending().await;
        }
        loop {
            runtime::sleep(self.settings.leader_imbalance_check_interval).await;
            _ = self.decide(Controller::rebalance_leaders).await;
        }
    }
}
