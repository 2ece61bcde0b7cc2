//! Making an image safe when the end of the metadata log may have been lost.
//!
//! The lost part may have handed out epochs and producer ids, and may have moved any leader or ISR. So every counter
//! jumps past what it could have reached, and every partition elects again from what its replicas hold.

use super::{Broker, Image, Partition, Record};
use crate::types::{LeaderEpoch, ProducerId};

/// Leaves room in a 32-bit epoch for two thousand recoveries.
const EPOCH_MARGIN: i32 = 1_000_000;
const PRODUCER_ID_MARGIN: i64 = 1 << 40;

impl Image {
    /// The records to commit before anything else is decided on this image.
    pub fn after_lost_metadata(&self) -> Vec<Record> {
        let first_epoch = self.next_broker_epoch + i64::from(EPOCH_MARGIN);
        let mut records = vec![
            Record::ReserveProducerIds { end: ProducerId(self.next_producer_id.0 + PRODUCER_ID_MARGIN) },
            Record::ReserveBrokerEpochs { end: first_epoch },
        ];
        // No process has this incarnation, so each must register anew.
        let forgotten = |(broker, epoch)| Broker { epoch, incarnation: 0, fenced: true, ..Broker::clone(broker) };
        let brokers = self.brokers.values().map(|broker| &**broker).zip(first_epoch..).map(forgotten);
        records.extend(brokers.map(|broker| Record::RegisterBroker(Box::new(broker))));
        let partitions = self.topics().flat_map(|topic| topic.keyed());
        let changes: Vec<_> = partitions.map(|(key, partition)| (key, rewound(partition))).collect();
        records.extend(self.change_records(changes.iter().map(|(key, partition)| (*key, partition))));
        records
    }
}

fn rewound(partition: &Partition) -> Partition {
    let leader_epoch = LeaderEpoch(partition.leader_epoch.0.saturating_add(EPOCH_MARGIN));
    Partition {
        leader: None,
        leader_epoch,
        partition_epoch: partition.partition_epoch.saturating_add(EPOCH_MARGIN),
        in_sync: Vec::new(),
        eligible: Vec::new(),
        last_known_eligible: partition.replicas.clone(),
        lossy_epoch: Some(leader_epoch),
        rewound: true,
        ..partition.clone()
    }
}

impl Partition {
    pub fn predates_a_recovery(&self) -> bool {
        self.leader_epoch.0 >= EPOCH_MARGIN
    }
}
