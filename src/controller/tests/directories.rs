//! How evenly replicas are dealt over directories, and how little the failure of one touches.

use super::*;
use crate::metadata::Load;
use std::collections::BTreeSet;

fn jbod(brokers: i32, directories: u8) -> Controller {
    cluster_of((1..=brokers).map(|id| with_directories(id, directories)))
}

fn loads(controller: &Controller, broker: i32, count: fn(Load) -> usize) -> Vec<usize> {
    let (image, id) = (&controller.image, BrokerId(broker));
    image.brokers[&id].directories.iter().map(|directory| count(image.directory_load(id, directory.id))).collect()
}

fn replicas(controller: &Controller, broker: i32) -> Vec<usize> {
    loads(controller, broker, |load| load.replicas)
}

fn gap(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

fn take_bytes(controller: &mut Controller) -> usize {
    rkyv::to_bytes::<rkyv::rancor::Error>(&std::mem::take(&mut controller.records)).unwrap().len()
}

#[test]
fn replicas_and_preferred_leaders_are_even_over_a_brokers_directories() {
    for (brokers, directories) in [(1, 2), (3, 2), (3, 3), (3, 12), (5, 4)] {
        for (topics, count) in [(60, 1), (5, 7), (1, 500), (1, 10_000), (3, 5000)] {
            let mut controller = jbod(brokers, directories);
            (0..topics).for_each(|name| _ = create(&mut controller, &name.to_string(), counted(count, None)).unwrap());
            // A large topic repeats its places, so one place stands for this many replicas.
            let grain = (count as usize).div_ceil(840);
            for id in 1..=brokers {
                let (replicas, preferred) = (replicas(&controller, id), loads(&controller, id, |load| load.preferred));
                let case = format!("{brokers}x{directories}, {topics}x{count}: {replicas:?} {preferred:?}");
                assert!(gap(&replicas) < 2 * grain && gap(&preferred) <= 3 * grain, "{case}");
            }
        }
    }
}

#[test]
fn new_partitions_go_to_the_emptiest_directory_that_is_online_and_not_cordoned() {
    let mut controller = cluster_of([Registration { cordon: Cordon::parse("/a"), ..with_directories(1, 4) }]);
    controller.set_offline(BrokerId(1), &[DirectoryId(2)]);
    create(&mut controller, "t", counted(6, None)).unwrap();
    assert_eq!(replicas(&controller, 1), [0, 0, 3, 3]);

    // The dynamic setting replaces the file's, even if it is empty.
    set(&mut controller, ConfigResource::Broker(BrokerId(1)), CORDONED_LOG_DIRS, "").unwrap();
    controller.set_offline(BrokerId(1), &[]);
    controller.grow_topics(vec![Growth { name: "t".into(), partitions: 10, assignment: None }]).remove(0).unwrap();
    assert_eq!(replicas(&controller, 1), [2, 2, 3, 3]);
}

#[test]
fn a_broker_with_no_usable_directory_gets_no_replicas() {
    let mut controller = jbod(3, 2);
    set(&mut controller, ConfigResource::Broker(BrokerId(3)), CORDONED_LOG_DIRS, "/a").unwrap();
    controller.set_offline(BrokerId(3), &[DirectoryId(2)]);
    assert_eq!(create(&mut controller, "three", counted(6, None)), Err(Refusal::Cordoned { asked: 3, usable: 2 }));
    create(&mut controller, "two", counted(6, Some(2))).unwrap();
    assert_eq!([1, 2, 3].map(|id| replicas(&controller, id)), [[3, 3], [3, 3], [0, 0]]);
}

#[test]
fn a_replacement_disk_gets_what_the_old_one_had() {
    let mut controller = jbod(3, 3);
    create(&mut controller, "t", counted(90, None)).unwrap();
    let mut registration = Registration { incarnation: 2, ..with_directories(1, 3) };
    replace_disk(&mut registration.directories[1]);
    controller.register_broker(registration).unwrap();
    assert_eq!(replicas(&controller, 1), [30, 30, 30]);

    controller.register_broker(Registration { incarnation: 3, ..with_directories(1, 1) }).unwrap();
    assert_eq!(replicas(&controller, 1), [90]);
}

#[test]
fn a_failed_directory_changes_only_its_own_partitions_in_little_room() {
    let mut controller = jbod(3, 4);
    let before = create(&mut controller, "t", counted(30_000, None)).unwrap();
    assert!(take_bytes(&mut controller) < 200_000);
    let held = replicas(&controller, 1)[0];
    controller.set_offline(BrokerId(1), &[DirectoryId(1)]);
    assert!(take_bytes(&mut controller) < 6 * held + 5000);

    let after = controller.image.topic(&before.id).unwrap();
    for (old, new) in before.partitions.iter().zip(&after.partitions) {
        let is_on_it = old.place(BrokerId(1)).unwrap().directory == DirectoryId(1);
        assert_eq!((Arc::ptr_eq(old, new), new.in_sync.contains(&BrokerId(1))), (!is_on_it, !is_on_it));
        assert_eq!(old.places, new.places);
    }
    let values: BTreeSet<_> = after.partitions.iter().map(Arc::as_ptr).collect();
    assert!(values.len() < 1000, "partitions in the same state share their memory");
}
