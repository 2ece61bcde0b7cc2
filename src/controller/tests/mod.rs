mod directories;
mod features;
mod model;
mod properties;
mod quotas;
mod scenarios;
mod spreading;
mod topics;

use super::*;
use crate::config::{CORDONED_LOG_DIRS, Cordon, Edit, Overrides};
use crate::metadata::{Endpoint, LEVELS, LogDir, Partition, Place, Profile, Topic};
use crate::types::{BrokerId, ClusterId, DirectoryId, LeaderEpoch, Offset};
use std::sync::Arc;

/// Its path is `/a` for 1, `/b` for 2, and so on.
fn directory(number: u8) -> LogDir {
    let path = format!("/{}", char::from(b'a' + number - 1));
    LogDir { id: DirectoryId(number.into()), path, mount_point: "/".into(), is_online: true, is_cordoned: false }
}

/// Puts an empty disk in its place.
fn replace_disk(directory: &mut LogDir) {
    directory.id.0 += 100;
}

fn ids(directories: &[LogDir]) -> Vec<DirectoryId> {
    directories.iter().map(|directory| directory.id).collect()
}

fn offline(directories: &[LogDir]) -> Vec<DirectoryId> {
    directories.iter().filter(|directory| !directory.is_online).map(|directory| directory.id).collect()
}

fn with_directories(id: i32, count: u8) -> Registration {
    Registration { directories: (1..=count).map(directory).collect(), ..registration(id) }
}

/// What the broker would send to end a move to that directory.
fn switch(image: &Image, key: PartitionKey, broker: BrokerId, directory: DirectoryId) -> Option<SwitchPlace> {
    let (partition, broker_epoch) = (image.partition(key)?, image.brokers.get(&broker)?.epoch);
    let (leader_epoch, from) = (partition.leader_epoch, partition.place(broker)?);
    Some(SwitchPlace { key, broker, broker_epoch, leader_epoch, from, to: Place::new(directory, from.copy + 1) })
}

fn registration(id: i32) -> Registration {
    Registration {
        id: BrokerId(id),
        rack: None,
        endpoints: vec![Endpoint { listener: "PLAINTEXT".into(), host: "localhost".into(), port: 9092 }],
        peer_listener: "PLAINTEXT".into(),
        memory_bytes: 1 << 30,
        directories: vec![directory(1)],
        clean_directories: Vec::new(),
        copies: Vec::new(),
        cordon: Cordon::default(),
        incarnation: 1,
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

fn counted(partitions: i32, replication_factor: Option<i16>) -> Layout {
    Layout::Counted { partitions, replication_factor }
}

fn assigned(lists: &[(i32, &[i32])]) -> Layout {
    Layout::Assigned(lists.iter().map(|(index, ids)| (*index, brokers(ids))).collect())
}

fn create_all(controller: &mut Controller, topics: &[(&str, Layout)]) -> Vec<Result<Arc<Topic>, Refusal>> {
    let new = |(name, layout): &(&str, Layout)| NewTopic {
        name: name.to_string(),
        layout: layout.clone(),
        config: Overrides::new(),
    };
    // The same seed each time, so that ids clash unless the controller checks.
    let mut random = fastrand::Rng::with_seed(1);
    controller.create_topics(topics.iter().map(new).collect(), || random.u128(..))
}

fn create(controller: &mut Controller, name: &str, layout: Layout) -> Result<Arc<Topic>, Refusal> {
    create_all(controller, &[(name, layout)]).remove(0)
}

fn profile(is_broker: bool) -> Profile {
    Profile { is_broker, feature_levels: LEVELS, min_in_sync: None, unclean_election: false, replication_factor: None }
}

fn take_office(controller: &mut Controller, voters: &[(i32, Option<Profile>)]) {
    controller.take_office(Defaults { voters: voters.iter().map(|&(id, profile)| (BrokerId(id), profile)).collect() });
}

/// What the partition's leader would send to get `in_sync`.
fn proposal(image: &Image, key: PartitionKey, in_sync: &[BrokerId]) -> InSyncChange {
    let Partition { leader_epoch, partition_epoch, .. } = *image.partition(key).unwrap();
    let in_sync = in_sync.iter().map(|id| (*id, image.brokers.get(id).map_or(-1, |broker| broker.epoch))).collect();
    InSyncChange { key, leader_epoch, partition_epoch, in_sync }
}

/// Sends the command and its reply through their encodings.
fn ask<A: Ask>(controller: &mut Controller, ask: A) -> A::Answer {
    type Error = rkyv::rancor::Error;
    let command = rkyv::from_bytes::<Command, Error>(&rkyv::to_bytes::<Error>(&ask.into()).unwrap()).unwrap();
    let reply = controller.decide(command, || unreachable!("no topic is created"));
    A::answer(rkyv::from_bytes::<Reply, Error>(&rkyv::to_bytes::<Error>(&reply).unwrap()).unwrap()).unwrap()
}

fn lose_metadata(controller: &mut Controller) {
    controller.image.after_lost_metadata().into_iter().for_each(|record| controller.record(record));
}
