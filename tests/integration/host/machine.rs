//! The `/proc` and `/sys` of a server on which all is well, for tests to spoil.
//!
//! | NUMA node | Cores | Devices |
//! |---|---|---|
//! | 0 | 0-3 | `nvme0n1` with the directory `flash`; `sdz` with the root file system |
//! | 1 | 4-7 | `sda`, rotational, with the directory `spinning`; `eth0`; `eth1`, which is down |

use crate::harness::Broker;
use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

pub const NVME: &str = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/nvme/nvme0/nvme0n1";
pub const SDA: &str = "sys/devices/pci0000:80/0000:80:1f.2/ata1/host0/target0:0:0/0:0:0:0/block/sda";
pub const SDZ: &str = "sys/devices/pci0000:00/0000:00:1f.2/ata2/host1/target1:0:0/1:0:0:0/block/sdz";
pub const ETH0_CARD: &str = "sys/devices/pci0000:80/0000:80:02.0/0000:81:00.0";
pub const HUGE_PAGES: &str = "sys/kernel/mm/transparent_hugepage/enabled";
pub const SWAP: &str = "Filename\tType\tSize\tUsed\tPriority\n/dev/sdz2  partition\t8388604\t0\t-2";

const FILES: &[(&str, &str)] = &[
    ("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu tsc msr"),
    ("proc/stat", "cpu  100 0 100 1000 0 0 0 0 0 0"),
    ("proc/swaps", "Filename\tType\tSize\tUsed\tPriority"),
    ("proc/sys/kernel/numa_balancing", "0"),
    ("proc/sys/net/core/rmem_max", "212992"),
    ("proc/sys/net/core/somaxconn", "4096"),
    ("proc/sys/net/core/wmem_max", "212992"),
    ("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
    ("proc/sys/net/ipv4/tcp_slow_start_after_idle", "0"),
    ("proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t4194304"),
    ("proc/sys/vm/max_map_count", "65530"),
    ("proc/sys/vm/swappiness", "60"),
    ("sys/devices/system/clocksource/clocksource0/available_clocksource", "tsc hpet acpi_pm "),
    ("sys/devices/system/clocksource/clocksource0/current_clocksource", "tsc"),
    ("sys/devices/system/cpu/isolated", ""),
    ("sys/devices/system/cpu/online", "0-7"),
    ("sys/devices/system/node/node0/cpulist", "0-3"),
    ("sys/devices/system/node/node1/cpulist", "4-7"),
    (HUGE_PAGES, "always [madvise] never"),
];

pub struct Machine {
    pub broker: Broker,
    pub root: PathBuf,
}

/// What a command left behind.
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status)), stdout, stderr }
    }
}

impl Machine {
    pub fn new() -> Self {
        let mut broker = Broker::prepare(&[]);
        broker.use_directories(&["flash", "spinning"]);
        let machine = Self { root: broker.directory("").canonicalize().unwrap().join("root"), broker };
        FILES.iter().for_each(|(file, text)| machine.set(file, text));
        for core in 0..8 {
            machine.set(&governor(core), "performance");
            machine.set(&governor(core).replace("_governor", "_available_governors"), "performance powersave ");
        }

        // A bridge has interrupts too, which are not those of the device behind it.
        machine.controller("sys/devices/pci0000:80/0000:80:02.0", 1, &[(10, "0-7")]);
        machine.controller(ETH0_CARD, 1, &[(40, "4-7"), (41, "4"), (42, "5"), (43, "6")]);
        machine.set(&format!("{ETH0_CARD}/msi_irqs/44"), "msix");
        machine.port(ETH0_CARD, "eth0", "up");
        machine.controller("sys/devices/pci0000:80/0000:82:00.0", 1, &[(50, "0-7")]);
        machine.port("sys/devices/pci0000:80/0000:82:00.0", "eth1", "down");
        machine.port("sys/devices/virtual", "lo", "unknown");

        machine.controller("sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0", 0, &[(20, "0-3"), (21, "4-7")]);
        machine.drive(NVME, "259:0", "0", "[none] mq-deadline");
        (0..2).for_each(|queue| machine.set(&format!("{NVME}/mq/{queue}/nr_tags"), "1023"));
        machine.partition(NVME, "nvme0n1p1", "259:1");
        // This one has a line, and no MSI.
        machine.set("sys/devices/pci0000:80/0000:80:1f.2/numa_node", "1");
        machine.set("sys/devices/pci0000:80/0000:80:1f.2/irq", "30");
        machine.set(&affinity(30), "4-7");
        machine.drive(SDA, "8:0", "1", "none [mq-deadline] bfq");
        machine.controller("sys/devices/pci0000:00/0000:00:1f.2", 0, &[(31, "0-7")]);
        machine.drive(SDZ, "65:144", "0", "none [bfq]");
        machine.partition(SDZ, "sdz1", "65:145");

        machine.set("proc/self/mountinfo", "1 0 65:145 / / rw,relatime shared:1 - ext4 /dev/sdz1 rw");
        machine.mount("flash", "259:1", "xfs", "rw");
        machine.mount("spinning", "8:0", "ext4", "rw");
        machine
    }

    pub fn run(&self, words: &[&str]) -> Run {
        Run::of(self.command(words))
    }

    /// As if piped into a `head` that has left.
    pub fn run_unread(&self, words: &[&str]) -> Run {
        let mut command = self.command(words);
        let (_, unread) = std::io::pipe().unwrap();
        command.stdout(unread);
        Run::of(command)
    }

    fn command(&self, words: &[&str]) -> Command {
        self.broker.command(&[words, &["--root", self.root.to_str().unwrap()]].concat())
    }

    pub fn set(&self, file: &str, text: &str) {
        fs::write(self.make_room(file), format!("{text}\n")).unwrap();
    }

    pub fn get(&self, file: &str) -> String {
        fs::read_to_string(self.root.join(file)).unwrap().trim().into()
    }

    /// A relative link, as sysfs has.
    pub fn link(&self, from: &str, to: &str) {
        symlink("../".repeat(from.matches('/').count()) + to, self.make_room(from)).unwrap();
    }

    fn make_room(&self, file: &str) -> PathBuf {
        let path = self.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Makes one of the broker's directories, and lists it as a mount over any earlier one.
    pub fn mount(&self, name: &str, device: &str, filesystem: &str, options: &str) {
        let point = self.root.with_file_name(name);
        fs::create_dir_all(&point).unwrap();
        let point = point.to_str().unwrap().replace(' ', "\\040");
        let line = format!("2 1 {device} / {point} rw,noatime - {filesystem} /dev/disk {options}");
        self.set("proc/self/mountinfo", &format!("{}\n{line}", self.get("proc/self/mountinfo")));
    }

    pub fn controller(&self, path: &str, node: i32, interrupts: &[(u32, &str)]) {
        self.set(&format!("{path}/numa_node"), &node.to_string());
        self.set(&format!("{path}/irq"), "0");
        for (number, cores) in interrupts {
            self.set(&format!("{path}/msi_irqs/{number}"), "msix");
            self.set(&affinity(*number), cores);
        }
    }

    fn port(&self, card: &str, name: &str, state: &str) {
        self.set(&format!("{card}/net/{name}/operstate"), state);
        self.link(&format!("sys/class/net/{name}"), &format!("{card}/net/{name}"));
    }

    pub fn drive(&self, path: &str, number: &str, rotational: &str, scheduler: &str) {
        self.set(&format!("{path}/queue/rotational"), rotational);
        self.set(&format!("{path}/queue/scheduler"), scheduler);
        self.set(&format!("{path}/mq/0/nr_tags"), "32");
        self.link(&format!("sys/dev/block/{number}"), path);
    }

    fn partition(&self, drive: &str, name: &str, number: &str) {
        self.set(&format!("{drive}/{name}/partition"), "1");
        self.link(&format!("sys/dev/block/{number}"), &format!("{drive}/{name}"));
    }

    /// A device of md or the device mapper. `attribute` is what shows which.
    pub fn volume(&self, name: &str, number: &str, attribute: (&str, &str), members: &[&str]) {
        let path = format!("sys/devices/virtual/block/{name}");
        self.set(&format!("{path}/{}", attribute.0), attribute.1);
        self.link(&format!("sys/dev/block/{number}"), &path);
        for member in members {
            self.link(&format!("{path}/slaves/{}", member.rsplit('/').next().unwrap()), member);
        }
    }

    /// Replaces the file in one step, since `doctor` may be reading it.
    pub fn replace(&self, file: &str, text: &str) {
        self.set("next", text);
        fs::rename(self.root.join("next"), self.make_room(file)).unwrap();
    }

    pub fn process(&self, id: u32, name: &str, flags: u64, ticks: u64) {
        let stat = format!("{id} ({name}) R 1 {id} {id} 0 -1 {flags} 9 0 0 0 {ticks} {ticks} 0 0 20 0 1 0 50");
        self.replace(&format!("proc/{id}/stat"), &stat);
    }

    /// What each file in `proc` and `sys` is set to. Of a list of choices, that is the one in brackets.
    pub fn settings(&self) -> BTreeMap<String, String> {
        fn walk(folder: &Path, files: &mut Vec<PathBuf>) {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                match entry.file_type().unwrap() {
                    kind if kind.is_dir() => walk(&entry.path(), files),
                    kind if kind.is_file() => files.push(entry.path()),
                    _ => {}
                }
            }
        }
        let mut files = Vec::new();
        ["proc", "sys"].iter().for_each(|tree| walk(&self.root.join(tree), &mut files));
        let setting = |file: PathBuf| {
            let name = file.strip_prefix(&self.root).unwrap().to_str().unwrap().to_owned();
            let text = self.get(&name).replace('\t', " ");
            (name, text.split(['[', ']']).nth(1).unwrap_or(&text).to_owned())
        };
        files.into_iter().map(setting).collect()
    }
}

pub fn governor(core: usize) -> String {
    format!("sys/devices/system/cpu/cpufreq/policy{core}/scaling_governor")
}

pub fn affinity(interrupt: u32) -> String {
    format!("proc/irq/{interrupt}/smp_affinity_list")
}
