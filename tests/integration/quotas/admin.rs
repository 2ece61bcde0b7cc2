//! AlterClientQuotas and DescribeClientQuotas.

use super::{alter, entry, set};
use crate::harness::{Batch, Broker, Client, Cluster, noise, outcome, produce_request, text, wait_until};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        AlterClientQuotasRequest, DescribeClientQuotasRequest,
        describe_client_quotas_request::ComponentData,
        describe_client_quotas_response::{EntityData, EntryData},
    },
};

type Component<'a> = (&'a str, i8, Option<&'a str>);

fn describe(
    client: &mut Client,
    version: i16,
    components: &[Component],
    strict: bool,
) -> Result<Vec<String>, ResponseError> {
    let component = |&(kind, how, name): &Component| {
        ComponentData::default().with_entity_type(text(kind)).with_match_type(how).with_match(name.map(text))
    };
    let request = DescribeClientQuotasRequest::default().with_components(components.iter().map(component).collect());
    let reply = client.call(version, &request.with_strict(strict));
    outcome(reply.error_code)?;
    let part = |part: &EntityData| format!("{}={}", part.entity_type, part.entity_name.as_deref().unwrap_or("*"));
    let line = |entry: &EntryData| {
        let values = entry.values.iter().map(|value| format!("{}={}", value.key, value.value));
        entry.entity.iter().map(part).chain(values).collect::<Vec<_>>().join(" ")
    };
    Ok(reply.entries.unwrap().iter().map(line).collect())
}

fn all(client: &mut Client) -> Vec<String> {
    describe(client, 1, &[], false).unwrap()
}

#[test]
fn quotas_are_set_described_removed_and_kept_over_a_crash() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    set(&mut client, "client-id user=ann", "request_percentage", 12.5);
    set(&mut client, "user=ann client-id", "producer_byte_rate", 1000.0);
    set(&mut client, "user=bob", "consumer_byte_rate", 7.0);
    set(&mut client, "ip=127.0.0.9", "connection_creation_rate", 3.0);
    assert_eq!(alter(&mut client, "user=bob", &[("consumer_byte_rate", None)]), Ok(()));
    let trial =
        AlterClientQuotasRequest::default().with_entries(vec![entry("user", &[("producer_byte_rate", Some(1.0))])]);
    assert_eq!(client.call(0, &trial.with_validate_only(true)).entries[0].error_code, 0);

    broker.kill_and_restart();
    let (mut client, ann) = (broker.client(), "user=ann client-id=* producer_byte_rate=1000 request_percentage=12.5");
    assert_eq!(all(&mut client), ["ip=127.0.0.9 connection_creation_rate=3", ann]);
    for version in 0..=1 {
        assert_eq!(describe(&mut client, version, &[("client-id", 1, None)], false), Ok(vec![ann.into()]));
        assert_eq!(describe(&mut client, version, &[("user", 0, Some("ann"))], true), Ok(vec![]));
    }
}

#[test]
fn bad_requests_get_kafkas_codes_and_change_nothing() {
    let broker = Broker::start(&[]);
    let (mut client, good) = (broker.client(), ("producer_byte_rate", Some(5.0)));
    for entity in ["", "group=a", "user=", "ip user", "ip=127.0.0.1"] {
        assert_eq!(alter(&mut client, entity, &[good]), Err(InvalidRequest), "{entity}");
    }
    for bad in [good, ("nonsense", Some(1.0)), ("consumer_byte_rate", Some(1.5)), ("request_percentage", Some(0.0))] {
        assert_eq!(alter(&mut client, "user", &[good, bad]), Err(InvalidRequest), "{bad:?}");
    }
    let entries = ["user client-id", "user=ann", "client-id user"].map(|entity| entry(entity, &[good]));
    let reply = client.call(0, &AlterClientQuotasRequest::default().with_entries(entries.into()));
    assert!(reply.entries.iter().map(|entry| outcome(entry.error_code)).eq([Err(InvalidRequest), Ok(())]));
    assert_eq!(all(&mut client), ["user=ann producer_byte_rate=5"]);

    assert_eq!(describe(&mut client, 0, &[("group", 2, None)], false), Err(UnsupportedVersion));
    let user = ("user", 2, None);
    for components in [&[("", 2, None)][..], &[("user", 0, None)], &[user, user], &[user, ("ip", 2, None)]] {
        assert_eq!(describe(&mut client, 1, components, false), Err(InvalidRequest), "{components:?}");
    }
}

#[test]
fn a_cluster_of_an_earlier_level_stores_no_quota() {
    let broker = Broker::start(&["feature.level.max=2"]);
    assert_eq!(alter(&mut broker.client(), "user", &[("producer_byte_rate", Some(5.0))]), Err(UnsupportedVersion));
}

#[test]
fn a_quota_reaches_every_broker_and_each_keeps_its_own_account() {
    let cluster = Cluster::start(&[]);
    cluster.create_topic("t", &[&[1], &[2], &[3]], &[]);
    set(&mut cluster.client(2), "client-id=app", "producer_byte_rate", 100.0);
    for id in 1..=3 {
        wait_until("the quota", || !all(&mut cluster.client(id)).is_empty());
        let request = produce_request("t", id - 1, Batch::of([noise(1, 100_000)]).encode());
        let delay = cluster.client(id).named("app").call(12, &request).throttle_time_ms;
        assert!((900_000..1_100_000).contains(&delay), "broker {id} asked for {delay} ms");
    }
}
