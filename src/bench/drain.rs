//! Reads what a topic already holds as fast as it comes, and times that. It checks each batch's CRC, and that offsets
//! only rise. It changes nothing in the cluster.

use super::{BenchError, connect, unless};
use crate::{
    batch,
    client::{Address, Client, ClientError, FetchSession, Routes},
    runtime::{self, Instant},
    types::Offset,
};
use futures_util::future::try_join_all;
use kafka_protocol::messages::fetch_response::PartitionData;
use serde::Serialize;
use std::{cell::RefCell, fmt, ops::Range, pin::pin, time::Duration};

#[derive(Clone, Debug)]
pub struct Drain {
    pub bootstrap: Vec<Address>,
    pub topic: String,
    /// These are read one after another. With none, all are read at once.
    pub partitions: Vec<usize>,
    /// They share out the partitions that are read at once.
    pub consumers: usize,
    pub timeout: Duration,
}

/// The field names are those of the JSON output.
#[derive(Debug, Default, Serialize)]
pub struct Drained {
    /// From the first fetch to the last answer, without the time to connect.
    pub seconds: f64,
    /// Of whole batches, as they are stored.
    pub bytes: u64,
    pub batches: u64,
    pub records: u64,
    pub fetches: u64,
}

/// A failure is not retried, since the time would mean nothing.
pub async fn drain(plan: &Drain, stop: impl Future<Output = ()>) -> Result<Drained, BenchError> {
    let read = async {
        let client = connect(&plan.bootstrap, plan.timeout).await?;
        let failed = |error| BenchError::Topic(plan.topic.clone(), error);
        if !client.has_topic(&plan.topic).await.map_err(failed)? {
            return Err(BenchError::NoSuchTopic(plan.topic.clone()));
        }
        let (_, starts) = client.start_offsets(&plan.topic).await.map_err(failed)?;
        let (routes, ends) = client.end_offsets(&plan.topic).await.map_err(failed)?;
        let left: Vec<_> = starts.into_iter().zip(ends).map(|(start, end)| start..end).collect();
        if let Some(&missing) = plan.partitions.iter().find(|partition| **partition >= left.len()) {
            return Err(BenchError::NoSuchPartition(plan.topic.clone(), missing));
        }
        let (count, total) = (left.len(), RefCell::default());
        let backlog = Backlog { client, routes, left: left.into(), total, timeout: plan.timeout };
        for &only in &plan.partitions {
            backlog.read(1, |partition| (partition == only).then_some(0)).await.map_err(BenchError::consuming)?;
        }
        if plan.partitions.is_empty() {
            let consumers = plan.consumers.clamp(1, count.max(1));
            backlog.read(consumers, |partition| Some(partition % consumers)).await.map_err(BenchError::consuming)?;
        }
        Ok(backlog.total.take())
    };
    unless(pin!(stop), read).await
}

struct Backlog {
    client: Client,
    routes: Routes,
    /// For each partition.
    left: RefCell<Vec<Range<Offset>>>,
    total: RefCell<Drained>,
    timeout: Duration,
}

impl Backlog {
    async fn read(&self, consumers: usize, consumer_of: impl Fn(usize) -> Option<usize>) -> Result<(), ClientError> {
        let mut sessions = Vec::new();
        for (leader, consumer) in
            self.routes.leaders.iter().flat_map(|leader| (0..consumers).map(move |at| (leader, at)))
        {
            let own = leader.partitions.iter().filter(|led| consumer_of(led.index as usize) == Some(consumer));
            let unread = own.filter_map(|led| Some((*led, self.unread(led.index)?.start)));
            let positions: Vec<_> = unread.collect();
            if !positions.is_empty() {
                let (connection, partitions) = (
                    self.client.connect_to(&leader.address).await?,
                    positions.iter().map(|(led, _)| led.index).collect(),
                );
                sessions.push((FetchSession::new(connection, self.routes.topic.clone(), positions), partitions));
            }
        }
        let began = runtime::now();
        try_join_all(sessions.into_iter().map(|(session, partitions)| self.consume(session, partitions))).await?;
        self.total.borrow_mut().seconds += began.elapsed().as_secs_f64();
        Ok(())
    }

    async fn consume(&self, mut session: FetchSession, mut unfinished: Vec<i32>) -> Result<(), ClientError> {
        let mut news_at = runtime::now();
        while let Some(&partition) = unfinished.last() {
            match self.unread(partition) {
                None => drop(unfinished.pop()),
                Some(unread) if news_at.elapsed() > self.timeout => {
                    return Err(ClientError::Unreadable { partition, offset: unread.start });
                }
                Some(_) => {
                    session.fetch(|data| self.check(data, &mut news_at)).await?;
                    self.total.borrow_mut().fetches += 1;
                }
            }
        }
        Ok(())
    }

    /// Gives the offset to read next.
    fn check(&self, data: &PartitionData, news_at: &mut Instant) -> Result<Offset, ClientError> {
        let (mut left, mut total) = (self.left.borrow_mut(), self.total.borrow_mut());
        let (partition, left) = (data.partition_index, &mut left[data.partition_index as usize]);
        let from = left.start;
        for (header, bytes) in batch::split(data.records.as_deref().unwrap_or_default()) {
            if header.end() <= left.start || batch::verify(bytes).is_err() {
                return Err(ClientError::Unreadable { partition, offset: left.start });
            }
            left.start = header.end();
            total.bytes += bytes.len() as u64;
            total.batches += 1;
            total.records += u64::from(header.record_count);
        }
        if left.start != from {
            *news_at = runtime::now();
        }
        Ok(left.start)
    }

    fn unread(&self, partition: i32) -> Option<Range<Offset>> {
        self.left.borrow().get(partition as usize).filter(|left| !left.is_empty()).cloned()
    }
}

impl fmt::Display for Drained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, bytes, batches, records, fetches } = *self;
        let megabytes = bytes as f64 / 1e6;
        let rate = if seconds > 0.0 { megabytes / seconds } else { 0.0 };
        write!(f, "Read {megabytes:.1} MB in {seconds:.3} s, {rate:.1} MB/s: ")?;
        write!(f, "{records} records in {batches} batches, with {fetches} fetches.")
    }
}
