//! The cores' frequency, and the clock that they read.

use crate::host::{Change, Finding, Root, Status, files, finding::Check};
use std::collections::BTreeSet;

const FAST_GOVERNOR: &str = "performance";
/// Reading these takes a system call or a slow device, or gives only the last tick.
const SLOW_CLOCKS: [&str; 7] =
    ["hpet", "acpi_pm", "pit", "jiffies", "refined-jiffies", "xen", "hyperv_clocksource_msr"];

const GOVERNOR: Check = Check {
    name: "cpu-governor",
    why: "A shard sleeps between requests, so a governor that saves power runs its next request on a slowed core.",
};
const CLOCK_SOURCE: Check = Check {
    name: "clock-source",
    why: "A shard reads the clock at every turn of its loop, which is cheap only if that needs no system call.",
};

pub fn governor(root: &Root) -> Finding {
    let (mut governors, mut changes, mut is_stuck) = (BTreeSet::new(), Vec::new(), false);
    for policy in files::entries(root.join("sys/devices/system/cpu/cpufreq")) {
        let file = policy.join("scaling_governor");
        // A policy whose cores are all offline cannot be read.
        let Some(from) = files::setting(&file) else { continue };
        governors.insert(from.clone());
        match (from == FAST_GOVERNOR, files::offers(policy.join("scaling_available_governors"), FAST_GOVERNOR)) {
            (true, _) => {}
            (false, true) => changes.push(Change { file, from, to: FAST_GOVERNOR.into() }),
            (false, false) => is_stuck = true,
        }
    }
    if governors.is_empty() {
        return GOVERNOR.ok("the kernel does not control the cores' frequency");
    }
    let found = format!("the cores run under {}", Vec::from_iter(governors).join(" and "));
    if is_stuck && changes.is_empty() {
        let remedy = "The kernel offers no performance governor. Load the module cpufreq_performance.";
        return GOVERNOR.finds(Status::Warning, found, remedy);
    }
    GOVERNOR.tunes(found, changes)
}

/// `tune` leaves it alone, since the kernel may have dropped a faster clock for being wrong.
pub fn clock_source(root: &Root) -> Finding {
    let file = root.join("sys/devices/system/clocksource/clocksource0/current_clocksource");
    let Some(clock) = files::read(&file) else { return CLOCK_SOURCE.cannot_read(&file) };
    let remedy = match files::offers(file.with_file_name("available_clocksource"), "tsc") {
        true => "Boot with clocksource=tsc, unless dmesg says that the TSC is unstable.",
        false => "Look in dmesg for why the kernel does not offer the TSC. A firmware update often brings it back.",
    };
    CLOCK_SOURCE.warns_if(SLOW_CLOCKS.contains(&&*clock), format!("the clock source is {clock}"), remedy)
}
