//! `--log-format json`.

use crate::harness::Broker;
use serde_json::Value;
use std::net::TcpListener;

#[test]
fn each_line_is_an_object_and_so_is_the_error_that_ends_the_process() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("admin.listener={}", holder.local_addr().unwrap());
    let broker = Broker::prepare(&[&taken, "colour\"s=blue"]);
    let output = broker.command(&["serve", "--log-format", "json"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));

    let log = String::from_utf8(output.stderr).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["target"].is_string()), "{log}");
    let has = |level: &str, text: &str| {
        lines.iter().any(|line| line["level"] == level && line["message"].as_str().unwrap().contains(text))
    };
    assert!(has("WARN", "colour\"s") && has("ERROR", "set admin.listener to another address"), "{log}");
}
