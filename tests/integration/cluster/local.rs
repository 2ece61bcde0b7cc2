//! `penstock cluster --local`.

use crate::harness::{Batch, Client, PATIENCE, Router, topic_name, wait_for};
use kafka_protocol::messages::{MetadataRequest, metadata_request::MetadataRequestTopic};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use std::{
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

/// The command, in a process group of its own as under a shell.
struct Trial {
    child: Child,
    lines: Receiver<String>,
}

fn command(dir: &Path, nodes: &str, port: u16) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.args(["cluster", "--local", nodes, "--port", &port.to_string()]).current_dir(dir).stdin(Stdio::null());
    command
}

impl Trial {
    fn start(dir: &Path, port: u16) -> Self {
        let mut child = command(dir, "3", port).process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || stdout.lines().map_while(Result::ok).for_each(|line| _ = sender.send(line)));
        Self { child, lines }
    }

    #[track_caller]
    fn line_with(&self, text: &str) -> String {
        loop {
            match self.lines.recv_timeout(PATIENCE).expect(text) {
                line if line.contains(text) => return line,
                _ => {}
            }
        }
    }

    #[track_caller]
    fn expect_clean_end(&mut self, port: u16) {
        assert!(wait_for("the cluster to stop", || self.child.try_wait().unwrap()).success());
        wait_for("its ports", || (port..port + 3).all(is_free).then_some(()));
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.wait();
        }
    }
}

fn is_free(port: u16) -> bool {
    TcpListener::bind(address(port)).is_ok()
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

#[test]
fn a_trial_cluster_outlives_a_node_and_keeps_its_data() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // Below the ports that the kernel hands out.
    let all_free = |port: &u16| [0, 1, 2, 100, 101, 102].iter().all(|step| is_free(port + step));
    let port = wait_for("free ports", || Some(fastrand::u16(20_000..30_000)).filter(all_free));
    let router = Router::new((1..).zip((port..port + 3).map(address)).collect());

    let mut trial = Trial::start(dir.path(), port);
    let pid = trial.line_with("Node 2 ").split(", ").find_map(|part| part.strip_prefix("pid ")?.parse().ok());
    let expected = format!("bootstrap.servers={},{},{}", address(port), address(port + 1), address(port + 2));
    assert!(trial.line_with("bootstrap.servers").ends_with(&expected));
    let mut client = Client::connect(address(port));
    assert_eq!(client.call(12, &MetadataRequest::default()).brokers.len(), 3);
    let topic = MetadataRequestTopic::default();
    let create = MetadataRequest::default().with_topics(Some(vec![topic.with_name(Some(topic_name("t")))]));
    client.call(12, &create);
    assert_eq!(wait_for("the topic", || router.state_at(1, "t", 0)).replicas.len(), 3);
    let producer = router.producer_id();
    router.produce("t", 0, Batch::of(["before"]).from_producer(producer, 0, 0).encode());

    kill_process(Pid::from_raw(pid.unwrap()).unwrap(), Signal::KILL).unwrap();
    assert!(trial.line_with("has ended").ends_with("node-2/server.properties"));
    router.produce("t", 0, Batch::of(["after"]).from_producer(producer, 0, 1).encode());
    // Ctrl-C reaches the whole group.
    kill_process_group(Pid::from_child(&trial.child), Signal::INT).unwrap();
    trial.expect_clean_end(port);

    let refusal = |nodes| String::from_utf8(command(dir.path(), nodes, port).output().unwrap().stderr).unwrap();
    assert!(refusal("5").contains("use --local 3"));
    let squatter = TcpListener::bind(address(port + 1)).unwrap();
    assert!(refusal("3").contains(&format!("cannot listen on {}", address(port + 1))));
    drop(squatter);

    let mut trial = Trial::start(dir.path(), port);
    trial.line_with("bootstrap.servers");
    assert_eq!(router.values("t", 0), ["before", "after"]);
    kill_process(Pid::from_child(&trial.child), Signal::TERM).unwrap();
    trial.expect_clean_end(port);
}
