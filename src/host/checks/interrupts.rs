//! Where the interrupts of the node's drives, and of the network cards that are up, are handled.
//! - One that may leave its device's NUMA node gets a single core there: the one that has the fewest.
//! - So do those of a device that has them all on one core.
//! - Any other stays where the kernel or the operator put it.

use super::load;
use crate::host::{
    Change, Drive, Finding, Root, Status, files,
    finding::Check,
    topology::{self, Cores, Topology},
};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// Fewer may be one queue and the device's housekeeping.
const CROWD_MIN: usize = 4;

const INTERRUPTS: Check = Check {
    name: "interrupts",
    why: "An interrupt on another NUMA node reaches its device's queues through remote memory, and many on one core \
          starve that core's shard.",
};

/// A function on a bus, with the interrupts of the drives or network ports behind it.
struct Controller {
    path: PathBuf,
    names: Vec<String>,
    /// The kernel gives each queue of such a drive, as of any NVMe drive, to the cores that submit to it.
    has_managed_queues: bool,
}

struct Interrupt {
    file: PathBuf,
    list: String,
    cores: Cores,
}

pub fn check(root: &Root, topology: &Topology, drives: &[Drive]) -> Vec<Finding> {
    if topology.online.is_empty() {
        return vec![INTERRUPTS.cannot_read(&root.join("sys/devices/system/cpu/online"))];
    }
    let mut load = BTreeMap::new();
    let steer =
        |controller: &Controller| controller.steer(root, topology, &mut load).about(controller.names.join(", "));
    let mut findings = Vec::from_iter(controllers(root, drives).iter().map(steer));
    if findings.is_empty() {
        let remedy = "Run this on the host itself, since a container may hide its devices.";
        findings.push(INTERRUPTS.finds(Status::Note, "no drive or network card shows its interrupts", remedy));
    }
    if findings.iter().any(|finding| !finding.changes.is_empty()) && load::is_running(root, "irqbalance") {
        let found = "irqbalance is running, and may move them again";
        findings.push(INTERRUPTS.finds(Status::Note, found, "Stop it: systemctl disable --now irqbalance."));
    }
    findings
}

fn controllers(root: &Root, drives: &[Drive]) -> Vec<Controller> {
    let is_up = |port: &PathBuf| files::read(port.join("operstate")).is_some_and(|state| state != "down");
    let ports = files::entries(root.join("sys/class/net")).into_iter().filter(is_up);
    let devices =
        drives.iter().map(|drive| drive.path.clone()).chain(ports.filter_map(|port| port.canonicalize().ok()));
    let has_interrupts = |path: &&Path| path.join("msi_irqs").exists() || path.join("irq").is_file();
    let mut controllers = BTreeMap::new();
    for device in devices {
        let Some(path) = device.ancestors().find(has_interrupts) else { continue };
        let new = || Controller { path: path.into(), names: Vec::new(), has_managed_queues: false };
        let controller = controllers.entry(path.to_owned()).or_insert_with(new);
        controller.names.push(files::name(&device).into());
        controller.has_managed_queues |= files::entries(device.join("mq")).len() > 1;
    }
    controllers.into_values().collect()
}

impl Controller {
    /// `load` counts the interrupts that are bound to each core, over the controllers so far.
    fn steer(&self, root: &Root, topology: &Topology, load: &mut BTreeMap<usize, usize>) -> Finding {
        let interrupts = self.movable_interrupts(root, topology);
        if interrupts.is_empty() {
            return INTERRUPTS.ok("the kernel places its interrupts itself");
        }
        // The node is -1 where the firmware does not say.
        let node = files::read(self.path.join("numa_node")).and_then(|node| node.parse().ok());
        let (place, local) = match node.and_then(|node| topology.nodes.get_key_value(&node)) {
            Some((node, cores)) => (format!("its NUMA node {node}"), cores),
            None => ("the online cores".into(), &topology.online),
        };
        let targets =
            Some(local - &topology.isolated).filter(|cores| !cores.is_empty()).unwrap_or_else(|| local.clone());

        let (count, first) = (interrupts.len(), &interrupts[0].cores);
        let is_crowded = count >= CROWD_MIN
            && targets.len() > 1
            && first.len() == 1
            && interrupts.iter().all(|interrupt| interrupt.cores == *first);
        let (moving, staying): (Vec<_>, Vec<_>) =
            interrupts.iter().partition(|interrupt| is_crowded || !interrupt.cores.is_subset(local));
        let found = match moving.len() {
            0 => format!("{count} interrupt(s), all on {place}"),
            _ if is_crowded => format!("all {count} interrupts are on core {}", interrupts[0].list),
            strays => format!("{strays} of {count} interrupt(s) may run off {place}"),
        };

        let bound = staying.iter().filter(|interrupt| interrupt.cores.len() == 1);
        let mut taken = Vec::from_iter(bound.flat_map(|interrupt| interrupt.cores.iter().copied()));
        let mut changes = Vec::new();
        for Interrupt { file, list, .. } in moving {
            let burden = |core: &&usize| (taken.iter().filter(|it| it == core).count(), load.get(*core).copied());
            let core = *targets.iter().min_by_key(burden).expect("a node has a core");
            taken.push(core);
            changes.push(Change { file: file.clone(), from: list.clone(), to: core.to_string() });
        }
        taken.into_iter().for_each(|core| *load.entry(core).or_default() += 1);
        INTERRUPTS.tunes(found, changes.into_iter().filter(|change| change.from != change.to))
    }

    fn movable_interrupts(&self, root: &Root, topology: &Topology) -> Vec<Interrupt> {
        if self.has_managed_queues {
            return Vec::new();
        }
        let vectors = files::entries(self.path.join("msi_irqs"));
        let mut numbers = Vec::from_iter(vectors.iter().map(|vector| files::name(vector).to_owned()));
        if numbers.is_empty() {
            numbers.extend(files::read(self.path.join("irq")).filter(|line| line != "0"));
        }
        let movable = |number: &String| {
            // A vector that the driver does not use has no such file.
            let file = root.join(format!("proc/irq/{number}/smp_affinity_list"));
            let list = files::setting(&file)?;
            let cores = &topology::parse(&list)? & &topology.online;
            (!file.metadata().ok()?.permissions().readonly()).then_some(Interrupt { file, list, cores })
        };
        numbers.iter().filter_map(movable).collect()
    }
}
