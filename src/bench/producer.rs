//! One producer: it writes to every partition in turn, over a connection to each leader.
//!
//! - At a fixed rate, a request's time comes from the schedule, however late it leaves. It waits for its own leader,
//!   and never goes to a quicker one, so a stall shows in the latency of all that it held up.
//! - After a retriable error the producer drops all its connections, finds the leaders again, and first sends what was
//!   unacknowledged, in the old order. No partition has more batches unacknowledged than a connection has requests
//!   in flight, so an idempotent broker recognises every repeat.

use super::{
    Acks,
    ledger::{Sent, StreamId},
    shared::Shared,
};
use crate::{
    client::{ClientError, Connection, Outgoing, Pending, Retry},
    runtime,
    types::Offset,
};
use futures_util::FutureExt;
use kafka_protocol::{
    ResponseError,
    messages::{ApiKey, ApiVersionsRequest, ProduceRequest, ProduceResponse},
};
use std::{collections::VecDeque, future::poll_fn, rc::Rc, task::Poll, time::Duration};

/// How long after the end a producer that is behind its schedule may still catch up.
const GRACE: Duration = Duration::from_secs(1);
const FULL_LEDGER_PAUSE: Duration = Duration::from_millis(1);

pub struct Producer {
    shared: Rc<Shared>,
    index: usize,
    retry: Retry,
    lanes: Vec<Lane>,
    /// By partition.
    lane_of: Vec<usize>,
    /// The partition whose leader gets the next request.
    turn: usize,
    /// Of all producers' records, how many the schedule has before this one's next request.
    scheduled: u64,
    resend: VecDeque<Batch>,
}

/// The traffic to one leader.
struct Lane {
    connection: Connection,
    /// Those to be written next are in front.
    partitions: VecDeque<i32>,
    /// The answers to come, each with how many of `batches` it covers.
    requests: VecDeque<(Pending<ProduceRequest>, usize)>,
    batches: VecDeque<Batch>,
}

struct Batch {
    outgoing: Outgoing,
    number: u64,
    due: Duration,
}

enum Next {
    /// The newest batches of a lane.
    Send {
        lane: usize,
        count: usize,
    },
    /// For an answer, or until then.
    Wait(Option<Duration>),
    Finish,
}

impl Producer {
    pub fn new(shared: Rc<Shared>, index: usize) -> Self {
        let workload = shared.workload;
        Self {
            index,
            retry: Retry::new(shared.client.options().patience),
            lanes: Vec::new(),
            lane_of: vec![0; workload.partitions],
            // Producers start at different partitions, and take turns in the schedule.
            turn: index * workload.partitions / workload.producers,
            scheduled: (index * workload.batch_records * workload.request_batches.min(workload.partitions)) as u64,
            resend: VecDeque::new(),
            shared,
        }
    }

    /// Ends once the time is up and everything is acknowledged.
    pub async fn run(mut self) -> Result<(), ClientError> {
        while let Err(error) = self.connect_and_produce().await {
            for batch in self.lanes.drain(..).flat_map(|lane| lane.batches).rev() {
                self.resend.push_front(batch);
            }
            self.shared.back_off(&mut self.retry, error).await?;
        }
        if let Some(rate) = self.shared.workload.rate.filter(|_| !self.shared.has_sent_all()) {
            let unsent = (self.shared.end.as_secs_f64() * rate as f64) as u64;
            let unsent = unsent.saturating_sub(self.scheduled) / self.shared.workload.producers as u64;
            self.shared.records_unsent.update(|others| others.saturating_add(unsent));
        }
        Ok(())
    }

    async fn connect_and_produce(&mut self) -> Result<(), ClientError> {
        self.connect().await?;
        loop {
            match self.next() {
                Next::Send { lane, count } => self.send(lane, count).await?,
                Next::Wait(until) => self.wait(until).await?,
                Next::Finish => break,
            }
        }
        if self.shared.workload.acks == Acks::None {
            // A broker may drop what it has not read when the connection closes. An answer shows that it has read all.
            for lane in &self.lanes {
                lane.connection.send_version(&ApiVersionsRequest::default(), 0)?.await?;
            }
        }
        Ok(())
    }

    async fn connect(&mut self) -> Result<(), ClientError> {
        self.lane_of.fill(0);
        for (connection, partitions) in self.shared.connect(|_| true).await? {
            let mut partitions: VecDeque<_> = partitions.iter().map(|led| led.index).collect();
            partitions.iter().for_each(|&partition| self.lane_of[partition as usize] = self.lanes.len());
            partitions.rotate_left(partitions.partition_point(|&partition| (partition as usize) < self.turn));
            self.lanes.push(Lane { connection, partitions, requests: VecDeque::new(), batches: VecDeque::new() });
        }
        Ok(())
    }

    fn next(&mut self) -> Next {
        let Shared { workload, end, .. } = *self.shared;
        let has_room = |lane: &Lane| lane.requests.len() < workload.in_flight;
        if let Some(batch) = self.resend.front() {
            let lane = self.lane_of[batch.outgoing.partition as usize];
            if !has_room(&self.lanes[lane]) {
                return Next::Wait(None);
            }
            self.lanes[lane].batches.extend(self.resend.pop_front());
            return Next::Send { lane, count: 1 };
        }
        let now = self.shared.now();
        let due = workload.rate.map_or(now, |rate| Duration::from_secs_f64(self.scheduled as f64 / rate as f64));
        let lane = self.lane_of[self.turn];
        if due >= end || now >= end + GRACE || self.shared.has_sent_all() {
            if self.lanes.iter().all(|lane| lane.requests.is_empty()) { Next::Finish } else { Next::Wait(None) }
        } else if !has_room(&self.lanes[lane]) {
            Next::Wait(None)
        } else if now < due {
            Next::Wait(Some(due))
        } else if self.shared.ledger.borrow().is_full() {
            Next::Wait(Some(now + FULL_LEDGER_PAUSE))
        } else {
            Next::Send { lane, count: self.stamp(lane, due) }
        }
    }

    /// Adds one request's worth of new batches to a lane, and says how many.
    fn stamp(&mut self, lane: usize, due: Duration) -> usize {
        let (shared, lane) = (&*self.shared, &mut self.lanes[lane]);
        let count = shared.workload.request_batches.min(lane.partitions.len());
        let timestamp = shared.start_ms + due.as_millis() as i64;
        let mut ledger = shared.ledger.borrow_mut();
        for &partition in lane.partitions.range(..count) {
            let id = StreamId { producer: self.index, partition: partition as usize };
            let number = ledger.next_number(id);
            let label = shared.label(self.index, ledger.sequence(number));
            let (outgoing, crc) = shared.payloads.stamp(id, number, label, timestamp);
            ledger.send(id, Sent { due, crc });
            lane.batches.push_back(Batch { outgoing, number, due });
        }
        lane.partitions.rotate_left(count);
        let records = (count * shared.workload.batch_records) as u64;
        shared.records_sent.update(|sent| sent + records);
        self.scheduled += records * shared.workload.producers as u64;
        self.turn = (self.turn + 1) % shared.workload.partitions;
        count
    }

    async fn send(&mut self, lane: usize, count: usize) -> Result<(), ClientError> {
        let (shared, lane) = (&*self.shared, &mut self.lanes[lane]);
        let batches = lane.batches.range(lane.batches.len() - count..).map(|batch| &batch.outgoing);
        match lane.connection.produce(&shared.topic, shared.workload.acks as i16, batches)? {
            Some(answer) => lane.requests.push_back((answer, count)),
            None => {
                lane.connection.written().await?;
                let now = shared.now();
                lane.batches.drain(..).for_each(|batch| batch.acknowledge(shared, self.index, None, now));
                self.retry.succeeded();
            }
        }
        Ok(())
    }

    async fn wait(&mut self, until: Option<Duration>) -> Result<(), ClientError> {
        let mut timer = until.map(|until| runtime::sleep_until(self.shared.start + until));
        let answer = poll_fn(|context| {
            for (index, lane) in self.lanes.iter_mut().enumerate() {
                if let Some(Poll::Ready(answer)) = lane.requests.front_mut().map(|(next, _)| next.poll_unpin(context)) {
                    return Poll::Ready(Some((index, answer)));
                }
            }
            timer.as_mut().map_or(Poll::Pending, |timer| timer.poll_unpin(context).map(|()| None))
        });
        if let Some((lane, answer)) = answer.await {
            self.settle(lane, answer?)?;
            self.retry.succeeded();
        }
        Ok(())
    }

    /// Applies the answer to a lane's oldest request. The batches that failed stay in the lane.
    fn settle(&mut self, lane: usize, mut response: ProduceResponse) -> Result<(), ClientError> {
        let (shared, lane) = (&*self.shared, &mut self.lanes[lane]);
        let (_, count) = lane.requests.pop_front().expect("an answer belongs to a request");
        let mut results = response.responses.pop().map(|topic| topic.partition_responses).unwrap_or_default();
        results.sort_unstable_by_key(|result| result.index);
        let outcome = |partition| {
            let at = results.binary_search_by_key(&partition, |result| result.index);
            let result = &results[at.map_err(|_| ClientError::Incomplete(ApiKey::Produce))?];
            if result.error_code == ResponseError::DuplicateSequenceNumber.code() {
                return Ok(None);
            }
            ClientError::check(ApiKey::Produce, result.error_code, result.error_message.as_ref())?;
            Ok(Offset::from_wire(result.base_offset))
        };
        let now = shared.now();
        let (mut failed, mut failure) = (Vec::new(), None);
        for batch in lane.batches.drain(..count) {
            match outcome(batch.outgoing.partition) {
                Ok(offset) => batch.acknowledge(shared, self.index, offset, now),
                Err(error) => {
                    failed.push(batch);
                    failure = failure.filter(|known: &ClientError| !known.is_retriable()).or(Some(error));
                }
            }
        }
        failed.into_iter().for_each(|batch| lane.batches.push_front(batch));
        failure.map_or(Ok(()), Err)
    }
}

impl Batch {
    fn acknowledge(self, shared: &Shared, producer: usize, offset: Option<Offset>, now: Duration) {
        let id = StreamId { producer, partition: self.outgoing.partition as usize };
        shared.ledger.borrow_mut().acknowledge(id, self.number, offset);
        shared.acknowledged.borrow_mut().record(shared.workload.batch_records as u64, self.due, now);
    }
}
