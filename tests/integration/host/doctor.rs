//! `penstock doctor`.

use super::machine::{HUGE_PAGES, Machine, NVME, Run, SDA, SDZ, SWAP, affinity, governor};
use crate::harness::{Batch, Broker, Cluster};
use serde_json::Value;
use std::{collections::BTreeSet, fs, os::unix::fs::symlink, thread, time::Duration};

const STATUSES: [&str; 4] = ["ok", "note", "warning", "failure"];
/// These depend on the real host even with `--root`.
const MEASURED: [&str; 4] = ["open-files", "address-space", "locked-memory", "sync-latency"];

struct Report(Vec<Value>);

impl Report {
    /// Also checks what holds for every report.
    #[track_caller]
    fn new(run: Run) -> Self {
        let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{}", run.stderr));
        let findings = report["findings"].as_array().unwrap().clone();
        for finding in &findings {
            assert!(!text(finding, "found").is_empty() && !text(finding, "why").is_empty(), "{finding}");
            assert_eq!(text(finding, "remedy").is_empty(), finding["status"] == "ok", "{finding}");
        }
        let rank = |finding: &Value| STATUSES.iter().position(|status| finding["status"] == *status).unwrap();
        let worst = findings.iter().map(rank).max().unwrap();
        assert_eq!((text(&report, "status"), run.status), (STATUSES[worst], [0, 0, 3, 4][worst]));
        Self(findings)
    }

    #[track_caller]
    fn on(machine: &Machine) -> Self {
        Self::new(machine.run(&["doctor", "--json"]))
    }

    #[track_caller]
    fn of(broker: &Broker) -> Self {
        Self::new(Run::of(broker.command(&["doctor", "--json"])))
    }

    fn findings(&self, check: &str) -> Vec<&Value> {
        self.0.iter().filter(|finding| finding["check"] == check).collect()
    }

    /// `words` must be in what one finding says of its subject.
    #[track_caller]
    fn expect(&self, check: &str, status: &str, words: &str) {
        let says =
            |finding: &Value| format!("{}: {}", text(finding, "subject"), text(finding, "found")).contains(words);
        let findings = self.findings(check);
        assert!(findings.iter().any(|it| it["status"] == status && says(it)), "no {status} {words:?}: {findings:#?}");
    }

    fn complaints(&self) -> Vec<&str> {
        let bad = self.0.iter().filter(|finding| finding["status"] != "ok");
        bad.map(|finding| text(finding, "check")).filter(|check| !MEASURED.contains(check)).collect()
    }
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

#[test]
fn a_sound_host_passes_every_check_that_the_manual_lists() {
    let report = Report::on(&Machine::new());
    assert_eq!(report.complaints(), [""; 0]);

    let manual = include_str!("../../../docs/host.md");
    let table = manual.split_once("### The checks").unwrap().1.split("\n#").next().unwrap();
    let listed = BTreeSet::from_iter(table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
    assert_eq!(BTreeSet::from_iter(report.0.iter().map(|finding| text(finding, "check"))), listed);
}

#[test]
fn each_poor_kernel_setting_is_named_and_none_is_changed() {
    let mut machine = Machine::new();
    machine.broker.set("socket.send.buffer.bytes=1048576");
    machine.broker.set("memory.bytes=68719476736");
    for (file, text) in [
        ("proc/swaps", SWAP),
        (HUGE_PAGES, "always madvise [never]"),
        ("proc/sys/kernel/numa_balancing", "1"),
        ("proc/sys/net/ipv4/tcp_rmem", "4096\t87380\t262144"),
        ("proc/sys/net/core/somaxconn", "128"),
        ("proc/sys/net/ipv4/tcp_slow_start_after_idle", "1"),
        (&governor(5), "powersave"),
        (&affinity(42), "1"),
        (&format!("{NVME}/queue/scheduler"), "none [mq-deadline]"),
        ("sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet"),
    ] {
        machine.set(file, text);
    }
    let before = machine.settings();
    let report = Report::on(&machine);
    let warnings = [
        ("memory-maps", "is 65530, and this memory.bytes wants 131072"),
        ("swap", "vm.swappiness is 60, with swap on /dev/sdz2"),
        ("huge-pages", "never"),
        ("numa-balancing", "is 1, on 2 NUMA nodes"),
        ("socket-buffers", "net.core.wmem_max is 212992, and socket.send.buffer.bytes is 1048576"),
        ("socket-buffers", "net.ipv4.tcp_rmem is 4096 87380 262144"),
        ("listen-backlog", "is 128"),
        ("slow-start", "is 1"),
        ("cpu-governor", "performance and powersave"),
        ("interrupts", "eth0: 1 of 4 interrupt(s) may run off its NUMA node 1"),
        ("io-scheduler", "nvme0n1: the scheduler is mq-deadline"),
        ("clock-source", "hpet"),
    ];
    warnings.iter().for_each(|(check, words)| report.expect(check, "warning", words));
    assert_eq!(report.complaints(), warnings.map(|(check, _)| check));
    assert_eq!(machine.settings(), before);
    assert!(!machine.root.join("run").exists());

    let plain = machine.run(&["doctor"]).stdout;
    let swap = report.findings("swap")[0];
    let [found, why, remedy] = ["found", "why", "remedy"].map(|field| text(swap, field));
    assert!(plain.contains(&format!("WARN  swap: {found}\n        Why: {why}\n        Fix: {remedy}\n")), "{plain}");
    assert!(remedy.contains("with the same settings") && remedy.ends_with("proc/sys/vm/swappiness."), "{remedy}");
}

#[test]
fn what_a_container_hides_is_noted_and_not_passed() {
    let machine = Machine::new();
    for tree in ["proc", "sys"].map(|tree| machine.root.join(tree)) {
        fs::remove_dir_all(&tree).unwrap();
        fs::create_dir(&tree).unwrap();
    }
    let report = Report::on(&machine);
    for check in ["memory-maps", "socket-buffers", "interrupts", "clock-source", "filesystem", "raid", "shared-device"]
    {
        report.expect(check, "note", "not checked");
    }
}

#[test]
fn limits_are_judged_as_the_broker_will_raise_them() {
    let mut machine = Machine::new();
    machine.broker.set("memory.bytes=17179869184");
    machine.broker.set("replica.socket.zero.copy=true");
    let mut under = |limits: &str| {
        machine.broker.limit(limits);
        Report::on(&machine)
    };

    let report = under("-n 1000 && ulimit -S -n 100 && ulimit -l 1024 && ulimit -S -l 64 && ulimit -v 33554432");
    report.expect("open-files", "failure", "the limit is 1000, which leaves 792 for connections");
    report.expect("locked-memory", "warning", "1024 KiB, and replica.socket.zero.copy");
    report.expect("address-space", "warning", "32768 MiB");
    report.expect("io-uring", "ok", "");

    let report = under("-n 50 && ulimit -l 64 && ulimit -v 8388608");
    report.expect("open-files", "failure", "too low for the broker to start");
    report.expect("locked-memory", "failure", "needs 512 KiB");
    report.expect("address-space", "failure", "8192 MiB, and memory.bytes is 16384 MiB");
    report.expect("io-uring", "failure", "");
}

#[test]
fn unsafe_and_unusable_directories_are_told_apart() {
    let mut machine = Machine::new();
    machine.mount("flash", "259:1", "ext4", "rw,nobarrier");
    machine.mount("spinning", "8:0", "ext4", "rw,data=journal");
    machine.mount("remote", "0:50", "nfs4", "rw");
    fs::write(machine.broker.directory("file"), "").unwrap();
    symlink("nowhere", machine.broker.directory("link")).unwrap();
    machine.broker.use_directories(&["flash", "spinning", "remote", "new/data", "file", "file/data", "link/data"]);
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    machine.broker.set(&format!("metadata.log.dir={}", memory.path().display()));

    let report = Report::on(&machine);
    report.expect("filesystem", "failure", "flash with nobarrier");
    report.expect("direct-io", "warning", "spinning: with data=journal");
    report.expect("filesystem", "warning", "remote: nfs4");
    report.expect("filesystem", "note", "new/data: it does not exist yet, and would be on ext4, mounted at /");
    report.expect("direct-io", "ok", "new/data");
    report.expect("direct-io", "failure", "file failed: Not a directory");
    report.expect("filesystem", "failure", "file/data: cannot reach it");
    report.expect("filesystem", "failure", "link is a link to a path that does not exist");
    report.expect("filesystem", "failure", "tmpfs");
    assert!(!machine.broker.directory("new").exists());
}

#[test]
fn directories_that_serve_would_refuse_are_failures() {
    let mut broker = Broker::start(&[]);
    broker.stop();
    symlink("data", broker.directory("alias")).unwrap();
    fs::create_dir(broker.directory("kafka")).unwrap();
    fs::write(broker.directory("kafka/meta.properties"), "").unwrap();
    for (names, words) in [
        (["data", "alias"], "are the same directory"),
        (["data", "data/more"], "lies inside"),
        (["data", "kafka"], "holds Apache Kafka's data"),
    ] {
        broker.use_directories(&names);
        Report::of(&broker).expect("directories", "failure", words);
    }

    broker.use_directories(&["data"]);
    // Root can write any file, but not a folder.
    fs::remove_file(broker.directory("data/penstock.lock")).unwrap();
    fs::create_dir(broker.directory("data/penstock.lock")).unwrap();
    Report::of(&broker).expect("directories", "failure", "cannot write");
    broker.set("node.id=7");
    Report::of(&broker).expect("directories", "failure", "belongs to node 1, not 7");
}

#[test]
fn arrays_and_shared_drives_are_found_under_volumes() {
    let mut machine = Machine::new();
    machine.volume("md0", "9:0", ("md/level", "raid5"), &[SDA, &format!("{NVME}/nvme0n1p1")]);
    machine.volume("dm-0", "253:0", ("dm/uuid", "CRYPT-LUKS2-1"), &["sys/devices/virtual/block/md0"]);
    machine.volume("dm-1", "253:1", ("dm/uuid", "LVM-1"), &[&format!("{SDZ}/sdz1")]);
    machine.mount("array", "253:0", "xfs", "rw");
    machine.mount("system", "253:1", "xfs", "rw");
    machine.broker.use_directories(&["array", "spinning", "system"]);
    let report = Report::on(&machine);
    report.expect("raid", "warning", "array: md0 is a raid5 array");
    report.expect("raid", "ok", "system: dm-1");
    report.expect(
        "shared-device",
        "warning",
        &format!("sda shares a drive with {}", machine.broker.data_dir().display()),
    );
    report.expect("shared-device", "warning", "system: dm-1 shares a drive with the root file system");

    machine.volume("dm-2", "253:2", ("dm/uuid", "LVM-2"), &[SDZ, NVME]);
    machine.volume("dm-3", "253:3", ("dm/uuid", "mpath-3"), &[SDZ, NVME]);
    machine.mount("striped", "253:2", "xfs", "rw");
    machine.mount("paths", "253:3", "xfs", "rw");
    machine.set(&format!("{SDA}/device/model"), "PERC H730P Mini ");
    machine.broker.use_directories(&["striped", "paths", "spinning"]);
    machine.broker.set(&format!("metadata.log.dir={}", machine.broker.directory("array").display()));
    let report = Report::on(&machine);
    report.expect("raid", "warning", "striped: dm-2 is a volume over 2 devices");
    report.expect("raid", "ok", "paths");
    report.expect("raid", "warning", "spinning: sda is a RAID controller's volume");
    // Metadata may be on an array, and may share a drive.
    assert_eq!(report.findings("raid").len(), 3);
    report.expect("shared-device", "ok", "spinning");
    report.expect("direct-io", "ok", "array");
}

#[test]
fn a_thin_volume_on_one_drive_is_no_array() {
    let machine = Machine::new();
    machine.volume("dm-0", "253:0", ("dm/uuid", "LVM-1-tmeta"), &[SDA]);
    machine.volume("dm-1", "253:1", ("dm/uuid", "LVM-1-tdata"), &[SDA]);
    let halves = ["sys/devices/virtual/block/dm-0", "sys/devices/virtual/block/dm-1"];
    machine.volume("dm-2", "253:2", ("dm/uuid", "LVM-1-tpool"), &halves);
    machine.mount("spinning", "253:2", "xfs", "rw");
    Report::on(&machine).expect("raid", "ok", "spinning: dm-2");
}

#[test]
fn busy_neighbours_and_stolen_time_are_seen_as_they_grow() {
    let machine = Machine::new();
    machine.set("proc/cpuinfo", "flags\t\t: fpu hypervisor tsc");
    machine.process(10, "once busy", 0, 1_000_000);
    let quiet = Report::on(&machine);
    quiet.expect("neighbours", "ok", "use 0%");
    quiet.expect("virtualisation", "note", "0.0%");

    machine.set("proc/14/status", "Name:\telsewhere\nCpus_allowed_list:\t4000-4001");
    let report = thread::scope(|scope| {
        let doctor = scope.spawn(|| Report::on(&machine));
        for ticks in (0..).step_by(100).take_while(|_| !doctor.is_finished()) {
            machine.process(11, "a) (job", 0x0040_0000, ticks);
            machine.process(12, "penstock", 0, 2 * ticks);
            machine.process(13, "kworker/0:1", 0x0420_8060, 2 * ticks);
            machine.process(14, "elsewhere", 0, 2 * ticks);
            machine.replace("proc/stat", &format!("cpu  {} 0 100 1000 0 0 0 {ticks} {ticks} 0", 100 + 9 * ticks));
            thread::sleep(Duration::from_millis(20));
        }
        doctor.join().unwrap()
    });
    report.expect("virtualisation", "warning", "10.0% of its CPU time stolen");
    report.expect("neighbours", "warning", ": a) (job (pid 11)");
    assert_eq!(text(report.findings("neighbours")[0], "found").matches("(pid").count(), 1);
}

#[test]
fn beside_a_running_broker_it_leaves_no_trace() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    client.create_topic("orders", 1, &[]);
    assert_eq!(client.produce("orders", 0, Batch::of(["a"]).encode()), Ok(0));
    let modified = |broker: &Broker| broker.data_dir().metadata().unwrap().modified().unwrap();
    let before = modified(&broker);

    let report = Report::of(&broker);
    report.expect("direct-io", "ok", "data");
    report.expect("directories", "ok", "");
    assert!(text(report.findings("sync-latency")[0], "found").contains("the median of"));
    // Even a name that came and went would have changed this.
    assert_eq!(modified(&broker), before);
    assert_eq!(client.produce("orders", 0, Batch::of(["b"]).encode()), Ok(1));
    broker.restart();
    assert_eq!(broker.client().values("orders", 0), ["a", "b"]);
}

#[test]
fn the_other_voters_are_timed_and_one_that_is_down_is_named() {
    let mut cluster = Cluster::start(&[]);
    cluster.node(3).stop();
    let [own, up, down] = [1, 2, 3].map(|id| cluster.controller_address(id).to_string());
    let by_id = Report::of(cluster.node(1));
    cluster.node(1).unset("controller.quorum.voters");
    cluster.node(1).set(&format!("controller.quorum.bootstrap.servers={own},{up},{down}"));
    for report in [by_id, Report::of(cluster.node(1))] {
        let findings = report.findings("round-trip");
        assert_eq!(Vec::from_iter(findings.iter().map(|finding| text(finding, "subject"))), [&up, &down]);
        assert!(text(findings[0], "found").starts_with("a handshake takes"), "{}", findings[0]);
        report.expect("round-trip", "warning", &format!("{down}: cannot connect: Connection refused"));
    }
    assert!(!cluster.node(2).log().contains("Refused a connection"));
}

#[test]
fn the_exit_status_outlives_a_reader_that_leaves_early() {
    let machine = Machine::new();
    machine.mount("flash", "259:1", "ext4", "rw,nobarrier");
    for words in [&["doctor"][..], &["doctor", "--json"]] {
        let run = machine.run_unread(words);
        assert_eq!(run.status, 4, "{}", run.stderr);
    }
}

#[test]
fn it_reads_the_settings_as_serve_does() {
    let machine = Machine::new();
    let file = machine.broker.directory("server.properties");
    fs::write(&file, "socket.receive.buffer.bytes=999999\nsocket.send.bufer.bytes=1\n").unwrap();
    let run = machine.run(&["doctor", "server.properties", "--json"]);
    assert!(run.stderr.contains("did you mean socket.send.buffer.bytes?"), "{}", run.stderr);
    Report::new(run).expect("socket-buffers", "warning", "socket.receive.buffer.bytes is 999999");

    fs::write(&file, "num.partitions=many\n").unwrap();
    let run = machine.run(&["doctor", "server.properties"]);
    assert_eq!((run.status, &*run.stdout), (1, ""));
    assert!(run.stderr.contains("server.properties, line 1: num.partitions=many is not valid"), "{}", run.stderr);
}
