//! Which account a request is charged to, and how many are kept.

use super::*;
use crate::quota::ledger::UNHELD_MAX;

const PRECEDENCE: [&str; 8] = [
    "user=ann client-id=app",
    "user=ann client-id",
    "user=ann",
    "user client-id=app",
    "user client-id",
    "user",
    "client-id=app",
    "client-id",
];

#[test]
fn of_any_set_of_entities_the_first_in_kafkas_order_applies() {
    for present in 0..256 {
        let levels = (0..8).filter(|level| present >> level & 1 == 1);
        let mut rules: Vec<_> = levels.map(|level| (PRECEDENCE[level], 1.0 + level as f64)).collect();
        let expected = rules.first().map_or(99.0, |(_, rate)| *rate);
        rules.extend([("user=bob", 50.0), ("client-id=ann", 51.0), ("user=app client-id=ann", 52.0)]);
        let quotas = revise(&Quotas::default(), ProducedBytes, &rules, &[("quota.producer.default", "99")]);
        let meter = connect(&quotas, "ann", "app");
        assert_eq!((meter.per_second(ProducedBytes), meter.per_second(FetchedBytes)), (Some(expected), None));
    }
}

#[test]
fn clients_share_an_account_if_they_agree_in_the_parts_of_its_entity() {
    for text in PRECEDENCE {
        let quotas = quotas(FetchedBytes, &[(text, 100.0)]);
        assert_eq!(charge(&mut connect(&quotas, "ann", "app"), FetchedBytes, START, 600), 5 * SECOND);
        let shares = |user, id| !charge(&mut connect(&quotas, user, id), FetchedBytes, START, 1).is_zero();
        assert!(shares("ann", "app"), "{text}");
        assert_eq!(shares("bob", "app"), !text.contains("user"), "{text}");
        assert_eq!(shares("ann", ""), !text.contains("client-id"), "{text}");
    }
}

#[test]
fn a_connection_follows_its_client_id_from_request_to_request() {
    let quotas = quotas(ProducedBytes, &[("client-id=slow", 100.0)]);
    let mut meter = Meter::default();
    for (id, seconds) in [("fast", 0), ("slow", 1), ("fast", 0), ("slow", 3)] {
        meter.identify(&quotas, || START, ANONYMOUS, id.as_bytes());
        assert_eq!(charge(&mut meter, ProducedBytes, START, 200), seconds * SECOND);
    }
}

#[test]
fn a_client_with_no_quota_costs_no_account_and_no_look_at_the_clock() {
    for quotas in [quotas(ProducedBytes, &[]), quotas(ProducedBytes, &[("client-id=other", 1.0)])] {
        let (mut meter, clock) = (connect(&quotas, "ann", "app"), || panic!("the clock was read"));
        meter.identify(&quotas, clock, "ann", b"app");
        meter.join_queue(ProducedBytes, clock);
        meter.charge(ProducedBytes, clock, u64::MAX);
        assert_eq!((meter.delay(clock), quotas.ledger.len()), (None, 0));
    }
}

#[test]
fn a_flood_of_client_ids_takes_bounded_memory_and_clears_no_larger_debt() {
    let quotas = quotas(ProducedBytes, &[("client-id", 100.0)]);
    let mut held = connect(&quotas, "ann", "held");
    charge(&mut connect(&quotas, "ann", "debtor"), ProducedBytes, START, 10_100);
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..5 * UNHELD_MAX {
        charge(&mut connect(&quotas, "ann", &number.to_string()), ProducedBytes, START, random.u64(..5000));
        assert!(quotas.ledger.len() <= 2 * UNHELD_MAX + 2);
    }
    charge(&mut held, ProducedBytes, START, 400);
    let owed = |id| charge(&mut connect(&quotas, "ann", id), ProducedBytes, START, 0);
    assert_eq!((owed("debtor"), owed("held")), (100 * SECOND, 3 * SECOND));
}

#[test]
fn charges_from_many_threads_all_count() {
    let quotas = quotas(ProducedBytes, &[("user", 1000.0)]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut meter = connect(&quotas, "ann", "app");
                (0..25_000).for_each(|_| meter.charge(ProducedBytes, || START, 1));
            });
        }
    });
    assert_eq!(charge(&mut connect(&quotas, "ann", "app"), ProducedBytes, START, 0), 99 * SECOND);
}
