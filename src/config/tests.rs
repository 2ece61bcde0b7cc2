use super::key::Class;
use super::settings::Machine;
use super::table::{BROKER, TOPIC};
use super::*;
use crate::types::BrokerId;
use std::{path::Path, time::Duration};

const SAMPLE: &str = include_str!("../../tests/fixtures/kafka-sample.properties");
const BROKER_SAMPLE: &str = include_str!("../../tests/fixtures/kafka-broker.properties");
const CONTROLLER_SAMPLE: &str = include_str!("../../tests/fixtures/kafka-controller.properties");
const HOUR: Duration = Duration::from_secs(3600);

/// Loads a file. Notices and the error come back as the operator reads them.
fn load(bytes: impl AsRef<[u8]>, overrides: &[&str]) -> Result<(Settings, Vec<String>), String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let overrides: Vec<_> = overrides.iter().map(|&text| text.to_owned()).collect();
    let text = |message: &dyn ToString| message.to_string().replace(&format!("{}, ", file.path().display()), "");
    let (settings, notices) = Settings::load(Some(file.path()), &overrides).map_err(|error| text(&error))?;
    Ok((settings, notices.iter().map(|notice| text(notice)).collect()))
}

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn addresses(settings: &Settings) -> Vec<String> {
    let show =
        |l: &Listener| format!("{} {} {} {} {}", l.name, l.bind_host, l.port, l.advertised_host, l.advertised_port);
    settings.listeners.iter().map(show).collect()
}

#[test]
fn every_default_passes_its_own_check_and_every_key_says_what_it_does() {
    for key in BROKER.keys.iter().chain(&TOPIC.keys) {
        assert_ne!(key.class, Class::Honoured(""), "{}", key.name);
        assert!(key.synonyms.iter().all(|name| BROKER.get(name).is_some()), "{}", key.name);
        if let Some(default) = key.default {
            assert_eq!(key.accept(default).as_deref(), Ok(default), "{}", key.name);
        }
    }
}

#[test]
fn no_file_means_loopback_and_a_local_directory() {
    let (settings, notices) = Settings::load(None, &[]).unwrap();
    assert_eq!(addresses(&settings), ["PLAINTEXT 127.0.0.1 9092 127.0.0.1 9092"]);
    assert_eq!(settings.log_dirs[0], std::env::current_dir().unwrap().join("data"));
    assert_eq!((settings.node_id, &settings.metadata_dir, notices), (BrokerId(1), &None, vec![]));
}

#[test]
fn kafkas_sample_loads_with_one_notice_however_it_was_saved() {
    for text in [SAMPLE.into(), SAMPLE.replace('\n', "\r\n"), SAMPLE.replace('\n', "\r"), format!("\u{feff}{SAMPLE}")] {
        let (settings, notices) = load(text, &["num.partitions=3"]).unwrap();
        assert_eq!(addresses(&settings), ["PLAINTEXT 0.0.0.0 9092 localhost 9092"]);
        assert_eq!(settings.log_dirs[0], Path::new("/tmp/kraft-combined-logs"));
        assert_eq!((settings.default_partitions, settings.send_buffer_bytes), (3, Some(102400)));
        assert!(matches!(&notices[..], [one] if one.contains("num.network.threads, num.io.threads")), "{notices:?}");
    }
    assert_eq!(load("\u{feff}node.id=7", &[]).unwrap().0.node_id, BrokerId(7));
}

#[test]
fn roles_decide_which_listeners_a_node_has() {
    let controller = |settings: &Settings| {
        settings.controller_listener.as_ref().map(|l| format!("{} {} {}", l.bind_host, l.advertised_host, l.port))
    };
    let bootstrap = [QuorumAddress { id: None, host: "localhost".into(), port: 9093 }];
    let broker = load(BROKER_SAMPLE, &[]).unwrap().0;
    assert_eq!((broker.is_broker, broker.is_controller, controller(&broker)), (true, false, None));
    assert_eq!((&broker.quorum[..], broker.peer_listener.as_str()), (&bootstrap[..], "PLAINTEXT"));
    let only = load(CONTROLLER_SAMPLE, &[]).unwrap().0;
    assert_eq!((only.is_broker, only.listeners.len()), (false, 0));
    assert_eq!(controller(&only).unwrap(), "0.0.0.0 localhost 9093");
    let voters = ["controller.quorum.voters=1@one:9093,2@two:9093", "advertised.listeners="];
    let (voter, notices) = load(SAMPLE, &voters).unwrap();
    assert_eq!((controller(&voter).unwrap().as_str(), voter.quorum.len()), ("0.0.0.0 one 9093", 2));
    assert!(notices.last().unwrap().contains("with one replica"), "{notices:?}");
    let sole = load("controller.quorum.voters=1@a:1\noffsets.topic.replication.factor=3", &[]).unwrap().0;
    assert!(sole.is_alone() && sole.quorum.is_empty() && sole.groups.offsets_replication_factor.is_none());

    let both = "listeners=PLAINTEXT://:1,CONTROLLER://:2";
    assert!(load(BROKER_SAMPLE, &[both]).unwrap_err().contains("process.roles lacks controller"));
    assert!(load(CONTROLLER_SAMPLE, &[both]).unwrap_err().contains("process.roles lacks broker"));
    let secure = "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SSL";
    assert!(load(BROKER_SAMPLE, &[secure]).unwrap_err().contains("listener CONTROLLER uses SSL"));
}

#[test]
fn throttles_and_durability_follow_the_levels() {
    let settings = Settings::from_pairs(&[("durability", "buffered")]).unwrap();
    let none = &Overrides::new();
    let topic = |pairs: &[_]| TopicConfig::resolve(&settings, none, none, &overrides(pairs));
    assert!(topic(&[]).buffered);
    assert!(!topic(&[("durability", "synced")]).buffered && !topic(&[("flush.messages", "1")]).buffered);
    let moving = topic(&[
        ("leader.replication.throttled.replicas", "0:1, 2:3"),
        ("follower.replication.throttled.replicas", "*"),
    ]);
    assert!(moving.leader_throttled.contains(2, BrokerId(3)) && !moving.leader_throttled.contains(0, BrokerId(3)));
    assert!(
        moving.follower_throttled.contains(9, BrokerId(9)) && !topic(&[]).leader_throttled.contains(0, BrokerId(1))
    );
    let rate = |bytes| overrides(&[("leader.replication.throttled.rate", bytes)]);
    assert_eq!(
        ThrottleRates::resolve(&settings, &rate("5"), &rate("7")),
        ThrottleRates { leader: Some(7), follower: None, mover: None }
    );
}

#[test]
fn the_syntax_is_javas() {
    type Pairs = &'static [(&'static str, &'static str)];
    let cases: &[(&[u8], Pairs)] = &[
        (b"a:1\nb 2\n  c = 3 \nd = = 4\ne", &[("a", "1"), ("b", "2"), ("c", "3 "), ("d", "= 4"), ("e", "")]),
        (b"# one \\\n! two\na=b#c", &[("a", "b#c")]),
        (b"a=1,\\\r\n   #2\\\\\nb=x\\ \nc=\\\n\nd=\\", &[("a", "1,#2\\"), ("b", "x "), ("c", ""), ("d", "")]),
        (b"a\\=\\ b=C:\\data\\t\\u00e9\\uD83D\\uDE00", &[("a= b", "C:data\té😀")]),
        (b"a=\\u00\\\n  41", &[("a", "A")]),
        (b"a=\xe9", &[("a", "é")]),
        (b"a=\xc3\xa9", &[("a", "é")]),
    ];
    for (bytes, expected) in cases {
        let entries = properties::parse(Path::new("file"), bytes).unwrap();
        assert_eq!(entries.iter().map(|entry| (&*entry.key, &*entry.value)).collect::<Vec<_>>(), *expected);
    }
}

#[test]
fn what_is_wrong_or_unsafe_to_ignore_stops_the_start() {
    let cases = [
        ("n\0o\0d\0e\0", "UTF-16"),
        ("\n\nlog.dirs=C:\\users", "line 3: \\u must be followed"),
        ("a=\\\nb\nlog.dirs=/data # fast", "line 3: log.dirs=/data # fast is not valid: a comment needs"),
        ("log.dirs=\"/data\"", "line 1: log.dirs=\"/data\" is not valid: quotes"),
        ("log.dirs=~/data", "no shell expands"),
        ("log.dirs=${HOME}/data", "a reference is written"),
        ("log.dirs=${env:HOME}", "config.providers does not list env"),
        ("log.dirs=", "expected a directory"),
        ("log.dirs=/a,~/b", "no shell expands"),
        ("node.id\u{a0}=2", "node.id\\u{a0}"),
        ("num.io.threads=0", "at least 1"),
        ("message.max.bytes=1MB", "no unit"),
        ("message.max.bytes=2147483648", "no larger than 2147483647"),
        ("delete.topic.enable=no", "true or false"),
        ("log.retention.hours=0", "use -1"),
        ("log.retention.huors=-1", "did you mean log.retention.hours?"),
        ("retention.ms=-1", "did you mean log.retention.ms?"),
        ("KAFKA_LOG_DIRS=/data", "did you mean log.dirs?"),
        ("export log.dirs=/data", "did you mean log.dirs?"),
        ("authoriser.class.name=x", "did you mean authorizer.class.name?"),
        ("authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "no ACLs"),
        ("ssl.keystore.password=secret", "ssl.keystore.password=(hidden) is not supported"),
        ("listener.name.inner.plain.sasl.jaas.config=secret", "=(hidden) is not supported"),
        ("listener.name.plaintext.max.connections=5", "cannot be set for one listener"),
        ("listeners=SSL://:9093", "listener SSL uses SSL"),
        ("listeners=IN://:1\nlistener.security.protocol.map=in:sasl_ssl", "listener IN uses SASL_SSL"),
        ("listeners=IN://:1", "add IN:PLAINTEXT"),
        ("listeners=localhost:9092", "expected NAME://host:port"),
        ("listeners=PLAINTEXT://:1,C://:1\ncontroller.listener.names=C", "port 1 is used twice"),
        ("listeners=C://:1\ncontroller.listener.names=C", "none of them is for clients"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "cannot connect to 0.0.0.0"),
        ("advertised.listeners=OTHER://a:1", "none named OTHER"),
        ("process.roles=", "expected broker, controller or"),
        ("process.roles=broker", "set controller.quorum.bootstrap.servers"),
        ("controller.quorum.voters=1@a:1,2@b:1", "set node.id"),
        ("node.id=1\ncontroller.quorum.voters=1@a:1,2@b:1", "needs a listener for the quorum"),
        ("controller.quorum.bootstrap.servers=a:1", "needs a listener for the quorum"),
        ("controller.quorum.voters=2@a:1", "its id, 1, is not listed"),
        ("controller.quorum.voters=1@a:1,b:1", "b:1 should be written id@host:port"),
        ("controller.quorum.voters=1@a:1,1@b:1", "the id 1 is used twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "a:1 is used twice"),
        ("controller.quorum.voters=1@0.0.0.0:1", "cannot connect to 0.0.0.0"),
        ("controller.quorum.bootstrap.servers=1@a:1", "should be written host:port"),
        ("node.id=1\nprocess.roles=broker\ncontroller.quorum.voters=1@a:1", "process.roles lacks controller"),
        ("node.id=2\nprocess.roles=broker\ncontroller.quorum.voters=1@a:1", "could not reach this one"),
        ("inter.broker.listener.name=INNER", "not the controller's: PLAINTEXT"),
        ("broker.heartbeat.interval.ms=3000", "below broker.session.timeout.ms, which is 3000"),
        ("broker.session.timeout.ms=100", "above broker.heartbeat.interval.ms, which is 500"),
        ("replica.selector.class=a.B", "plugins"),
        ("node.id=1\nbroker.id=2", "must equal node.id"),
        ("create.topic.policy.class.name=a.B", "plugins"),
        ("config.providers=v\nconfig.providers.v.class=a.Vault", "plugins"),
        ("remote.log.storage.system.enable=TRUE", "no remote storage"),
        ("compression.type=zstd", "on the producer"),
        ("durability=none", "expected synced or buffered"),
        ("shards=2\nmemory.bytes=67108863", "at least 67108864"),
    ];
    for (text, expected) in cases {
        let error = load(text, &[]).expect_err(text);
        assert!(error.contains(expected) && !error.contains("secret") && !error.contains('\n'), "{text}: {error}");
    }
    assert_eq!(load("", &["shards"]).unwrap_err(), "--override: shards should be written key=value");
}

#[test]
fn harmless_oddities_get_a_notice() {
    let text = "num.partitons=2\nbroker.id=3\nbroker.id=4\nmetric.reporters=a.B\nzookeeper.connect=a:1\n\
                ssl.client.auth=none\nauthorizer.class.name=\ncluster.colour=blue";
    let (settings, notices) = load(text, &[]).unwrap();
    assert_eq!(settings.node_id, BrokerId(4));
    let expected = [
        "line 3: broker.id is set again, and this value wins",
        "line 1: num.partitons is not a known setting and is ignored; did you mean num.partitions?",
        "metric.reporters: There is no JVM, so JMX dashboards and metrics reporters get no data; scrape admin.listener",
        "line 8: cluster.colour is not a known setting and is ignored",
        "These settings have no effect here: zookeeper.connect",
    ];
    assert_eq!(notices, expected);
    assert!(load("# nothing\n", &[]).unwrap().1[0].ends_with("sets nothing, so the defaults apply"));
}

#[test]
fn providers_read_files_directories_and_the_environment() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("node"), "id=5\n").unwrap();
    std::fs::write(dir.path().join("count"), "12\n").unwrap();
    let (dir, package) = (dir.path().display(), "org.apache.kafka.common.config.provider");
    let text = format!(
        "config.providers=f,d,e\nconfig.providers.f.class={package}.FileConfigProvider\n\
         config.providers.d.class={package}.DirectoryConfigProvider\nconfig.providers.e.class={package}.EnvVarConfigProvider\n\
         node.id=${{f:{dir}/node:id}}\nnum.partitions=${{d:{dir}:count}}\nbroker.rack=r-${{e:PATH}}-${{f:{dir}/node:id}}"
    );
    let (settings, notices) = load(&text, &[]).unwrap();
    assert_eq!((settings.node_id, settings.default_partitions, notices), (BrokerId(5), 12, vec![]));
    assert_eq!(settings.rack, Some(format!("r-{}-5", std::env::var("PATH").unwrap())));
    let error = load(&text, &[&format!("node.id=${{f:{dir}/node:absent}}")]).unwrap_err();
    assert!(error.ends_with("has no key absent"), "{error}");
}

fn on_machine(cores: usize, memory_mib: usize, pairs: &[(&str, &str)]) -> Settings {
    let machine = Machine { cores, memory_bytes: memory_mib << 20, name: "box".into(), working_dir: "/".into() };
    Settings::for_machine(pairs, &machine).unwrap()
}

#[test]
fn listeners_advertise_an_address_that_clients_can_use() {
    let listen = |pairs: &[_]| addresses(&on_machine(1, 1024, pairs));
    assert_eq!(listen(&[("listeners", "plaintext://:1")]), ["PLAINTEXT 0.0.0.0 1 box 1"]);
    assert_eq!(listen(&[("listeners", "PLAINTEXT://[::]:1")]), ["PLAINTEXT :: 1 box 1"]);
    assert_eq!(listen(&[("listeners", "PLAINTEXT://[::1]:0")]), ["PLAINTEXT ::1 0 ::1 0"]);
    assert_eq!(listen(&[("advertised.listeners", "PLAINTEXT://far:2")]), ["PLAINTEXT 0.0.0.0 9092 far 2"]);
}

#[test]
fn memory_and_shards_follow_the_machine() {
    let size = |cores, memory_mib, pairs: &[_]| {
        let settings = on_machine(cores, memory_mib, pairs);
        (settings.shards, settings.memory_bytes >> 20)
    };
    assert_eq!(size(4, 8192, &[]), (4, 2048));
    assert_eq!(size(2, 65536, &[]), (2, 2048));
    assert_eq!(size(64, 512, &[]), (4, 128));
    assert_eq!(size(2, 512, &[("shards", "8")]), (8, 256));
    assert_eq!(size(8, 8192, &[("memory.bytes", "67108864")]), (2, 64));
}

#[test]
fn a_topic_takes_each_value_from_the_strongest_level() {
    let settings = Settings::from_pairs(&[("log.retention.hours", "5")]).unwrap();
    let none = &Overrides::new();
    let cluster = &overrides(&[("log.retention.ms", "3600000")]);
    let broker = &overrides(&[("log.retention.ms", "7200000")]);
    let check = |cluster, broker, topic: &Overrides| {
        let all = describe_topic(&settings, cluster, broker, topic);
        let described = all.iter().find(|described| described.name == "retention.ms").unwrap();
        let retention = TopicConfig::resolve(&settings, cluster, broker, topic).retention;
        assert_eq!(described.value, Some(retention.map_or("-1".into(), |time| time.as_millis().to_string())));
        (retention, described.source, described.synonyms.len())
    };
    assert_eq!(check(none, none, none), (Some(5 * HOUR), Source::Default, 0));
    assert_eq!(check(cluster, none, none), (Some(HOUR), Source::Cluster, 3));
    assert_eq!(check(cluster, broker, none), (Some(2 * HOUR), Source::Broker, 4));
    assert_eq!(check(cluster, broker, &overrides(&[("retention.ms", " -1")])), (None, Source::Topic, 5));

    let for_ever = Settings::from_pairs(&[("log.retention.minutes", "-1"), ("log.retention.hours", "1")]).unwrap();
    assert_eq!(TopicConfig::resolve(&for_ever, none, none, none).retention, None);
}

#[test]
fn admin_clients_may_set_only_what_takes_effect_or_is_harmless() {
    let topic = |key, value| validate_topic(&overrides(&[(key, value)]));
    let broker = |key, value| validate_broker(&overrides(&[(key, value)]));
    assert_eq!(topic("cleanup.policy", "compact, delete"), Ok(()));
    let lags = |min: &str| [("min.compaction.lag.ms".into(), min.into()), ("max.compaction.lag.ms".into(), "5".into())];
    assert_eq!(["5", "6"].map(|min| validate_topic(&lags(min).into()).is_ok()), [true, false]);
    assert_eq!(topic("leader.replication.throttled.replicas", "0:1,1:2"), Ok(()));
    assert_eq!(broker("num.io.threads", "4"), Ok(()));
    assert!(matches!(topic("cleanup.policy", "shred"), Err(ConfigError::Invalid { .. })));
    assert!(matches!(topic("min.cleanable.dirty.ratio", "1.5"), Err(ConfigError::Invalid { .. })));
    assert!(matches!(topic("remote.storage.enable", "true"), Err(ConfigError::Unsupported { .. })));
    assert!(matches!(topic("log.retention.ms", "1"), Err(ConfigError::Unknown { nearest: Some("retention.ms"), .. })));
    assert!(matches!(broker("max.connections", "4"), Err(ConfigError::NotDynamic { .. })));
    assert!(matches!(broker("log.retention.hours", "4"), Err(ConfigError::NotDynamic { .. })));
}

proptest::proptest! {
    #[test]
    fn no_text_makes_the_parser_panic(text in r"[a=: \\u0fD\n\r#é]{0,24}") {
        let _ = properties::parse(Path::new("file"), text.as_bytes());
    }

    /// A value that passes its row's check can be read as its field's type.
    #[test]
    fn no_value_makes_loading_panic(
        row in 0..BROKER.keys.iter().position(|key| key.name == "log.segment.bytes").unwrap(),
        value in r"-?[0-9]{1,19}|-?[01]|[a-z:,/@\[\]]{0,6}",
    ) {
        if let Ok(settings) = Settings::from_pairs(&[(BROKER.keys[row].name, &value)]) {
            let none = &Overrides::new();
            TopicConfig::resolve(&settings, none, none, none);
        }
    }
}
