//! Controlled shutdown: a broker gives its work to others while it can still answer its clients.

use super::Cluster;
use crate::cluster::message::Request;
use crate::peer::{self, Address};
use crate::runtime;
use futures_util::future::{Either, join_all, select};
use std::{io, pin::pin, time::Duration};

const HAND_OVER_TIME_MAX: Duration = Duration::from_secs(5);
/// A client that is told its new leader goes there at once. One whose connection closes first backs off.
const LINGER: Duration = Duration::from_millis(300);
const QUORUM_CHECK_INTERVAL: Duration = Duration::from_millis(100);

impl Cluster {
    /// Hands this broker's partitions over, if there is anybody to take them. It returns in bounded time.
    pub async fn leave(&self) {
        if !self.has_successors() {
            return;
        }
        let stopping = self.request(Request::Stop, HAND_OVER_TIME_MAX);
        match select(pin!(stopping), pin!(self.quorum_is_down())).await {
            Either::Left((Ok(_), _)) if self.has_successors() => runtime::sleep(LINGER).await,
            Either::Left((Ok(_), _)) => {}
            _ => tracing::warn!("No controller answers, so this broker stops without handing its partitions over"),
        }
    }

    fn has_successors(&self) -> bool {
        let Some((_, image)) = self.images.latest().filter(|_| self.is_registered()) else { return false };
        image.live_brokers().any(|broker| broker.id != self.settings.node_id && !broker.stopping)
    }

    /// Resolves once so many voters refuse connections that the rest are no majority, as when a whole cluster stops.
    async fn quorum_is_down(&self) {
        let refuses = async |Address { host, port }: &Address| {
            let dialled = runtime::timeout(QUORUM_CHECK_INTERVAL, peer::dial(host, *port)).await;
            dialled.and_then(Result::err).is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        loop {
            runtime::sleep(QUORUM_CHECK_INTERVAL).await;
            let voters = self.finder.voters();
            let refusals = join_all(voters.iter().map(|(_, address)| refuses(address))).await;
            if !voters.is_empty() && 2 * refusals.into_iter().filter(|refused| *refused).count() >= voters.len() {
                return;
            }
        }
    }
}
