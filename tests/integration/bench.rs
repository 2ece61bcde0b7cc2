//! `penstock bench` against the real broker.

use crate::harness::{Batch, Broker, Client, wait_until};
use kafka_protocol::messages::MetadataRequest;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::{
    fs,
    net::{SocketAddr, TcpListener},
    process::{Child, Command, Stdio},
};

const SMALL: &str = "--partitions 4 --producers 3 --batch-records 5 --record-size 200 --warmup 0";

/// A run under way.
pub struct Bench(Option<Child>);

pub struct Outcome {
    passed: bool,
    report: Value,
    stderr: String,
}

impl Bench {
    pub fn start(address: SocketAddr, options: &str) -> Self {
        let child = Command::new(env!("CARGO_BIN_EXE_penstock"))
            .args(["bench", "--json", "--bootstrap-server", &address.to_string()])
            .args(SMALL.split(' ').chain(options.split(' ')))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        Self(Some(child.unwrap()))
    }

    pub fn finish(mut self) -> Outcome {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let report = serde_json::from_slice(&output.stdout).unwrap_or_default();
        Outcome { passed: output.status.success(), report, stderr: String::from_utf8(output.stderr).unwrap() }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn expect_pass(self) -> Value {
        assert!(self.passed && self.report["passed"] == true, "{}{:#}", self.stderr, self.report);
        self.report
    }

    #[track_caller]
    fn expect_failure(self, message: &str) -> Value {
        assert!(!self.passed && self.stderr.contains(message), "{}{:#}", self.stderr, self.report);
        self.report
    }
}

fn topics(client: &mut Client) -> Vec<String> {
    let reply = client.call(12, &MetadataRequest::default().with_topics(None));
    reply.topics.into_iter().filter_map(|topic| Some(topic.name?.to_string())).collect()
}

/// Waits until every partition of `load` has grown.
fn wait_for_records(broker: &Broker) {
    let mut client = broker.client();
    for partition in 0..4 {
        let end = client.list_offset("load", partition, -1).unwrap_or(0);
        wait_until("more records", || client.list_offset("load", partition, -1).is_ok_and(|now| now > end));
    }
}

/// A broker that comes back on the same port.
fn restartable_broker() -> Broker {
    let mut broker = Broker::start(&[]);
    broker.set(&format!("listeners=PLAINTEXT://{}", broker.address()));
    broker
}

#[test]
fn every_kind_of_load_passes_and_leaves_no_topic() {
    let broker = Broker::start(&[]);
    let loads = [
        "--compression none --request-batches 3 --key-size 8",
        "--compression gzip --acks 1",
        "--compression snappy --acks 0 --rate 2000",
        "--compression lz4 --topic-config message.timestamp.type=LogAppendTime",
        "--compression zstd --readers 3 --consumers 2",
    ];
    for run in loads.map(|load| Bench::start(broker.address(), &format!("--duration 1s {load}"))) {
        let report = run.finish().expect_pass();
        assert!(report["delivered"]["latency_us"]["p99"].as_u64() > Some(0), "{report:#}");
    }
    assert_eq!(topics(&mut broker.client()), [""; 0]);
}

#[test]
fn a_fixed_rate_adds_what_it_schedules_to_a_topic_that_exists_and_stays() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    client.create_topic("load", 2, &[]);
    assert_eq!(client.produce("load", 0, Batch::of(["earlier"]).encode()), Ok(0));
    let report = Bench::start(broker.address(), "--topic load --duration 1s --rate 300").finish().expect_pass();
    let [sent, unsent] = ["records_sent", "records_unsent"].map(|name| report[name].as_u64().unwrap() as usize);
    assert_eq!(sent + unsent, 300);
    assert_eq!(client.values("load", 0).len() + client.values("load", 1).len(), 1 + sent);
}

#[test]
fn a_backlog_of_a_given_size_is_drained_whole_from_the_disk_also_beside_producers() {
    let mut broker = Broker::start(&["store.extent.bytes=1048576"]);
    let write = "--topic backlog --keep-topic --consumers 0 --records 20k --duration 1h --request-batches 4";
    assert_eq!(Bench::start(broker.address(), write).finish().expect_pass()["records_sent"], 20_000);
    broker.kill_and_restart();
    let drain = |options: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.args(["bench", "--json", "--drain", "-b", &broker.address().to_string()]).args(options.split(' '));
        Bench(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())).finish()
    };
    assert_eq!(drain("--topic backlog --only 3,1").report["records"], 10_000);
    let _live = Bench::start(broker.address(), "--topic load --duration 1h --rate 2000");
    wait_for_records(&broker);
    for options in ["--topic backlog", "--topic backlog --consumers 3"] {
        let Outcome { passed, report, stderr } = drain(options);
        assert!(passed && report["records"] == 20_000 && report["batches"] == 4000, "{stderr}{report:#}");
    }
    drain("--topic backlog --only 4").expect_failure("has no partition 4");
    drain("--topic missing").expect_failure("there is no topic missing");
}

#[test]
fn it_rides_out_a_crash() {
    let mut broker = restartable_broker();
    let run = Bench::start(broker.address(), "--topic load --duration 4s");
    wait_for_records(&broker);
    broker.kill_and_restart();
    assert!(run.finish().expect_pass()["retries"].as_u64() > Some(0));
}

#[test]
fn it_fails_when_the_broker_forgets_acknowledged_records() {
    let mut broker = restartable_broker();
    let run = Bench::start(broker.address(), "--topic load --duration 30s --rate 2000");
    wait_for_records(&broker);
    broker.kill();
    let backup: Vec<_> = broker.files().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    broker.launch();
    // Past all that can have been in flight, so that some of what follows is acknowledged.
    (0..20).for_each(|_| wait_for_records(&broker));
    broker.kill();
    broker.files().iter().for_each(|path| fs::remove_file(path).unwrap());
    backup.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    broker.launch();
    run.finish().expect_failure("lost records");
}

#[test]
fn it_fails_on_a_record_that_it_did_not_send() {
    let broker = Broker::start(&[]);
    let run = Bench::start(broker.address(), "--topic load --duration 4s --rate 500");
    wait_for_records(&broker);
    broker.client().produce("load", 1, Batch::of(["stranger"]).encode()).unwrap();
    assert_eq!(run.finish().expect_failure("not every record arrived")["faults"]["foreign"], 1);
}

#[test]
fn it_gives_up_on_a_broker_that_stays_away() {
    let mut broker = Broker::start(&[]);
    let run = Bench::start(broker.address(), "--topic load --duration 1h --rate 500 --timeout 4s");
    wait_for_records(&broker);
    broker.kill();
    run.finish().expect_failure("gave up after 4s");
}

#[test]
fn an_interrupted_run_deletes_its_topic() {
    let broker = Broker::start(&[]);
    let run = Bench::start(broker.address(), "--topic load --duration 1h --rate 500");
    wait_for_records(&broker);
    kill_process(Pid::from_child(run.0.as_ref().unwrap()), Signal::INT).unwrap();
    run.finish().expect_failure("interrupted");
    assert_eq!(topics(&mut broker.client()), [""; 0]);
}

#[test]
fn a_listener_that_never_answers_and_a_bad_option_are_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    Bench::start(address, "--timeout 1s").finish().expect_failure(&format!("{address} did not answer"));
    Bench::start(address, "--in-flight 6").finish().expect_failure("--in-flight may be up to 5");
}
