//! Keeps a broker up to date. Nothing is queued for a slow one: it gets what it lacks whenever it is ready for more.

use crate::cluster::channel::Channel;
use crate::cluster::message::{Piece, ToBroker, ToController, Update};
use crate::quorum::Quorum;

/// A large update goes in pieces, so that heartbeats and answers pass between them.
const PIECE_RECORDS_MAX: usize = 1024;

/// Sends all that is committed after `sent`, or a snapshot if those entries are no longer at hand. It never returns.
pub async fn metadata(quorum: &Quorum, channel: &Channel<ToBroker, ToController>, mut sent: Option<u64>) {
    loop {
        let Some((index, image)) = quorum.image().filter(|(index, _)| Some(*index) > sent) else {
            quorum.changed().await;
            continue;
        };
        let changes = sent.replace(index).and_then(|sent| quorum.changes_after(sent));
        let update = Update { index, is_snapshot: changes.is_none() };
        let mut records = match changes {
            Some(changes) => changes.iter().flat_map(|(_, records)| records.iter().cloned()).collect(),
            None => image.to_records(),
        }
        .into_iter();
        loop {
            let piece = records.by_ref().take(PIECE_RECORDS_MAX).collect();
            let last = (records.len() == 0).then_some(update);
            channel.send(ToBroker::Metadata(Piece { records: piece, last }));
            channel.taken().await;
            if last.is_some() {
                break;
            }
        }
    }
}

/// Sends the voters now and at each change. It never returns.
pub async fn voters(quorum: &Quorum, channel: &Channel<ToBroker, ToController>) {
    let mut sent = Vec::new();
    loop {
        let voters = quorum.voters();
        if voters != sent {
            channel.send(ToBroker::Voters(voters.clone()));
            sent = voters;
        }
        quorum.changed().await;
    }
}
