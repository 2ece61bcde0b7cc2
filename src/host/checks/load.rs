//! Who else takes the shards' cores: other processes, and a hypervisor. It watches for a second.

use crate::host::{self, Finding, Needs, Root, Status, files, finding::Check, topology};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

const WATCH_TIME: Duration = Duration::from_secs(1);
/// The unit of CPU time in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;
const NEIGHBOUR_PERCENT_MAX: f64 = 25.0;
const STOLEN_PERCENT_MAX: f64 = 2.0;
/// `PF_KTHREAD`. Such threads do much of the broker's own I/O.
const KERNEL_THREAD: u64 = 0x0020_0000;
/// In the firmware's vendor or product. Only x86 has a CPU flag for it.
const VIRTUAL_FIRMWARE: [&str; 6] = ["QEMU", "KVM", "VMware", "Virtual Machine", "Google Compute Engine", "Amazon EC2"];

const NEIGHBOURS: Check = Check {
    name: "neighbours",
    why: "A shard is pinned to its core, so whatever else runs there holds up all its partitions for milliseconds.",
};
const VIRTUALISATION: Check = Check {
    name: "virtualisation",
    why: "A hypervisor can pause a shard's core, and can answer a sync before the data is safe from a power cut.",
};

struct Process {
    name: String,
    ticks: u64,
}

pub fn check(root: &Root, needs: &Needs) -> [Finding; 2] {
    let (start, processes_before, ticks_before) = (Instant::now(), processes(root), host_ticks(root));
    std::thread::sleep(WATCH_TIME);
    let stolen_percent = ticks_before.zip(host_ticks(root)).map_or(0.0, |(before, after)| {
        100.0 * after.stolen.saturating_sub(before.stolen) as f64 / after.all.saturating_sub(before.all).max(1) as f64
    });
    let seconds = start.elapsed().as_secs_f64();
    [virtualisation(root, stolen_percent), neighbours(needs, &processes_before, &processes(root), seconds)]
}

pub fn is_running(root: &Root, name: &str) -> bool {
    processes(root).values().any(|process| process.name == name)
}

/// By their folders in `/proc`.
type Processes = BTreeMap<PathBuf, Process>;

fn neighbours(needs: &Needs, before: &Processes, after: &Processes, seconds: f64) -> Finding {
    let shard_cores = topology::Cores::from_iter(host::cores().into_iter().take(needs.shards));
    let mut busy = Vec::new();
    for (folder, Process { name, ticks }) in after {
        let ticks = ticks.saturating_sub(before.get(folder).map_or(0, |process| process.ticks));
        let is_elsewhere = || allowed_cores(folder).is_some_and(|cores| cores.is_disjoint(&shard_cores));
        if ticks > 0 && name != env!("CARGO_PKG_NAME") && !is_elsewhere() {
            busy.push((100.0 * ticks as f64 / TICKS_PER_SECOND / seconds, name.escape_debug(), files::name(folder)));
        }
    }
    busy.sort_by(|one, other| other.0.total_cmp(&one.0));
    let percent = busy.iter().fold(0.0, |sum, (percent, ..)| sum + percent);
    let mut found = format!("other visible processes that may run on the shards' cores use {percent:.0}% of one");
    if percent > NEIGHBOUR_PERCENT_MAX {
        let busiest = busy.iter().take(3).map(|(percent, name, id)| format!("{name} (pid {id}) {percent:.0}%"));
        found += &format!(": {}", Vec::from_iter(busiest).join(", "));
    }
    let remedy = "Move them to another host, or give them and the broker different cores with CPUAffinity or taskset.";
    NEIGHBOURS.warns_if(percent > NEIGHBOUR_PERCENT_MAX, found, remedy)
}

fn processes(root: &Root) -> Processes {
    let read = |folder: PathBuf| {
        files::name(&folder).parse::<u32>().ok()?;
        let stat = files::read(folder.join("stat"))?;
        // The name may hold blanks and brackets. The numbers are those of proc_pid_stat(5).
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let field = |number: usize| fields.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        let process = Process { name: name.into(), ticks: field(14)?.saturating_add(field(15)?) };
        (field(9)? & KERNEL_THREAD == 0).then_some((folder, process))
    };
    files::entries(root.join("proc")).into_iter().filter_map(read).collect()
}

fn allowed_cores(process: &Path) -> Option<topology::Cores> {
    let status = files::read(process.join("status"))?;
    topology::parse(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)
}

struct HostTicks {
    all: u64,
    stolen: u64,
}

fn host_ticks(root: &Root) -> Option<HostTicks> {
    // Stolen time is the eighth number. Those after it are counted in the first two as well.
    let stat = files::read(root.join("proc/stat"))?;
    let ticks = Vec::from_iter(stat.split_whitespace().skip(1).take(8).map_while(|word| word.parse::<u64>().ok()));
    Some(HostTicks { stolen: *ticks.get(7)?, all: ticks.into_iter().fold(0, u64::saturating_add) })
}

fn virtualisation(root: &Root, stolen_percent: f64) -> Finding {
    let read = |file: &str| files::read(root.join(file)).unwrap_or_default();
    let firmware = format!("{} {}", read("sys/class/dmi/id/sys_vendor"), read("sys/class/dmi/id/product_name"));
    let is_virtual = read("proc/cpuinfo").split_whitespace().any(|flag| flag == "hypervisor")
        || !read("sys/hypervisor/type").is_empty()
        || (VIRTUAL_FIRMWARE.iter().any(|word| firmware.contains(word)) && !firmware.contains(".metal"));
    if !is_virtual {
        return VIRTUALISATION.ok("no hypervisor shows");
    }
    let machine = match firmware.trim() {
        "" => "a virtual machine".into(),
        firmware => format!("a virtual machine ({firmware})"),
    };
    VIRTUALISATION.finds(
        if stolen_percent > STOLEN_PERCENT_MAX { Status::Warning } else { Status::Note },
        format!("{machine}, with {stolen_percent:.1}% of its CPU time stolen"),
        "Use dedicated cores and disks that honour a flush, and keep the nodes on different physical hosts.",
    )
}
