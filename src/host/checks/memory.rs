//! How the kernel treats the broker's memory.

use super::sysctl::{self, Wanted};
use crate::host::{Change, Finding, Needs, Root, Status, files, finding::Check, topology::Topology};

const MAPS_MIN: usize = 32_000;
/// A cache chunk of 2 MiB takes up to three maps, since the advice on huge pages splits its allocation.
const BYTES_PER_MAP: usize = 512 << 10;

const MAPS: Check = Check {
    name: "memory-maps",
    why: "Each chunk of the cache takes memory maps, and an allocation that finds none left ends the broker.",
};
const SWAP: Check = Check {
    name: "swap",
    why: "The cache is the broker's own memory, which can be swapped out, and a shard that waits for a \
          page serves nobody.",
};
const HUGE_PAGES: Check = Check {
    name: "huge-pages",
    why: "A busy store asks for huge pages, so that a direct write pins one page for 2 MiB instead of 512.",
};
const NUMA_BALANCING: Check = Check {
    name: "numa-balancing",
    why: "The kernel unmaps pages to learn which core uses them. Shards are pinned, so the faults gain them little.",
};

pub fn check(root: &Root, needs: &Needs, topology: &Topology) -> Vec<Finding> {
    vec![maps(root, needs), swap(root), huge_pages(root), numa_balancing(root, topology)]
}

fn maps(root: &Root, needs: &Needs) -> Finding {
    let wanted = MAPS_MIN.max(needs.memory_bytes / BYTES_PER_MAP);
    let context = format!(", and this memory.bytes wants {wanted}");
    sysctl::compare(root, &MAPS, "vm.max_map_count", Wanted::AtLeast(wanted), &context)
}

fn swap(root: &Root) -> Finding {
    // A kernel without swap has no such file.
    let swaps = files::read(root.join("proc/swaps")).unwrap_or_default();
    let areas = Vec::from_iter(swaps.lines().skip(1).filter_map(|line| line.split_whitespace().next()));
    if areas.is_empty() {
        return SWAP.ok("there is no swap");
    }
    sysctl::compare(root, &SWAP, "vm.swappiness", Wanted::AtMost(1), &format!(", with swap on {}", areas.join(", ")))
}

fn huge_pages(root: &Root) -> Finding {
    let file = root.join("sys/kernel/mm/transparent_hugepage/enabled");
    let Some(from) = files::setting(&file) else {
        let remedy = "Use a kernel built with CONFIG_TRANSPARENT_HUGEPAGE.";
        return HUGE_PAGES.finds(Status::Note, "the kernel shows no transparent huge pages", remedy);
    };
    let found = format!("transparent huge pages are set to {from}");
    HUGE_PAGES.tunes(found, (from == "never").then(|| Change { file, from, to: "madvise".into() }))
}

fn numa_balancing(root: &Root, topology: &Topology) -> Finding {
    match topology.nodes.len() {
        ..=1 => NUMA_BALANCING.ok("all cores are on one NUMA node"),
        nodes => {
            let context = format!(", on {nodes} NUMA nodes");
            sysctl::compare(root, &NUMA_BALANCING, "kernel.numa_balancing", Wanted::AtMost(0), &context)
        }
    }
}
