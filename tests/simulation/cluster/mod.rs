//! A whole cluster under load and faults. Clients check what they are told, and [`watch`] checks each step.

mod disk_faults;
mod ending;
mod faults;
mod layout;
mod log;
mod medium;
pub mod moves;
mod node;
mod sealed;
mod watch;

use crate::{dice::pick, run::Run, seeds::Tally};
use faults::Faults;
use layout::Layout;
use node::Node;
use penstock::runtime::{self, sim::Sim};
use std::{rc::Rc, time::Duration};
use watch::Watch;

/// A hundred times what a seed takes.
const POLLS_MAX: u64 = 3_000_000;

struct Cluster {
    sim: Sim,
    layout: Layout,
    nodes: Vec<Rc<Node>>,
    run: Rc<Run>,
    watch: Rc<Watch>,
}

pub async fn scenario(sim: Sim) -> Tally {
    let (layout, began) = (Layout::draw(), runtime::now());
    tracing::info!("{layout:?}");
    let installations = layout.install(&sim);
    let nodes: Vec<_> = installations.iter().map(|(id, installed)| Rc::new(Node::new(*id, installed))).collect();
    let brokers = &nodes[..layout.brokers];
    let (hosts, log_dirs) = brokers.iter().map(|node| (node.host.clone(), node.dirs.clone())).unzip();
    let mut run = Run::on(hosts, layout.session_timeout * pick(&[1, 2, 4]) / 2);
    (run.log_dirs, run.is_redundant, run.has_rot) = (log_dirs, layout.is_redundant, layout.has_rot);
    let run = Rc::new(run);
    let watch = Watch::start(&sim, &run, &nodes);
    let keep = |(node, (_, installation)): (&Rc<Node>, _)| {
        runtime::spawn(node.clone().keep_running(installation, run.clone()))
    };
    let keepers = nodes.iter().zip(installations).map(keep).collect();
    let (_guard, clients) = (runtime::spawn(guard_against_spinning(sim.clone())), run.start_clients());

    let cluster = Cluster { sim, layout, nodes, run, watch };
    let mut faults = Faults::new(&cluster);
    faults.inflict().await;
    faults.heal();
    cluster.check_ending(clients, keepers).await;

    let Cluster { sim, nodes, run, .. } = cluster;
    for counts in nodes.iter().flat_map(|node| &node.disks).map(|disk| disk.counts()) {
        run.count("disk syncs", counts.syncs);
        run.count("unsynced blocks at a power cut", counts.blocks_at_risk);
    }
    for node in &nodes {
        run.count("nodes", 1);
        run.count("directories", node.dirs.len() as u64);
        run.count("runs in the cleaner's extents at the end", node.medium.borrow().cleaned_runs() as u64);
    }
    run.count("polls of tasks", sim.polls());
    run.count("simulated milliseconds", began.elapsed().as_millis() as u64);
    run.take_tally()
}

async fn guard_against_spinning(sim: Sim) {
    while sim.polls() < POLLS_MAX {
        runtime::sleep(Duration::from_millis(500)).await;
    }
    panic!("no progress: something spins");
}
