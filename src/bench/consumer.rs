//! One consumer: it reads its share of the partitions, with a fetch session at each leader, and checks every batch.
//! It joins no group. After a retriable error it finds the leaders again, and goes on from where it was.

use super::{ledger::StreamId, payload, shared::Shared};
use crate::{
    batch::{self, Flags, HEADER_BYTES, Header},
    client::{ClientError, FetchSession, Retry},
    types::Offset,
};
use futures_util::future::try_join_all;
use kafka_protocol::messages::fetch_response::PartitionData;
use std::{cell::Cell, convert::Infallible, rc::Rc};

pub struct Consumer {
    shared: Rc<Shared>,
    reader: usize,
    /// Among the reader's consumers, which are dealt the partitions in turn.
    index: usize,
    /// For its own partitions, in order.
    positions: Vec<Cell<Offset>>,
    /// Whether all its leaders have answered since it last connected.
    connected: Cell<bool>,
}

impl Consumer {
    /// `starts` has an offset for every partition of the topic.
    pub fn new(shared: Rc<Shared>, reader: usize, index: usize, starts: &[Offset]) -> Self {
        let positions = starts.iter().skip(index).step_by(shared.workload.consumers).copied().map(Cell::new).collect();
        shared.consumers_connecting.update(|count| count + 1);
        Self { shared, reader, index, positions, connected: Cell::new(false) }
    }

    /// Ends only by failing.
    pub async fn run(self) -> ClientError {
        let mut retry = Retry::new(self.shared.client.options().patience);
        loop {
            let Err(error) = self.connect_and_consume().await;
            if self.connected.replace(false) {
                self.shared.consumers_connecting.update(|count| count + 1);
                retry.succeeded();
            }
            if let Err(error) = self.shared.back_off(&mut retry, error).await {
                return error;
            }
        }
    }

    async fn connect_and_consume(&self) -> Result<Infallible, ClientError> {
        let leaders = self.shared.connect(|partition| partition % self.shared.workload.consumers == self.index).await?;
        let silent = &Cell::new(leaders.len());
        let lanes = leaders.into_iter().map(|(connection, partitions)| {
            let positions = partitions.into_iter().map(|led| (led, self.position(led.index).get()));
            self.consume(FetchSession::new(connection, self.shared.topic.clone(), positions), silent)
        });
        try_join_all(lanes).await?;
        // There were no lanes: the topic was replaced by one with fewer partitions.
        Err(ClientError::NoLeader { topic: self.shared.topic.name.to_string(), partition: self.index as i32 })
    }

    async fn consume(&self, mut session: FetchSession, silent: &Cell<usize>) -> Result<Infallible, ClientError> {
        session.fetch(|data| self.check(data)).await?;
        silent.update(|count| count - 1);
        if silent.get() == 0 {
            self.connected.set(true);
            self.shared.consumers_connecting.update(|count| count - 1);
        }
        loop {
            session.fetch(|data| self.check(data)).await?;
        }
    }

    /// Gives the offset to read next.
    fn check(&self, data: &PartitionData) -> Result<Offset, ClientError> {
        let (shared, partition) = (&*self.shared, data.partition_index as usize);
        let position = self.position(data.partition_index);
        let records = data.records.as_deref().unwrap_or_default();
        if records.len() >= HEADER_BYTES && Header::parse(records).is_none() {
            return Err(ClientError::Unreadable { partition: data.partition_index, offset: position.get() });
        }
        let now = shared.now();
        let (mut ledger, mut delivered) = (shared.ledger.borrow_mut(), shared.delivered.borrow_mut());
        for (header, batch) in batch::split(records) {
            position.set(position.get().max(header.end()));
            if header.flags.contains(Flags::CONTROL) {
                continue;
            }
            let (label, offset) = (payload::label(batch), header.base_offset);
            let Some(producer) = shared.producer(label) else {
                ledger.foreign(partition, offset, header.offset_count.into());
                continue;
            };
            let id = StreamId { producer, partition };
            let Some((number, sent)) = ledger.read(self.reader, id, label.base_sequence, offset) else { continue };
            if shared.payloads.matches(id, number, sent.crc, batch) {
                delivered.record(header.record_count.into(), sent.due, now);
            } else {
                ledger.corrupt(id, number, offset);
            }
        }
        Ok(position.get())
    }

    fn position(&self, partition: i32) -> &Cell<Offset> {
        &self.positions[partition as usize / self.shared.workload.consumers]
    }
}
