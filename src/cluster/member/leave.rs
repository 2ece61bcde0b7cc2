//! Controlled shutdown: a broker gives its work to others while it can still answer its clients.

use super::Cluster;
use crate::cluster::{absence::quorum_is_down, message::Request};
use crate::runtime;
use futures_util::future::{Either, select};
use std::{pin::pin, time::Duration};

const HAND_OVER_TIME_MAX: Duration = Duration::from_secs(5);
/// A client that is told its new leader goes there at once. One whose connection closes first backs off.
const LINGER: Duration = Duration::from_millis(300);

impl Cluster {
    /// Hands this broker's partitions over, if there is anybody to take them. It returns in bounded time.
    pub async fn leave(&self) {
        if !self.has_successors() {
            return;
        }
        let stopping = self.request(Request::Stop, HAND_OVER_TIME_MAX);
        match select(pin!(stopping), pin!(quorum_is_down(|| self.finder.voters()))).await {
            Either::Left((Ok(_), _)) if self.has_successors() => runtime::sleep(LINGER).await,
            Either::Left((Ok(_), _)) => {}
            _ => tracing::warn!("No controller answers, so this broker stops without handing its partitions over"),
        }
    }

    fn has_successors(&self) -> bool {
        let Some((_, image)) = self.images.latest().filter(|_| self.is_registered()) else { return false };
        image.live_brokers().any(|broker| broker.id != self.settings.node_id && !broker.stopping)
    }
}
