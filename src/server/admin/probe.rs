//! A question that is put again and again to something that may never answer: a thread, a disk or other brokers.
//! Only one is open at a time, so nothing piles up behind what is stuck.

use crate::runtime::{self, Instant, sync::Notify};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

pub(super) struct Probe<T> {
    patience: Duration,
    open_since: Cell<Option<Instant>>,
    last: RefCell<Option<(Instant, Rc<T>)>>,
    answered: Notify,
}

pub(super) struct Reading<T> {
    /// If it is late, the answer before.
    pub answer: Option<Rc<T>>,
    pub is_late: bool,
}

impl<T: 'static> Probe<T> {
    pub fn new(patience: Duration) -> Rc<Self> {
        let (open_since, last, answered) = Default::default();
        Rc::new(Self { patience, open_since, last, answered })
    }

    /// Joins the open question if there is one, and waits only until that one is overdue.
    pub async fn ask(self: &Rc<Self>, question: impl Future<Output = T> + 'static) -> Reading<T> {
        let since = self.open_since.get().unwrap_or_else(runtime::now);
        if self.open_since.replace(Some(since)).is_none() {
            let probe = self.clone();
            let settle = async move {
                let answer = Rc::new(question.await);
                probe.last.replace(Some((since, answer)));
                probe.open_since.set(None);
                probe.answered.notify_all();
            };
            runtime::spawn(settle).detach();
        }
        let is_late = runtime::timeout_at(since + self.patience, self.answered.notified()).await.is_none();
        Reading { answer: self.last().map(|(_, answer)| answer), is_late }
    }

    /// The newest answer, and how long ago it was asked for.
    pub fn last(&self) -> Option<(Duration, Rc<T>)> {
        self.last.borrow().as_ref().map(|(asked_at, answer)| (asked_at.elapsed(), answer.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{sim, sync::oneshot};

    #[test]
    fn a_question_that_hangs_is_waited_for_once_and_not_repeated() {
        sim::run(0, async move |_| {
            let (probe, (release, hung)) = (Probe::new(Duration::from_secs(1)), oneshot());
            let seen = |reading: Reading<u8>| (*reading.answer.unwrap(), reading.is_late);
            assert_eq!(seen(probe.ask(async { 1 }).await), (1, false));
            let began = runtime::now();
            assert_eq!(seen(probe.ask(async { hung.await.unwrap() }).await), (1, true));
            assert_eq!(seen(probe.ask(async { 3 }).await), (1, true));
            assert!(began.elapsed() < Duration::from_secs(2));
            release.send(2);
            runtime::sleep(Duration::from_secs(1)).await;
            assert_eq!(*probe.last().unwrap().1, 2);
            assert_eq!(seen(probe.ask(async { 4 }).await), (4, false));
        });
    }
}
