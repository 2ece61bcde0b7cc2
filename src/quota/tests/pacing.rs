//! How long clients wait, in virtual time.

use super::*;

#[test]
fn greedy_connections_get_the_rate_between_them_and_take_turns() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (rate, count) = (random.u64(10_000..1_000_000_000), random.usize(1..12));
        let (quotas, bytes_max) = (quotas(ProducedBytes, &[("client-id", rate as f64)]), rate / random.u64(10..100));
        let mut connections: Vec<_> = (0..count).map(|_| (START, 0, connect(&quotas, "ann", "app"))).collect();
        let mut total = 0;
        loop {
            let (now, requests, meter) = connections.iter_mut().min_by_key(|(due, ..)| *due).unwrap();
            if *now >= START + 30 * SECOND {
                break;
            }
            meter.join_queue(ProducedBytes, || *now);
            if let Some(delay) = meter.delay(|| *now) {
                assert_eq!(*requests, 0, "seed {seed}: it had waited as it was told");
                *now += delay;
            }
            let bytes = random.u64(1..bytes_max);
            *now += charge(meter, ProducedBytes, *now, bytes) + Duration::from_micros(random.u64(1..500));
            *requests += u32::from(*now > START + SECOND) + u32::from(*requests == 0);
            total += bytes;
        }
        // Thirty seconds, the one that was saved up, and each connection's last request.
        let expected = 31 * rate - rate / 100..=31 * rate + rate / 100 + count as u64 * bytes_max;
        assert!(expected.contains(&total), "seed {seed}: {total} bytes at {rate}");
        let requests = connections.iter().map(|(_, requests, _)| *requests);
        assert!(requests.clone().max() <= requests.min().map(|least| least + least / 10 + 2), "seed {seed}");
    }
}

#[test]
fn only_one_window_is_saved_up() {
    for (window, seconds) in [("1", 9), ("4", 6)] {
        let settings = [("quota.consumer.default", "100"), ("quota.window.size.seconds", window)];
        let mut meter = connect(&revise(&Quotas::default(), FetchedBytes, &[], &settings), "ann", "app");
        assert_eq!(charge(&mut meter, FetchedBytes, START, 100), Duration::ZERO);
        assert_eq!(charge(&mut meter, FetchedBytes, START + 500 * SECOND, 1000), seconds * SECOND);
    }
}

#[test]
fn a_new_connection_waits_for_the_debt_of_the_last() {
    let quotas = quotas(ProducedBytes, &[("client-id", 100.0)]);
    charge(&mut connect(&quotas, "ann", "app"), ProducedBytes, START, 600);
    let mut meter = connect(&quotas, "ann", "app");
    meter.join_queue(FetchedBytes, || START);
    assert_eq!(meter.delay(|| START), None);
    meter.join_queue(ProducedBytes, || START);
    assert_eq!(meter.delay(|| START + SECOND), Some(4 * SECOND));
}

#[test]
fn a_changed_quota_lets_go_at_once_and_an_unchanged_one_does_not() {
    let mut quotas = quotas(ProducedBytes, &[("client-id=app", 100.0)]);
    let mut meter = connect(&quotas, "ann", "app");
    charge(&mut meter, ProducedBytes, START, 600);
    let mut change = |rules: &[(&str, f64)]| {
        quotas = revise_at(START, &quotas, ProducedBytes, rules, &[]);
        meter.follow(&quotas, || START);
        (meter.delay(|| START), charge(&mut meter, ProducedBytes, START, 600))
    };
    assert_eq!(change(&[("client-id=app", 100.0), ("client-id=other", 1.0)]), (Some(5 * SECOND), 11 * SECOND));
    assert_eq!(change(&[("client-id=app", 200.0)]), (None, 3 * SECOND));
    assert_eq!(change(&[]), (None, Duration::ZERO));
}

#[test]
fn a_byte_rate_is_saved_up_only_from_when_it_was_set() {
    let rules = [("client-id=old", 100.0), ("client-id=new", 100.0)];
    let quotas = revise_at(START - SECOND / 4, &quotas(FetchedBytes, &rules[..1]), FetchedBytes, &rules, &[]);
    let delay = |id| charge(&mut connect(&quotas, "ann", id), FetchedBytes, START, 100);
    assert_eq!((delay("old"), delay("new")), (Duration::ZERO, SECOND * 3 / 4));
}

#[test]
fn request_time_delays_by_its_percentage_and_for_one_window_at_most() {
    let mut meter = connect(&quotas(RequestTime, &[("user", 10.0)]), "ann", "app");
    assert_eq!(charge(&mut meter, RequestTime, START, 150_000_000), SECOND / 2);
    assert_eq!(charge(&mut meter, RequestTime, START, 60_000_000_000), SECOND);
    assert_eq!(charge(&mut meter, RequestTime, START + 2 * SECOND, 1_000_000), Duration::ZERO);
}

#[test]
fn mutations_are_saved_up_for_eleven_seconds() {
    let mut meter = connect(&quotas(Mutations, &[("user", 2.0)]), "ann", "app");
    assert_eq!(meter.balance(Mutations, START), Some(22.0));
    meter.charge_without_delay(Mutations, START, 30);
    assert_eq!((meter.balance(Mutations, START + SECOND), meter.delay(|| START)), (Some(-6.0), None));
    assert_eq!(charge(&mut meter, Mutations, START, 0), 4 * SECOND);
}

#[test]
fn extreme_rates_and_amounts_give_a_delay_that_a_response_can_state() {
    for (rate, amount, millis) in
        [(f64::MIN_POSITIVE, u64::MAX, i32::MAX), (f64::MIN_POSITIVE, 0, 0), (f64::MAX, u64::MAX, 0)]
    {
        let mut meter = connect(&quotas(Mutations, &[("user", rate)]), "ann", "app");
        (0..2).for_each(|_| assert_eq!(charge(&mut meter, Mutations, START, amount).as_millis(), millis as u128));
    }
}

#[test]
fn connections_wait_for_a_turn_and_are_refused_uncharged_if_it_is_far_off() {
    let rules = [("ip", 1.0), ("ip=::ffff:127.0.0.2", 2.0)];
    let quotas = revise(&Quotas::default(), Connections, &rules, &[]);
    let admit = |quotas: &Quotas, now, last: u8| {
        quotas.admit_connection(now, [127, 0, 0, last].into()).ok().map(|turn| (turn - now).as_millis())
    };
    assert_eq!([1, 1, 1, 1, 3].map(|last| admit(&quotas, START, last)), [Some(0), Some(1000), None, None, Some(0)]);
    assert_eq!([2; 5].map(|last| admit(&quotas, START, last)), [Some(0), Some(0), Some(500), Some(1000), None]);
    assert_eq!(admit(&quotas, START + 2 * SECOND, 1), Some(0));

    let quotas = revise(&quotas, Connections, &[], &[("max.connection.creation.rate", "1")]);
    assert!((0..12).map(|last| admit(&quotas, START, last)).eq((0..12).map(|at| (at <= 10).then_some(at * 1000))));
}
