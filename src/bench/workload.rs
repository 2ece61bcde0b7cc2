//! The shape of a load, the shapes that have names, and the limits that keep a run's memory bounded.

use serde::Serialize;
use std::fmt;

const REQUEST_BYTES_MAX: usize = 64 << 20;
/// The ledger keeps a cursor for each producer, partition and reader.
const CURSORS_MAX: usize = 10_000_000;
/// Producers and consumers each hold a connection to every broker.
const CLIENTS_MAX: usize = 10_000;
/// A generous estimate of a record's framing.
const RECORD_OVERHEAD_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Workload {
    pub partitions: usize,
    pub producers: usize,
    /// Of each reader. They share out the partitions.
    pub consumers: usize,
    /// How many times each record is read.
    pub readers: usize,
    pub value_bytes: usize,
    /// Zero for records without keys.
    pub key_bytes: usize,
    pub batch_records: usize,
    /// Each goes to another partition.
    pub request_batches: usize,
    /// Requests that await their answer, per connection.
    pub in_flight: usize,
    pub compression: Compression,
    pub acks: Acks,
    /// Records a second over all producers. `None` is as fast as they are acknowledged.
    pub rate: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Acks {
    #[serde(rename = "0")]
    None = 0,
    #[serde(rename = "1")]
    Leader = 1,
    /// Producers are idempotent too.
    #[serde(rename = "all")]
    All = -1,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WorkloadError {
    #[error("{0} must be at least 1")]
    Zero(&'static str),
    #[error("a request would exceed 64 MiB: lower --record-size, --batch-records or --request-batches")]
    RequestTooLarge,
    #[error("too many connections: producers and consumers times readers may add up to {CLIENTS_MAX}")]
    TooManyClients,
    #[error("too much to track: producers times partitions times readers may be up to {CURSORS_MAX}")]
    TooManyCursors,
    #[error("--in-flight may be up to 5 with --acks all, since brokers recognise only a producer's last five batches")]
    TooManyInFlight,
}

const USUAL: Workload = Workload {
    partitions: 64,
    producers: 8,
    consumers: 4,
    readers: 1,
    value_bytes: 1000,
    key_bytes: 0,
    batch_records: 16,
    request_batches: 1,
    in_flight: 5,
    compression: Compression::None,
    acks: Acks::All,
    rate: None,
};

impl Workload {
    pub const NAMED: [(&str, Self); 9] = [
        ("usual", USUAL),
        ("tiny", Self { producers: 64, batch_records: 1, value_bytes: 100, ..USUAL }),
        ("keyed", Self { partitions: 2000, request_batches: 100, batch_records: 1, key_bytes: 16, ..USUAL }),
        ("dense", Self { partitions: 16, producers: 4, batch_records: 1000, value_bytes: 50, ..USUAL }),
        ("bulk", Self { partitions: 16, producers: 4, batch_records: 256, ..USUAL }),
        ("lz4", Self { batch_records: 80, value_bytes: 200, compression: Compression::Lz4, ..USUAL }),
        ("zstd", Self { batch_records: 80, value_bytes: 200, compression: Compression::Zstd, ..USUAL }),
        ("fanout", Self { readers: 8, ..USUAL }),
        ("latency", Self { partitions: 16, producers: 4, consumers: 1, batch_records: 1, rate: Some(2000), ..USUAL }),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|&(_, workload)| workload)
    }

    pub fn record_bytes(&self) -> usize {
        self.key_bytes.saturating_add(self.value_bytes)
    }

    /// The readers that there are: none without consumers.
    pub fn active_readers(&self) -> usize {
        if self.consumers == 0 { 0 } else { self.readers }
    }

    pub fn validate(&self) -> Result<(), WorkloadError> {
        let counts = [
            ("--partitions", self.partitions),
            ("--producers", self.producers),
            ("--readers", self.readers),
            ("--batch-records", self.batch_records),
            ("--request-batches", self.request_batches),
            ("--in-flight", self.in_flight),
            ("--rate", usize::from(self.rate != Some(0))),
        ];
        let product = |factors: [usize; 3]| factors.into_iter().fold(1, usize::saturating_mul);
        let record_bytes = self.record_bytes().saturating_add(RECORD_OVERHEAD_BYTES);
        if let Some((name, _)) = counts.into_iter().find(|&(_, count)| count == 0) {
            Err(WorkloadError::Zero(name))
        } else if product([record_bytes, self.batch_records, self.request_batches]) > REQUEST_BYTES_MAX {
            Err(WorkloadError::RequestTooLarge)
        } else if self.consumers.saturating_mul(self.readers).saturating_add(self.producers) > CLIENTS_MAX {
            Err(WorkloadError::TooManyClients)
        } else if product([self.producers, self.partitions, self.readers]) > CURSORS_MAX {
            Err(WorkloadError::TooManyCursors)
        } else if self.acks == Acks::All && self.in_flight > 5 {
            Err(WorkloadError::TooManyInFlight)
        } else {
            Ok(())
        }
    }
}

/// As the options that select it.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partitions, producers, consumers, readers, in_flight, .. } = self;
        let Self { value_bytes, key_bytes, batch_records, request_batches, .. } = self;
        let compression = format!("{:?}", self.compression).to_lowercase();
        let acks = if self.acks == Acks::All { "all".to_owned() } else { (self.acks as i16).to_string() };
        let rate = self.rate.map_or("unlimited".to_owned(), |rate| rate.to_string());
        write!(
            f,
            "  --partitions {partitions} --producers {producers} --consumers {consumers} --readers {readers} \
             --acks {acks} --in-flight {in_flight} --rate {rate}\n  --record-size {value_bytes} --key-size {key_bytes} \
             --batch-records {batch_records} --request-batches {request_batches} --compression {compression}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_workloads_are_valid_and_excess_is_refused() {
        for (name, workload) in Workload::NAMED {
            assert_eq!(workload.validate(), Ok(()), "{name}");
        }
        for (workload, error) in [
            (Workload { rate: Some(0), ..USUAL }, WorkloadError::Zero("--rate")),
            (Workload { value_bytes: usize::MAX, key_bytes: 1, ..USUAL }, WorkloadError::RequestTooLarge),
            (Workload { consumers: usize::MAX, ..USUAL }, WorkloadError::TooManyClients),
            (Workload { partitions: usize::MAX, ..USUAL }, WorkloadError::TooManyCursors),
            (Workload { in_flight: 6, ..USUAL }, WorkloadError::TooManyInFlight),
        ] {
            assert_eq!(workload.validate(), Err(error));
        }
    }
}
