//! `penstock tune`, and the files in `tuning`.

use super::machine::{ETH0_CARD, HUGE_PAGES, Machine, NVME, Run, SDA, SDZ, SWAP, affinity, governor};
use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

const BACKLOG: &str = "proc/sys/net/core/somaxconn";
const SLOW_START: &str = "proc/sys/net/ipv4/tcp_slow_start_after_idle";

#[track_caller]
fn succeed(machine: &Machine, words: &[&str]) -> String {
    let Run { status, stdout, stderr } = machine.run(words);
    assert_eq!(status, 0, "{stdout}{stderr}");
    stdout
}

#[track_caller]
fn refuse(machine: &Machine, words: &[&str], reason: &str) -> String {
    let Run { status, stdout, stderr } = machine.run(words);
    assert!(status == 1 && stderr.contains(reason), "{status}: {stdout}{stderr}");
    stdout
}

/// The plan must list these changes and make none, `--apply` must make just these, and `--revert` must undo them.
#[track_caller]
fn check(machine: &Machine, changes: &[(impl AsRef<str>, &str)]) {
    let before = machine.settings();
    let changes = BTreeMap::from_iter(changes.iter().map(|(file, to)| (file.as_ref().to_owned(), to.to_string())));
    let line =
        |(file, to): (&String, &String)| format!("{}: {} -> {to}", machine.root.join(file).display(), before[file]);
    let plan = succeed(machine, &["tune"]);
    let mut planned = Vec::from_iter(plan.lines().filter(|line| line.starts_with('/')));
    planned.sort();
    assert_eq!(planned, Vec::from_iter(changes.iter().map(line)));
    assert_eq!(machine.settings(), before);

    succeed(machine, &["tune", "--apply"]);
    assert_eq!(machine.settings(), before.clone().into_iter().chain(changes).collect());
    assert_eq!(succeed(machine, &["tune"]), "Nothing to change\n");
    assert_eq!(succeed(machine, &["tune", "--apply"]), "0 change(s) made\n");

    succeed(machine, &["tune", "--revert"]);
    assert_eq!(machine.settings(), before);
    assert_eq!(succeed(machine, &["tune", "--revert"]), "0 change(s) undone\n");
}

fn with_poor_sysctls() -> Machine {
    let machine = Machine::new();
    for (file, text) in [
        ("proc/swaps", SWAP),
        ("proc/sys/vm/max_map_count", "20000"),
        ("proc/sys/kernel/numa_balancing", "1"),
        ("proc/sys/net/ipv4/tcp_wmem", "4096\t20000\t65536"),
        ("proc/sys/net/ipv4/tcp_rmem", "4096\t87380\t262144"),
        (BACKLOG, "128"),
        (SLOW_START, "1"),
    ] {
        machine.set(file, text);
    }
    machine
}

#[test]
fn settings_are_printed_applied_and_reverted() {
    let mut machine = with_poor_sysctls();
    machine.broker.set("socket.receive.buffer.bytes=1048576");
    machine.set(HUGE_PAGES, "always madvise [never]");
    machine.set(&governor(2), "powersave");
    machine.set(&format!("{NVME}/queue/scheduler"), "none [mq-deadline]");
    machine.set(&format!("{SDA}/queue/scheduler"), "none mq-deadline [bfq]");
    let changes = [
        ("proc/sys/vm/max_map_count", "32000"),
        ("proc/sys/vm/swappiness", "1"),
        ("proc/sys/kernel/numa_balancing", "0"),
        ("proc/sys/net/ipv4/tcp_wmem", "4096 20000 4194304"),
        ("proc/sys/net/core/rmem_max", "1048576"),
        (BACKLOG, "4096"),
        (SLOW_START, "0"),
        (HUGE_PAGES, "madvise"),
        (&governor(2), "performance"),
        (&format!("{NVME}/queue/scheduler"), "none"),
        (&format!("{SDA}/queue/scheduler"), "mq-deadline"),
    ];
    check(&machine, &changes);
}

#[test]
fn a_higher_value_is_not_lowered_and_a_choice_that_is_not_offered_is_not_made() {
    let machine = Machine::new();
    machine.set(BACKLOG, "65535");
    machine.set(&format!("{SDA}/queue/scheduler"), "[none] kyber");
    machine.set(&governor(0), "ondemand");
    machine.set("sys/devices/system/cpu/cpufreq/policy0/scaling_available_governors", "ondemand powersave");
    let run = machine.run(&["tune"]);
    assert_eq!(run.stdout, "Nothing to change\n");
    assert!(run.stderr.contains("offers no performance governor"), "{}", run.stderr);
    assert!(!machine.root.join("run").exists());
}

#[test]
fn store_rotational_decides_the_scheduler() {
    let mut machine = Machine::new();
    machine.broker.set("store.rotational=false");
    check(&machine, &[(format!("{SDA}/queue/scheduler"), "none")]);
}

#[test]
fn a_missing_directory_does_not_get_the_systems_drive_tuned() {
    let mut machine = Machine::new();
    machine.set(&format!("{NVME}/queue/scheduler"), "none [kyber]");
    machine.broker.use_directories(&["flash/new", "unmounted/data"]);
    assert!(machine.run(&["tune"]).stderr.contains("unmounted/data): it does not exist yet"));
    check(&machine, &[(format!("{NVME}/queue/scheduler"), "none")]);

    machine.broker.use_directories(&["unmounted/data"]);
    fs::create_dir_all(machine.broker.directory("unmounted/data")).unwrap();
    check(&machine, &[(format!("{SDZ}/queue/scheduler"), "none"), (affinity(31), "0")]);
}

#[test]
fn stray_interrupts_go_to_the_least_busy_cores_of_their_own_node() {
    let machine = Machine::new();
    for (interrupt, cores) in [(30, "0-7"), (40, "0-7"), (42, "1")] {
        machine.set(&affinity(interrupt), cores);
    }
    // The card keeps 4 and 6. Those of the bridge, the idle port, the NVMe queues and the system's drive stay too.
    check(&machine, &[(affinity(40), "5"), (affinity(42), "7"), (affinity(30), "4")]);

    machine.set(&affinity(42), "4-7");
    check(&machine, &[(affinity(40), "5"), (affinity(30), "7")]);

    machine.set("sys/devices/system/cpu/isolated", "5-7");
    check(&machine, &[(affinity(40), "4"), (affinity(30), "4")]);

    fs::set_permissions(machine.root.join(affinity(40)), Permissions::from_mode(0o444)).unwrap();
    check(&machine, &[(affinity(30), "4")]);

    assert!(!machine.run(&["tune"]).stderr.contains("irqbalance"));
    machine.process(700, "irqbalance", 0, 0);
    assert!(machine.run(&["tune"]).stderr.contains("irqbalance is running"));
}

#[test]
fn a_card_without_a_node_is_only_spread_out() {
    let machine = Machine::new();
    // A default mask also names cores that could be plugged in.
    machine.controller(ETH0_CARD, -1, &[(40, "0-63"), (41, "0"), (42, "0"), (43, "0")]);
    assert_eq!(succeed(&machine, &["tune"]), "Nothing to change\n");

    machine.set(&affinity(40), "0");
    check(&machine, &[(affinity(41), "1"), (affinity(42), "2"), (affinity(43), "3")]);
}

#[test]
fn the_drives_under_a_volume_or_an_nvme_multipath_device_are_tuned() {
    let mut machine = Machine::new();
    let (card, subsystem) = ("sys/devices/pci0000:00/0000:05:00.0", "sys/devices/virtual/nvme-subsystem/nvme-subsys1");
    machine.controller(card, 0, &[(60, "0-7")]);
    for (name, number) in [("nvme1c3n1", "0:1"), ("nvme1c3n11", "0:2")] {
        machine.drive(&format!("{card}/nvme/nvme3/{name}"), number, "0", "none [kyber]");
    }
    machine.set(&format!("{subsystem}/nvme1n1/queue/scheduler"), "none");
    machine.link(&format!("{subsystem}/nvme3"), &format!("{card}/nvme/nvme3"));
    machine.volume("md0", "9:0", ("md/level", "raid1"), &[SDA, &format!("{subsystem}/nvme1n1")]);
    machine.mount("array", "9:0", "xfs", "rw");
    machine.broker.use_directories(&["array", "spinning"]);
    machine.set(&affinity(30), "0");
    let scheduler = format!("{card}/nvme/nvme3/nvme1c3n1/queue/scheduler");
    check(&machine, &[(affinity(60), "0"), (affinity(30), "7"), (scheduler, "none")]);
}

#[test]
fn a_revert_goes_back_through_several_runs_but_not_over_an_operators_change() {
    let mut machine = with_poor_sysctls();
    for bytes in [1_000_000, 2_000_000] {
        machine.broker.set(&format!("socket.send.buffer.bytes={bytes}"));
        succeed(&machine, &["tune", "--apply"]);
        assert_eq!(machine.get("proc/sys/net/core/wmem_max"), bytes.to_string());
        if bytes == 1_000_000 {
            machine.set("proc/sys/vm/swappiness", "30");
        }
    }
    machine.set(BACKLOG, "9000");
    fs::remove_file(machine.root.join(SLOW_START)).unwrap();
    machine.broker.set("num.partitions=not needed for a revert");

    let output = succeed(&machine, &["tune", "--revert"]);
    assert_eq!(output.matches("skipped").count(), 2, "{output}");
    assert!(output.contains("(it has been set to 9000 since)") && output.contains("(the file is gone)"), "{output}");
    let values = ["proc/sys/net/core/wmem_max", "proc/sys/vm/swappiness", BACKLOG].map(|file| machine.get(file));
    assert_eq!(values, ["212992", "30", "9000"]);
}

#[test]
fn a_run_that_is_killed_before_its_write_loses_no_old_value() {
    const SEND_MAX: &str = "proc/sys/net/core/wmem_max";
    for is_run_again in [true, false] {
        let mut machine = Machine::new();
        for bytes in [1_000_000, 2_000_000] {
            machine.broker.set(&format!("socket.send.buffer.bytes={bytes}"));
            succeed(&machine, &["tune", "--apply"]);
        }
        // The second change is in the journal, and not in the kernel.
        machine.set(SEND_MAX, "1000000");
        if is_run_again {
            succeed(&machine, &["tune", "--apply"]);
        }
        let output = succeed(&machine, &["tune", "--revert"]);
        assert_eq!(machine.get(SEND_MAX), "212992");
        assert_eq!(output.contains("(it has that value already)"), !is_run_again, "{output}");
    }
}

#[test]
fn a_link_out_of_the_copy_fails_that_change_alone_and_a_failed_revert_can_be_tried_again() {
    let machine = with_poor_sysctls();
    let (inside, outside) = (machine.root.join(BACKLOG), machine.broker.directory("outside"));
    let lead_out = || {
        fs::rename(&inside, &outside).unwrap();
        symlink(&outside, &inside).unwrap();
    };
    lead_out();
    let output = refuse(&machine, &["tune", "--apply"], "1 change(s) failed\n");
    assert!(machine.run_unread(&["tune", "--apply"]).stderr.contains("1 change(s) failed"));
    assert!(output.contains("outside proc and sys"), "{output}");
    assert_eq!([machine.get(BACKLOG), machine.get(SLOW_START)], ["128", "0"]);

    fs::rename(&outside, &inside).unwrap();
    succeed(&machine, &["tune", "--apply"]);
    lead_out();
    refuse(&machine, &["tune", "--revert"], "1 change(s) failed");
    assert_eq!([machine.get(BACKLOG), machine.get(SLOW_START)], ["4096", "1"]);

    fs::rename(&outside, &inside).unwrap();
    succeed(&machine, &["tune", "--revert"]);
    assert_eq!(machine.get(BACKLOG), "128");
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let machine = with_poor_sysctls();
    for (words, backlog) in [(&["tune"][..], "128"), (&["tune", "--apply"], "4096"), (&["tune", "--revert"], "128")] {
        let run = machine.run_unread(words);
        assert_eq!((run.status, &*machine.get(BACKLOG)), (0, backlog), "{}", run.stderr);
    }
}

#[test]
fn nothing_is_changed_unless_it_can_be_remembered() {
    let mut machine = with_poor_sysctls();
    let before = machine.settings();
    machine.set("run/penstock-tune/journal.json", "[{\"file\":");
    refuse(&machine, &["tune", "--apply"], "journal.json is damaged");
    fs::remove_file(machine.root.join("run/penstock-tune/journal.json")).unwrap();

    fs::create_dir(machine.root.join("run/penstock-tune/journal.json.new")).unwrap();
    refuse(&machine, &["tune", "--apply"], "cannot use");

    let lock = File::open(machine.root.join("run/penstock-tune/lock")).unwrap();
    assert_eq!(lock.metadata().unwrap().permissions().mode() & 0o077, 0);
    lock.lock().unwrap();
    refuse(&machine, &["tune", "--apply"], "another penstock tune is running");

    assert_eq!(machine.run(&["tune", "--apply", "--revert"]).status, 2);
    assert_eq!(machine.settings(), before);
    machine.root.push("proc");
    refuse(&machine, &["tune", "--apply"], "has no folders proc and sys");
}

#[test]
fn the_sysctl_file_leaves_tune_nothing_to_do() {
    let mut machine = with_poor_sysctls();
    let lines = include_str!("../../../tuning/60-penstock.conf").lines().filter(|line| !line.starts_with('#'));
    for (name, value) in lines.filter_map(|line| line.split_once(" = ")) {
        let file = format!("proc/sys/{}", name.trim_start_matches('-').replace('.', "/"));
        assert!(machine.root.join(&file).exists(), "{name}");
        machine.set(&file, value);
    }
    assert_eq!(succeed(&machine, &["tune"]), "Nothing to change\n");
    for setting in
        ["socket.send.buffer.bytes=16777216", "socket.receive.buffer.bytes=16777216", "memory.bytes=549755813888"]
    {
        machine.broker.set(setting);
    }
    assert_eq!(succeed(&machine, &["tune"]), "Nothing to change\n");
}
