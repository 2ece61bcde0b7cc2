//! What goes wrong, and when. Each fault ends by itself, so faults overlap, and the next often strikes the recovery.

use super::{
    Cluster,
    disk_faults::{Losses, is_remembered_without},
    node::Node,
    watch::partitions,
};
use crate::{
    broker::EXTENT,
    dice::{self, magnitude, one_in, pick, shuffled, within},
    run::Phase,
};
use penstock::runtime::{
    self, Task,
    sim::{Access, Disk, Host},
};
use std::{path::Path, rc::Rc, time::Duration};

/// After this long a broker takes a disk that completes nothing for hung.
const HANG_NOTICED: Duration = Duration::from_secs(12);
/// And never sooner than this.
const HANG_MIN: Duration = Duration::from_secs(10);
const AMPLE_BYTES: u64 = 100 << 30;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    PowerCut,
    PowerCutOfSeveral,
    PowerCutOfAll,
    Freeze,
    DiskError,
    SlowDisk,
    DeadDisk,
    HungDisk,
    FullDisk,
    Unmount,
    Replace,
    Wipe,
    CutLink,
    Isolate,
    Split,
    Delay,
    Resets,
    ClockJump,
}

/// With their weights, and what the tally calls them.
const FAULTS: [(Fault, usize, &str); 20] = [
    (Fault::Kill, 4, "kills"),
    (Fault::Stop, 2, "stops asked for"),
    (Fault::PowerCut, 3, "power cuts of one host"),
    (Fault::PowerCutOfSeveral, 1, "power cuts of several hosts"),
    (Fault::PowerCutOfAll, 2, "power cuts of all hosts"),
    (Fault::Freeze, 2, "freezes"),
    (Fault::DiskError, 2, "disk errors"),
    (Fault::SlowDisk, 2, "disks slowed"),
    (Fault::DeadDisk, 2, "disks dead"),
    (Fault::HungDisk, 1, "disks hung"),
    (Fault::FullDisk, 2, "disks filled"),
    (Fault::Unmount, 2, "disks unmounted"),
    (Fault::Replace, 4, "disks replaced"),
    (Fault::Wipe, 3, "hosts wiped"),
    (Fault::CutLink, 3, "links cut"),
    (Fault::Isolate, 3, "hosts isolated"),
    (Fault::Split, 1, "splits of the network"),
    (Fault::Delay, 1, "hosts delayed"),
    (Fault::Resets, 2, "bursts of resets"),
    (Fault::ClockJump, 1, "clock jumps"),
];

pub struct Faults<'a> {
    cluster: &'a Cluster,
    /// A seed has only some kinds, so that each gets to repeat.
    menu: Vec<(Fault, &'static str)>,
    endings: Vec<Task<()>>,
    losses: Losses,
    /// The next quiet spell lasts at least this long.
    lull: Duration,
}

impl<'a> Faults<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let kinds = shuffled(FAULTS.to_vec()).into_iter().take(within(4..=FAULTS.len() as i64) as usize);
        let menu = kinds.flat_map(|(fault, weight, name)| vec![(fault, name); weight]).collect();
        Self { cluster, menu, endings: Vec::new(), losses: Losses::default(), lull: Duration::ZERO }
    }

    /// Clients work in bursts around the faults, and otherwise only retry, which keeps a seed cheap.
    pub async fn inflict(&mut self) {
        let Cluster { run, watch, layout, .. } = self.cluster;
        if one_in(4) {
            for _ in 0..magnitude(3) {
                self.disk_operations(magnitude(150), "", layout.session_timeout).await;
                self.strike();
            }
        }
        runtime::timeout(layout.session_timeout * 3, watch.on_commit.notified()).await;
        // A long one outgrows the metadata log.
        for _ in 0..if one_in(25) { 25 } else { within(2..=6) } {
            run.enter(Phase::Busy);
            self.disk_operations(if one_in(10) { 80 } else { magnitude(16) }, EXTENT, run.think_time * 20).await;
            if one_in(5) {
                self.await_step_of_move().await;
            }
            self.strike();
            for node in self.cluster.nodes.iter().filter(|_| one_in(2)) {
                run.count("bits flipped", self.losses.flip_a_bit(self.cluster, node).into());
            }
            dice::pause(run.think_time * 8).await;
            run.enter(Phase::Quiet);
            runtime::sleep(std::mem::take(&mut self.lull)).await;
            let time = layout.session_timeout * 2;
            match within(0..=7) {
                0 => {}
                1 => _ = runtime::timeout(time, watch.on_image.notified()).await,
                2 => self.disk_operations(magnitude(100), "", time).await,
                3..=5 => _ = runtime::timeout(time, watch.on_lead.notified()).await,
                _ => runtime::sleep(self.any_duration()).await,
            }
            if one_in(4) {
                dice::pause(Duration::from_millis(10)).await;
                self.strike();
            }
        }
        run.enter(Phase::Busy);
        runtime::sleep(run.think_time * 4).await;
    }

    pub fn heal(self) {
        tracing::info!("healing");
        let Cluster { sim, nodes, .. } = self.cluster;
        for node in nodes {
            sim.rejoin(&node.host);
            self.hosts().iter().for_each(|other| sim.clear_delay(&node.host, other));
            for disk in &node.disks {
                disk.heal();
                disk.set_capacity(AMPLE_BYTES);
                node.remount(disk);
            }
            node.restart_for_its_disks();
            node.broker().inspect(|broker| broker.process.thaw());
            node.hold_down(Duration::ZERO);
        }
    }

    async fn await_step_of_move(&self) {
        let Cluster { run, watch, .. } = self.cluster;
        let steps = async {
            for _ in 0..within(1..=5) {
                watch.on_move.notified().await;
            }
        };
        run.count("faults timed by a move", runtime::timeout(run.think_time * 40, steps).await.is_some().into());
    }

    async fn disk_operations(&self, count: i64, ending: &str, time: Duration) {
        runtime::timeout(time, pick(&self.victim().disks).after_operations(count as u64, ending)).await;
        dice::pause(Duration::from_micros(500)).await;
    }

    fn strike(&mut self) {
        let ((fault, name), node, time) = (pick(&self.menu), self.victim(), self.any_duration());
        let Cluster { sim, run, nodes, .. } = self.cluster;
        let (host, others, disk) = (node.host.clone(), self.others(&node.host), pick(&node.disks));
        let strikes = match fault {
            Fault::Replace => self.losses.wipe(self.cluster, &node, std::slice::from_ref(&disk)),
            Fault::Wipe => self.losses.wipe(self.cluster, &node, &node.disks),
            Fault::Unmount => self.may_unmount(&node, &disk),
            _ => true,
        };
        if !strikes {
            return;
        }
        tracing::info!("fault: {fault:?} at node {} for {time:?}; disk {:?}", node.id, disk.mount_point());
        run.count(name, 1);
        match fault {
            Fault::Kill => {
                node.broker().inspect(|broker| broker.process.kill());
                node.hold_down(time);
            }
            Fault::Stop => {
                node.ask_to_stop();
                node.hold_down(time);
            }
            Fault::PowerCut => power_off(&node, time),
            Fault::PowerCutOfSeveral => {
                nodes.iter().filter(|other| other.id == node.id || one_in(2)).for_each(|node| power_off(node, time));
            }
            Fault::PowerCutOfAll => nodes.iter().for_each(|node| power_off(node, self.any_duration() / 4)),
            Fault::Freeze => {
                let Some(broker) = node.broker() else { return };
                broker.process.freeze();
                self.after(time, move || broker.process.thaw());
            }
            Fault::DiskError => {
                let access = pick(&[Access::Write, Access::Sync, Access::Read]);
                tracing::info!("failing {access:?}");
                disk.fail_next(access, pick(&["", EXTENT]));
                self.mend_after(time, node, move |_| disk.heal());
            }
            Fault::DeadDisk => {
                disk.fail();
                self.mend_after(time, node, move |_| disk.heal());
            }
            Fault::SlowDisk => {
                let delay = time / pick(&[1, 4, 16]);
                disk.slow_down(delay);
                if time + delay >= HANG_MIN {
                    node.note_hang();
                    node.crawls_until.set(runtime::now() + time);
                }
                self.after(time, move || disk.heal());
            }
            Fault::HungDisk => {
                disk.hang();
                node.note_hang();
                self.lull = pick(&[Duration::ZERO, HANG_NOTICED]);
                self.after(self.lull + time, move || disk.release());
            }
            Fault::FullDisk => {
                disk.fill();
                self.after(time, move || disk.heal());
            }
            Fault::Unmount => {
                power_off(&node, time / 4);
                host.unmount(disk.mount_point());
                self.mend_after(time * 2, node, move |node| node.remount(&disk));
            }
            Fault::Replace | Fault::Wipe => node.hold_down(time),
            Fault::CutLink => self.cut(&[host], &[pick(&others)], time),
            Fault::Isolate => self.cut(&[host], &others, time),
            Fault::Split => {
                let hosts = shuffled(self.hosts());
                let (some, rest) = hosts.split_at(hosts.len() / 2);
                self.cut(some, rest, time);
            }
            Fault::Delay => {
                let (sim, most) = (sim.clone(), time / pick(&[2, 8, 32]));
                others.iter().for_each(|other| sim.set_delay(&host, other, most / 4..=most));
                self.after(time, move || others.iter().for_each(|other| sim.clear_delay(&host, other)));
            }
            Fault::Resets => (0..magnitude(16)).for_each(|_| _ = host.reset_a_connection()),
            Fault::ClockJump => {
                run.clock_peak_ms();
                host.shift_wall_clock(magnitude(3_600_000) * pick(&[-1, 1]));
            }
        }
    }

    /// Leaders, the active controller and a broker that is moving a replica more often than the rest.
    fn victim(&self) -> Rc<Node> {
        let Cluster { run, watch, nodes, .. } = self.cluster;
        let truth = run.truth.borrow();
        let leaders: Vec<_> = truth.image.iter().flat_map(partitions).map(|(_, partition)| partition.leader).collect();
        let aimed = match within(0..=4) {
            0 | 1 if !leaders.is_empty() => pick(&leaders),
            2 => watch.active_controller.get(),
            _ => watch.mover.take(),
        };
        aimed.map_or_else(|| pick(nodes), |id| watch.node(id).clone())
    }

    /// Too short for anyone to notice, or long enough for the time-outs.
    fn any_duration(&self) -> Duration {
        let session_ms = runtime::millis(self.cluster.layout.session_timeout);
        Duration::from_millis(if one_in(2) { magnitude(session_ms) } else { within(1..=session_ms * 5 / 2) } as u64)
    }

    /// The clients' host is among them.
    fn hosts(&self) -> Vec<Host> {
        self.cluster.nodes.iter().map(|node| node.host.clone()).chain([self.cluster.sim.test_host()]).collect()
    }

    /// Half the time without the clients' host.
    fn others(&self, host: &Host) -> Vec<Host> {
        let hosts = self.hosts().into_iter().take(self.cluster.nodes.len() + usize::from(one_in(2)));
        hosts.filter(|other| other.ip() != host.ip()).collect()
    }

    fn after(&mut self, time: Duration, end: impl FnOnce() + 'static) {
        self.endings.push(runtime::spawn(async move {
            runtime::sleep(time).await;
            end();
        }));
    }

    /// In one direction, the other, or both.
    fn cut(&mut self, some: &[Host], others: &[Host], time: Duration) {
        let (outward, inward) = pick(&[(true, false), (false, true), (true, true)]);
        let mut links = Vec::new();
        for (one, other) in some.iter().flat_map(|one| others.iter().map(move |other| (one, other))) {
            links.extend(outward.then(|| (one.clone(), other.clone())));
            links.extend(inward.then(|| (other.clone(), one.clone())));
        }
        tracing::info!("cutting {:?}", links.iter().map(|(from, to)| (from.ip(), to.ip())).collect::<Vec<_>>());
        let sim = self.cluster.sim.clone();
        links.iter().for_each(|(from, to)| sim.partition(from, to));
        self.after(time, move || links.iter().for_each(|(from, to)| sim.heal(from, to)));
    }

    /// Half the time the node stays as it is until the end, with the disk offline.
    fn mend_after(&mut self, time: Duration, node: Rc<Node>, mend: impl FnOnce(&Node) + 'static) {
        self.after(time, move || {
            mend(&node);
            if one_in(2) {
                node.restart_for_its_disks();
            }
        });
    }

    /// A missing disk looks like a first start unless the controller knows its mount, and some voter has a disk left.
    fn may_unmount(&self, node: &Node, disk: &Rc<Disk>) -> bool {
        if !is_remembered_without(self.cluster, std::slice::from_ref(disk)) {
            return false;
        }
        let truth = self.cluster.run.truth.borrow();
        let mut dirs =
            truth.image.iter().filter_map(|image| image.brokers.get(&node.id)).flat_map(|it| &it.directories);
        disk.is_mounted() && dirs.any(|dir| Path::new(&dir.mount_point) == disk.mount_point() && dir.mount_point != "/")
    }
}

fn power_off(node: &Node, time: Duration) {
    node.host.power_off();
    node.hold_down(time);
}
