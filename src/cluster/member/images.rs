//! A broker's copy of the metadata, and the image that its shards have. Both only move forwards.
//! While the shards are busy with one image, any number of updates fold into the next.

use super::Shards;
use crate::cluster::message::Update;
use crate::metadata::{Delta, Image, Record, ReplayError};
use crate::runtime::sync::Notify;
use crate::types::ClusterId;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

#[derive(Default)]
pub struct Images {
    latest: RefCell<Option<(u64, Image)>>,
    /// How `latest` differs from the last image handed to the shards. `None` after a snapshot.
    delta: RefCell<Option<Delta>>,
    /// The index of the last image that the shards may have, since it holds this process's registration.
    released: Cell<Option<u64>>,
    published: RefCell<Option<(u64, Arc<Image>)>>,
    changed: Notify,
}

impl Images {
    pub fn latest(&self) -> Option<(u64, Image)> {
        self.latest.borrow().clone()
    }

    pub fn published(&self) -> Option<u64> {
        self.published.borrow().as_ref().map(|(index, _)| *index)
    }

    pub async fn until_published(&self, index: u64) {
        self.changed.until(|| self.published() >= Some(index)).await;
    }

    /// Takes a whole image, unless it is older than the one at hand.
    pub fn replace(&self, index: u64, image: Image) {
        if self.is_news(index) {
            self.latest.replace(Some((index, image)));
            self.delta.take();
        }
    }

    pub fn apply(&self, cluster: ClusterId, update: Update, records: &[Record]) -> Result<(), ReplayError> {
        if !self.is_news(update.index) {
            return Ok(());
        }
        let (mut image, mut delta) = match self.latest().filter(|_| !update.is_snapshot) {
            Some((_, image)) => (image, self.delta.take()),
            None => (Image::new(cluster), None),
        };
        let mut unused = Delta::default();
        records.iter().try_for_each(|record| image.replay(record, delta.as_mut().unwrap_or(&mut unused)))?;
        self.delta.replace(delta.map(|delta| delta.settle(&image)));
        self.latest.replace(Some((update.index, image)));
        Ok(())
    }

    /// Lets the shards have the latest image.
    pub fn release(&self) {
        self.released.set(self.latest_index());
        self.changed.notify_all();
    }

    /// Waits for a newer image and gives it to the shards.
    pub async fn publish_next(&self, shards: &dyn Shards) {
        self.changed
            .until(|| self.released.get() > self.published() && self.released.get() == self.latest_index())
            .await;
        let (index, image) = self.latest().expect("an image was released");
        let delta = self.delta.replace(Some(Delta::default())).unwrap_or_else(|| self.whole_delta(&image));
        let image = Arc::new(image);
        shards.publish(image.clone(), delta).await;
        self.published.replace(Some((index, image)));
        self.changed.notify_all();
    }

    /// Both images are of one log, so a topic that the later one lacks was deleted by a committed record.
    fn whole_delta(&self, image: &Image) -> Delta {
        let published = self.published.borrow();
        let before = published.iter().flat_map(|(_, image)| image.topics()).map(|topic| topic.id);
        Delta { deleted_topics: before.filter(|id| image.topic(id).is_none()).collect(), ..Delta::everything(image) }
    }

    fn latest_index(&self) -> Option<u64> {
        self.latest.borrow().as_ref().map(|(index, _)| *index)
    }

    fn is_news(&self, index: u64) -> bool {
        Some(index) > self.latest_index()
    }
}
