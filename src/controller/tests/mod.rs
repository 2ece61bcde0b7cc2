mod topics;

use super::*;
use crate::config::{Edit, Overrides};
use crate::metadata::{Endpoint, LEVELS};
use crate::types::{BrokerId, ClusterId, DirectoryId};

fn registration(id: i32) -> Registration {
    Registration {
        id: BrokerId(id),
        rack: None,
        endpoints: vec![Endpoint { listener: "PLAINTEXT".into(), host: "localhost".into(), port: 9092 }],
        peer_listener: "PLAINTEXT".into(),
        memory_bytes: 1 << 30,
        directory: DirectoryId(1),
        incarnation: 1,
        stopped_cleanly: false,
        feature_levels: LEVELS,
        min_in_sync: None,
        buffered: false,
        unclean_election: false,
    }
}

fn cluster_of(registrations: impl IntoIterator<Item = Registration>) -> Controller {
    let mut controller = Controller::new(Image::new(ClusterId(1)));
    registrations.into_iter().for_each(|registration| _ = controller.register_broker(registration).unwrap());
    controller
}

fn cluster(brokers: i32) -> Controller {
    cluster_of((1..=brokers).map(registration))
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn set(controller: &mut Controller, resource: ConfigResource, key: &str, value: &str) -> Result<(), Refusal> {
    let edits = vec![(key.into(), Edit::Set(value.into()))];
    controller.alter_configs(&[ConfigChange { resource, edits, replaces: false }]).remove(0)
}
