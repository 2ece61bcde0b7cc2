//! Feature levels, and what else follows from the voters.

use super::*;
use crate::metadata::{METADATA_VERSION, UnsupportedLevel};

const OLD: (i16, i16) = (1, 1);

fn old_voter() -> Option<Profile> {
    Some(Profile { feature_levels: OLD, ..profile(false) })
}

fn old_broker(id: i32) -> Registration {
    Registration { feature_levels: OLD, ..registration(id) }
}

fn update(controller: &mut Controller, name: &str, level: i16, validate_only: bool) -> Result<(), Refusal> {
    ask(controller, UpdateFeatures { updates: vec![FeatureUpdate { name: name.into(), level }], validate_only })
}

#[test]
fn a_new_cluster_starts_at_the_highest_level_of_its_founders() {
    for (third, level) in [(Some(profile(false)), LEVELS.1), (old_voter(), 1)] {
        let mut controller = cluster(0);
        take_office(&mut controller, &[(7, Some(profile(false))), (8, Some(profile(false))), (9, None)]);
        controller.register_broker(registration(1)).unwrap();
        assert_eq!(controller.image.feature_level(METADATA_VERSION), None);
        take_office(&mut controller, &[(7, None), (8, None), (9, third)]);
        assert_eq!(controller.image.feature_level(METADATA_VERSION), Some(level));

        let mut successor = Controller::new(controller.image);
        take_office(&mut successor, &[(9, third), (8, None), (7, None)]);
        assert_eq!(successor.records(), []);
    }
}

#[test]
fn the_level_rises_only_when_every_broker_and_voter_supports_it() {
    let mut controller = cluster_of([old_broker(1), registration(2)]);
    let raise = |controller: &mut Controller| update(controller, METADATA_VERSION, 2, false);
    let lagging = |node| Err(FeatureError::Unsupported { node: BrokerId(node), levels: OLD, asked: 2 }.into());
    controller.fence(BrokerId(1));
    assert_eq!(raise(&mut controller), lagging(1));
    controller.register_broker(Registration { incarnation: 2, ..registration(1) }).unwrap();
    take_office(&mut controller, &[(9, None)]);
    assert_eq!(raise(&mut controller), Err(FeatureError::Unheard(BrokerId(9)).into()));
    take_office(&mut controller, &[(9, old_voter())]);
    assert_eq!(raise(&mut controller), lagging(9));
    take_office(&mut controller, &[(9, Some(profile(false)))]);

    assert_eq!(update(&mut controller, METADATA_VERSION, 2, true), Ok(()));
    create(&mut controller, "t", counted(4, None)).unwrap();
    controller.fence(BrokerId(1));
    assert_eq!(crate::metadata::check_readable(controller.records(), OLD), Ok(()));
    assert_eq!(raise(&mut controller), Ok(()));
    controller.fence(BrokerId(2));
    assert!(matches!(controller.records().last(), Some(Record::ChangePartitions(_))));
}

#[test]
fn the_level_never_falls_and_an_old_broker_is_refused() {
    let mut controller = cluster(1);
    let records = controller.records().len();
    let mut update = |name, level| update(&mut controller, name, level, false);
    let current = LEVELS.1;
    assert_eq!(update(METADATA_VERSION, 1), Err(FeatureError::Downgrade { current, asked: 1 }.into()));
    assert!(matches!(update(METADATA_VERSION, current + 1), Err(Refusal::Feature(FeatureError::Unsupported { .. }))));
    assert_eq!(update("group.version", 1), Err(FeatureError::Unknown("group.version".into()).into()));
    assert_eq!([update(METADATA_VERSION, current), update("group.version", 0)], [Ok(()), Ok(())]);
    assert_eq!(
        controller.register_broker(old_broker(2)),
        Err(UnsupportedLevel { level: current, supported: OLD }.into())
    );
    assert_eq!(controller.records().len(), records);
}

#[test]
fn a_starting_cluster_gets_no_topic_with_too_few_replicas() {
    let mut controller = cluster(0);
    take_office(&mut controller, &[(1, Some(profile(true))), (2, Some(profile(true))), (3, None)]);
    for id in 1..=3 {
        let starting = Refusal::Starting { asked: 3, registered: id as u32 - 1 };
        assert_eq!(create(&mut controller, "t", counted(1, None)), Err(starting));
        controller.register_broker(registration(id)).unwrap();
    }
    assert_eq!(create(&mut controller, "t", counted(1, None)).unwrap().replication_factor(), 3);
}

#[test]
fn voters_that_are_no_brokers_count_only_for_their_files() {
    let mut controller = cluster(2);
    let voter = Some(profile(false));
    take_office(&mut controller, &[(7, voter), (8, voter), (9, voter)]);
    let shape = |controller: &Controller| {
        let topic = controller.topic_named("t").unwrap();
        (topic.replication_factor(), topic.partitions[0].min_in_sync)
    };
    create(&mut controller, "t", counted(1, None)).unwrap();
    assert_eq!(shape(&controller), (2, 1));
    take_office(
        &mut controller,
        &[(7, voter), (8, voter), (9, Some(Profile { min_in_sync: Some(2), ..profile(false) }))],
    );
    assert_eq!(shape(&controller), (2, 2));
    take_office(&mut controller, &[(7, voter), (8, None), (9, None)]);
    assert_eq!(shape(&controller), (2, 2));
    take_office(&mut controller, &[(7, voter), (8, None)]);
    assert_eq!(shape(&controller), (2, 1));
}

#[test]
fn no_epoch_or_producer_id_is_given_twice() {
    let mut controller = cluster(2);
    let rewound = controller.image.clone();
    controller.fence(BrokerId(2));
    ask(&mut controller, UnregisterBroker(BrokerId(2))).unwrap();
    assert_eq!(controller.register_broker(registration(2)), Ok(2));
    assert_eq!(controller.register_broker(registration(2)), Ok(2));
    let blocks = [ask(&mut controller, ReserveProducerIds), ask(&mut controller, ReserveProducerIds)];
    assert_eq!(blocks, [0..1000, 1000..2000]);

    let mut controller = Controller::new(rewound);
    lose_metadata(&mut controller);
    assert_eq!(controller.image.live_brokers().count(), 0);
    assert!(controller.register_broker(registration(2)).unwrap() > 1_000_000);
    assert!(ask(&mut controller, ReserveProducerIds).start > 1_000_000_000_000);
}

#[test]
fn a_voters_file_can_set_the_replication_factor() {
    let mut controller = Controller::new(Image::new(crate::types::ClusterId(1)));
    take_office(&mut controller, &[(7, Some(Profile { replication_factor: Some(3), ..profile(false) }))]);
    controller.register_broker(registration(1)).unwrap();
    assert!(matches!(create(&mut controller, "t", counted(1, None)), Err(Refusal::ReplicationFactor { asked: 3, .. })));
    assert!(create(&mut controller, "t", counted(1, Some(1))).is_ok());
}
