//! Produce requests, written by hand so that records reach the socket by reference: the codec would copy them.

use super::{ClientError, Connection, Pending, Topic};
use crate::runtime::net::Gather;
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ProduceRequest;

/// The last version that names the topic, and so works whether or not the cluster has topic ids.
const VERSION_MAX: i16 = 12;
const VERSION_FLEXIBLE: i16 = 9;
/// Less than this is cheaper to copy than to hand to the kernel as a piece of its own.
const SHARED_BYTES_MIN: usize = 512;

/// One batch for one partition. Its header is apart so that many batches can share their records.
#[derive(Clone)]
pub struct Outgoing {
    pub partition: i32,
    pub header: [u8; 61],
    pub records: Bytes,
}

impl Connection {
    /// Sends batches for distinct partitions. With `acks` 0 no answer comes.
    pub fn produce<'a>(
        &self,
        topic: &Topic,
        acks: i16,
        batches: impl ExactSizeIterator<Item = &'a Outgoing> + Clone,
    ) -> Result<Option<Pending<ProduceRequest>>, ClientError> {
        let version = self.version_up_to::<ProduceRequest>(VERSION_MAX)?;
        let body = Body { version, topic: &topic.name, acks, timeout_ms: self.options().broker_timeout_ms(), batches };
        let mut size = 0;
        body.write(&mut size);
        let id = self.enqueue::<ProduceRequest>(version, size, |out| body.write(out))?;
        Ok((acks != 0).then(|| self.expect(id, version)))
    }
}

struct Body<'a, I> {
    version: i16,
    topic: &'a str,
    acks: i16,
    timeout_ms: i32,
    batches: I,
}

impl<'a, I: ExactSizeIterator<Item = &'a Outgoing> + Clone> Body<'_, I> {
    fn write(&self, out: &mut impl Sink) {
        let flexible = self.version >= VERSION_FLEXIBLE;
        let (null, no_tags): (&[u8], &[u8]) = if flexible { (&[0], &[0]) } else { (&[0xff, 0xff], &[]) };
        out.copy(null); // The transactional id.
        out.copy(&self.acks.to_be_bytes());
        out.copy(&self.timeout_ms.to_be_bytes());
        out.length::<4>(1, flexible);
        out.length::<2>(self.topic.len(), flexible);
        out.copy(self.topic.as_bytes());
        out.length::<4>(self.batches.len(), flexible);
        for batch in self.batches.clone() {
            out.copy(&batch.partition.to_be_bytes());
            out.length::<4>(batch.header.len() + batch.records.len(), flexible);
            out.copy(&batch.header);
            out.share(&batch.records);
            out.copy(no_tags);
        }
        out.copy(no_tags); // The topic's.
        out.copy(no_tags); // The request's.
    }
}

/// The body is written twice by the same code: once to learn its size, and once to send it.
trait Sink {
    fn copy(&mut self, bytes: &[u8]);

    fn share(&mut self, bytes: &Bytes) {
        self.copy(bytes);
    }

    fn length<const WIDTH: usize>(&mut self, length: usize, flexible: bool) {
        if !flexible {
            return self.copy(&(length as u32).to_be_bytes()[4 - WIDTH..]);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.copy(&[rest as u8 | 0x80]);
            rest >>= 7;
        }
        self.copy(&[rest as u8]);
    }
}

impl Sink for usize {
    fn copy(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }
}

impl Sink for Gather {
    fn copy(&mut self, bytes: &[u8]) {
        self.own().put_slice(bytes);
    }

    fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES_MIN { self.copy(bytes) } else { self.push_reference(bytes.clone()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kafka_protocol::{
        messages::produce_request::{PartitionProduceData, TopicProduceData},
        protocol::{Encodable, StrBytes},
    };

    impl Sink for Vec<u8> {
        fn copy(&mut self, bytes: &[u8]) {
            self.extend(bytes);
        }
    }

    #[test]
    fn every_version_matches_the_codec() {
        let batch = |size: usize| Outgoing { partition: size as i32, header: [1; 61], records: vec![2; size].into() };
        let batches = [0, 65, 66, 20_000].map(batch);
        let partitions = batches.iter().map(|batch| {
            let records = [&batch.header[..], &batch.records].concat();
            PartitionProduceData::default().with_index(batch.partition).with_records(Some(records.into()))
        });
        let topic = TopicProduceData::default()
            .with_name(StrBytes::from("events").into())
            .with_partition_data(partitions.collect());
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(99).with_topic_data(vec![topic]);
        for version in 3..=VERSION_MAX {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            Body { version, topic: "events", acks: -1, timeout_ms: 99, batches: batches.iter() }.write(&mut ours);
            request.encode(&mut theirs, version).unwrap();
            assert!(ours == theirs, "version {version}");
        }
    }
}
