//! What operators ask for: that a replica be in a certain directory.

use super::{MoveError, Mover, Progress, RETRY_PAUSE, transfer::Errand};
use crate::{
    metadata::Place,
    runtime,
    shard::View,
    types::{DirectoryId, Offset, PartitionKey},
};
use std::{collections::BTreeMap, path::Path, rc::Rc};

/// Past this, each new preference pushes another out.
const PREFERENCES_MAX: usize = 4096;
const TOPIC_NAME_BYTES_MAX: usize = 249;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WishError {
    UnknownDirectory,
    /// The directory that was named, or the one that has the replica.
    Offline,
    Cordoned,
    /// This and the next are remembered, and take effect if the replica comes.
    UnknownPartition,
    NoReplica,
}

/// A copy that is being made in another directory, or waits its turn.
#[derive(Clone, Copy, Debug)]
pub struct FutureReplica {
    pub key: PartitionKey,
    pub directory: DirectoryId,
    pub end: Offset,
    pub bytes: u64,
}

impl Mover {
    /// Replaces any earlier wish for that replica. Naming the directory that it is in cancels its move.
    pub fn wish(&self, topic: &str, index: i32, path: &Path) -> Result<(), WishError> {
        let broker = self.broker();
        let named = broker.directories.iter().find(|directory| Path::new(&directory.path) == path);
        let named = named.ok_or(WishError::UnknownDirectory)?;
        let key = self.key_of(topic, index);
        let present = key.and_then(|key| self.place(key)).map(|place| place.directory);
        if !named.is_online || present.is_some_and(|id| !broker.directory(id).is_some_and(|it| it.is_online)) {
            return Err(WishError::Offline);
        }
        if named.is_cordoned && present != Some(named.id) {
            return Err(WishError::Cordoned);
        }
        self.changed.notify_all();
        if let Some((key, _)) = key.zip(present) {
            self.preferences.borrow_mut().remove(&(topic.to_owned(), index));
            self.wishes.borrow_mut().insert(key, named.id);
            return Ok(());
        }
        if topic.len() <= TOPIC_NAME_BYTES_MAX {
            let mut preferences = self.preferences.borrow_mut();
            if preferences.len() == PREFERENCES_MAX {
                preferences.pop_first();
            }
            preferences.insert((topic.to_owned(), index), named.id);
        }
        Err(if key.is_some() { WishError::NoReplica } else { WishError::UnknownPartition })
    }

    /// The future replicas, with the view in which they are still to come.
    pub async fn future_replicas(&self) -> (View, Vec<FutureReplica>) {
        let view = self.publisher.between_images(|seating| seating.view.clone()).await;
        self.adopt_preferences();
        let under_way = self.under_way.borrow();
        let mut bound = BTreeMap::new();
        bound.extend(under_way.iter().filter_map(|(key, progress)| Some((*key, progress.directory?))));
        bound.extend(self.wishes.borrow().iter());
        let future = |(key, directory)| {
            self.place(key).filter(|place| place.directory != directory)?;
            let progress = under_way.get(&key).filter(|progress| progress.directory == Some(directory));
            let Progress { end, bytes, .. } = progress.copied().unwrap_or_default();
            Some(FutureReplica { key, directory, end, bytes })
        };
        (view, bound.into_iter().filter_map(future).collect())
    }

    pub(super) async fn grant_wishes(self: Rc<Self>) {
        loop {
            let Some((key, directory)) = self.take_up_wish() else {
                self.changed.notified().await;
                continue;
            };
            let outcome = self.grant(key, directory).await;
            if !matches!(outcome, Err(MoveError::Cancelled)) && self.is_wished(key, directory).is_ok() {
                self.wishes.borrow_mut().remove(&key);
            }
            self.finish(key);
            runtime::pace().await;
        }
    }

    pub(super) async fn await_preferred(self: Rc<Self>) {
        loop {
            self.changed.until(|| !self.preferences.borrow().is_empty()).await;
            self.publisher.published.notified().await;
            self.adopt_preferences();
        }
    }

    pub(super) fn is_wished(&self, key: PartitionKey, directory: DirectoryId) -> Result<(), MoveError> {
        if self.wishes.borrow().get(&key) == Some(&directory) { Ok(()) } else { Err(MoveError::Cancelled) }
    }

    fn adopt_preferences(&self) {
        self.preferences.borrow_mut().retain(|(topic, index), directory| {
            let Some(key) = self.key_of(topic, *index).filter(|key| self.place(*key).is_some()) else { return true };
            self.wishes.borrow_mut().insert(key, *directory);
            self.changed.notify_all();
            false
        });
    }

    fn key_of(&self, topic: &str, index: i32) -> Option<PartitionKey> {
        let seating = self.publisher.seating.borrow();
        let topic = seating.view.image.topic_named(topic)?;
        topic.partition(index).map(|_| PartitionKey { topic: topic.id, index })
    }

    fn take_up_wish(&self) -> Option<(PartitionKey, DirectoryId)> {
        let (wishes, mut under_way) = (self.wishes.borrow(), self.under_way.borrow_mut());
        let (&key, &directory) = wishes.iter().find(|(key, _)| !under_way.contains_key(key))?;
        under_way.insert(key, Progress::default());
        Some((key, directory))
    }

    async fn grant(&self, key: PartitionKey, directory: DirectoryId) -> Result<(), MoveError> {
        // The pin comes first, so that a start can tell whose unfinished copy it has found.
        let place = self.as_long_as(|| self.is_wished(key, directory), self.pin(key)).await?;
        if place.directory == directory {
            return Ok(());
        }
        self.transfer(key, Errand::Wish(directory)).await
    }

    async fn pin(&self, key: PartitionKey) -> Result<Place, MoveError> {
        loop {
            let request = self.switch_to(key, |from| Place { is_pinned: true, ..from }).ok_or(MoveError::Gone)?;
            if request.from.is_pinned || self.broker().directories.len() == 1 {
                return Ok(request.from);
            }
            (self.ask)(vec![request]).await;
            if self.place(key) == Some(request.from) {
                runtime::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
