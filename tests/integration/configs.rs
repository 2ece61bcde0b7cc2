//! Settings: the file at start, and the config APIs.

use crate::harness::{Batch, Broker, Client, noise, outcome, text};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};
use std::process::Command;

type Resource<'a> = (i8, &'a str);
type Operation<'a> = (i8, &'a str, Option<&'a str>);

const ORDERS: Resource = (2, "orders");
const BROKER: Resource = (4, "1");
const CLUSTER: Resource = (4, "");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn start(settings: &[&str], config: &[(&str, &str)]) -> (Broker, Client) {
    let broker = Broker::start(settings);
    let mut client = broker.client();
    client.create_topic("orders", 1, config);
    (broker, client)
}

fn asking((kind, name): Resource, keys: &[&str]) -> DescribeConfigsResource {
    let keys = keys.iter().map(|key| text(key)).collect();
    DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(keys))
}

fn describe(
    client: &mut Client,
    resource: Resource,
    keys: &[&str],
) -> Result<Vec<DescribeConfigsResourceResult>, ResponseError> {
    let request =
        DescribeConfigsRequest::default().with_resources(vec![asking(resource, keys)]).with_include_synonyms(true);
    let result = client.call(4, &request).results.remove(0);
    outcome(result.error_code).map(|()| result.configs)
}

/// As `value@source`.
fn value(client: &mut Client, resource: Resource, key: &str) -> String {
    let [config] = &describe(client, resource, &[key]).unwrap()[..] else { panic!("expected only {key}") };
    format!("{}@{}", config.value.as_deref().unwrap_or("null"), config.config_source)
}

fn editing((kind, name): Resource, operations: &[Operation]) -> incremental::AlterConfigsResource {
    let configs = operations.iter().map(|&(operation, key, value)| {
        incremental::AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value(value.map(text))
    });
    incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect())
}

fn edit(client: &mut Client, resource: Resource, operations: &[Operation]) -> Result<(), ResponseError> {
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![editing(resource, operations)]);
    outcome(client.call(1, &request).responses[0].error_code)
}

#[test]
fn each_level_beats_the_one_below_takes_effect_and_survives_a_crash() {
    let (mut broker, mut client) = start(&["message.max.bytes=1000"], &[]);
    let fits =
        |client: &mut Client, bytes| client.produce("orders", 0, Batch::of([noise(1, bytes)]).encode()).map(drop);
    let levels = [
        (CLUSTER, "message.max.bytes", 2000, 3),
        (BROKER, "message.max.bytes", 3000, 2),
        (ORDERS, "max.message.bytes", 4000, 1),
    ];
    assert_eq!(value(&mut client, ORDERS, "max.message.bytes"), "1000@4");
    for (resource, key, limit, source) in levels {
        assert_eq!(fits(&mut client, limit - 500), Err(MessageTooLarge));
        assert_eq!(edit(&mut client, resource, &[(SET, key, Some(&limit.to_string()))]), Ok(()));
        assert_eq!(value(&mut client, ORDERS, "max.message.bytes"), format!("{limit}@{source}"));
        assert_eq!(fits(&mut client, limit - 500), Ok(()));
    }

    broker.kill_and_restart();
    let mut client = broker.client();
    let config = describe(&mut client, ORDERS, &["max.message.bytes"]).unwrap().remove(0);
    let synonyms: Vec<_> =
        config.synonyms.iter().map(|synonym| (synonym.value.as_deref().unwrap(), synonym.source)).collect();
    assert_eq!(synonyms, [("4000", 1), ("3000", 2), ("2000", 3), ("1000", 4), ("1048588", 5)]);
    assert_eq!(describe(&mut client, CLUSTER, &[]).unwrap().len(), 1);
    assert_eq!(edit(&mut client, ORDERS, &[(DELETE, "max.message.bytes", None)]), Ok(()));
    assert_eq!(fits(&mut client, 3500), Err(MessageTooLarge));
}

#[test]
fn every_version_describes_and_a_repeated_resource_is_answered_once() {
    let (_broker, mut client) = start(&["vendor.token=secret"], &[("cleanup.policy", "delete")]);
    assert_eq!(value(&mut client, ORDERS, "cleanup.policy"), "delete@1");
    assert_eq!(value(&mut client, BROKER, "vendor.token"), "null@4");
    assert_eq!(value(&mut client, BROKER, "delete.topic.enable"), "true@5");
    assert!(describe(&mut client, BROKER, &[]).unwrap().len() > 350);
    for version in 1..=4 {
        let resources =
            vec![asking(ORDERS, &["retention.ms"]), asking(BROKER, &[]), asking(ORDERS, &["segment.ms", "x"])];
        let request =
            DescribeConfigsRequest::default().with_resources(resources).with_include_documentation(version >= 3);
        let results = client.call(version, &request).results;
        assert_eq!(results.iter().map(|result| result.resource_name.as_str()).collect::<Vec<_>>(), ["orders", "1"]);
        let [retention, segment] = &results[0].configs[..] else { panic!("expected two keys") };
        assert_eq!((retention.name.as_str(), segment.name.as_str()), ("retention.ms", "segment.ms"));
        assert_eq!(retention.config_type == 5 && retention.documentation.is_some(), version >= 3);
    }
    let failures = [
        ((2, "absent"), UnknownTopicOrPartition),
        ((2, "a b"), InvalidTopicException),
        ((4, "2"), InvalidRequest),
        ((99, ""), InvalidRequest),
    ];
    for (resource, error) in failures {
        assert_eq!(describe(&mut client, resource, &[]), Err(error));
    }
}

#[test]
fn alter_configs_replaces_the_whole_set() {
    let (_broker, mut client) = start(&[], &[("retention.ms", "5000")]);
    let mut replace = |version, bytes: &str, validate_only| {
        let config = whole::AlterableConfig::default().with_name(text("retention.bytes")).with_value(Some(text(bytes)));
        let resource = whole::AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(text("orders"))
            .with_configs(vec![config]);
        let request = AlterConfigsRequest::default().with_resources(vec![resource]).with_validate_only(validate_only);
        let result = outcome(client.call(version, &request).responses[0].error_code);
        (result, value(&mut client, ORDERS, "retention.ms"), value(&mut client, ORDERS, "retention.bytes"))
    };
    assert_eq!(replace(0, "7", true), (Ok(()), "5000@1".into(), "-1@5".into()));
    assert_eq!(replace(1, "x", false), (Err(InvalidConfig), "5000@1".into(), "-1@5".into()));
    assert_eq!(replace(2, "7", false), (Ok(()), "604800000@5".into(), "7@1".into()));
}

#[test]
fn lists_grow_from_their_default_and_shrink() {
    let (_broker, mut client) = start(&[], &[]);
    for (operation, items, expected) in
        [(APPEND, "compact,delete", "delete,compact@1"), (SUBTRACT, "delete", "compact@1"), (SUBTRACT, "compact", "@1")]
    {
        assert_eq!(edit(&mut client, ORDERS, &[(operation, "cleanup.policy", Some(items))]), Ok(()));
        assert_eq!(value(&mut client, ORDERS, "cleanup.policy"), expected);
    }
}

#[test]
fn a_bad_edit_gets_kafkas_code_and_changes_nothing() {
    let (_broker, mut client) = start(&[], &[]);
    let good = (SET, "retention.bytes", Some("1"));
    let cases: &[(Resource, &[Operation], ResponseError)] = &[
        (ORDERS, &[good, (SET, "nope", Some("1"))], InvalidConfig),
        (ORDERS, &[good, (SET, "compression.type", Some("gzip"))], InvalidConfig),
        (ORDERS, &[good, (APPEND, "retention.ms", Some("1"))], InvalidConfig),
        (ORDERS, &[good, (SET, "retention.ms", None)], InvalidRequest),
        (ORDERS, &[good, (9, "retention.ms", Some("1"))], InvalidRequest),
        (ORDERS, &[good, good], InvalidRequest),
        ((2, "absent"), &[good], UnknownTopicOrPartition),
        ((2, ""), &[good], InvalidRequest),
        (BROKER, &[(SET, "node.id", Some("1"))], InvalidRequest),
        (BROKER, &[(SET, "max.connections", Some("1"))], InvalidRequest),
        (CLUSTER, &[(SET, "log.retention.ms", Some("x"))], InvalidRequest),
        (CLUSTER, &[(APPEND, "log.retention.ms", Some("1"))], InvalidConfig),
    ];
    for &(resource, operations, error) in cases {
        assert_eq!(edit(&mut client, resource, operations), Err(error), "{operations:?}");
    }
    let resources = vec![
        editing(ORDERS, &[good]),
        editing(BROKER, &[(SET, "num.io.threads", Some("4"))]),
        editing(ORDERS, &[good]),
    ];
    let reply = client.call(0, &IncrementalAlterConfigsRequest::default().with_resources(resources));
    let outcomes: Vec<_> = reply.responses.iter().map(|response| outcome(response.error_code)).collect();
    assert_eq!(outcomes, [Err(InvalidRequest), Ok(()), Err(InvalidRequest)]);
    assert_eq!(value(&mut client, ORDERS, "retention.bytes"), "-1@5");
}

#[test]
fn resources_are_listed_by_type() {
    let (_broker, mut client) = start(&[], &[]);
    let mut list = |version, kinds: &[i8]| {
        let reply = client.call(version, &ListConfigResourcesRequest::default().with_resource_types(kinds.into()));
        let names: Vec<_> = reply.config_resources.iter().map(|resource| resource.resource_name.as_str()).collect();
        outcome(reply.error_code).map(|()| names.join(" "))
    };
    assert_eq!(list(0, &[]).as_deref(), Ok(""));
    assert_eq!(list(1, &[]).as_deref(), Ok("1 orders"));
    assert_eq!(list(1, &[2, 32]).as_deref(), Ok("orders"));
    assert_eq!(list(1, &[3]), Err(UnsupportedVersion));
}

#[test]
fn an_unsafe_setting_stops_the_start_with_one_line_and_no_files() {
    let mut broker = Broker::prepare(&["listeners=SASL_SSL://127.0.0.1:0"]);
    let refusal = broker.try_launch().unwrap_err();
    assert_eq!((refusal.status.code(), refusal.stderr.lines().count()), (Some(1), 1));
    assert!(refusal.stderr.contains("no TLS or SASL"), "{}", refusal.stderr);
    assert!(!broker.data_dir().exists());
}

#[test]
fn kafkas_sample_passes_the_check_and_overrides_beat_it() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/kafka-sample.properties");
    let arguments = ["serve", sample, "--check", "--override", "num.partitions=3"];
    let output = Command::new(env!("CARGO_BIN_EXE_penstock")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("\nnum.partitions=3\n"));
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("num.io.threads").count(), 1);
}
