//! A simulated machine: an address, disks, a wall clock and the processes that run there.

use super::{Disk, Fate, Process, world::World};
use std::{
    cell::{Cell, RefCell},
    net::{IpAddr, Ipv4Addr},
    path::Path,
    rc::Rc,
    time::Duration,
};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const WALL_CLOCK_AT_START_MS: i64 = 1_800_000_000_000;

#[derive(Clone)]
pub struct Host {
    pub(super) world: Rc<World>,
    pub(super) machine: Rc<Machine>,
}

pub(super) struct Machine {
    pub ip: IpAddr,
    root_disk: Rc<Disk>,
    /// By number, with the root disk and those that are unmounted.
    disks: RefCell<Vec<Rc<Disk>>>,
    wall_clock_shift_ms: Cell<i64>,
}

impl Machine {
    pub fn disks(&self) -> Vec<Rc<Disk>> {
        self.disks.borrow().clone()
    }

    pub fn disk(&self, number: usize) -> Rc<Disk> {
        self.disks.borrow()[number].clone()
    }
}

impl Host {
    pub(super) fn new(world: &Rc<World>) -> Self {
        let number = world.machines.borrow().len();
        let ip = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number as u32).into();
        let root_disk = Rc::new(Disk::new(world, 0, Path::new("/")));
        let machine =
            Machine { ip, disks: RefCell::new(vec![root_disk.clone()]), root_disk, wall_clock_shift_ms: Cell::new(0) };
        world.machines.borrow_mut().push(Rc::new(machine));
        Self::numbered(world, number)
    }

    pub(super) fn numbered(world: &Rc<World>, number: usize) -> Self {
        Self { world: world.clone(), machine: world.machines.borrow()[number].clone() }
    }

    pub fn ip(&self) -> IpAddr {
        self.machine.ip
    }

    /// The one that is mounted at `/`.
    pub fn disk(&self) -> &Disk {
        &self.machine.root_disk
    }

    /// The root disk, and then the others in the order of their first mount, mounted or not.
    pub fn disks(&self) -> Vec<Rc<Disk>> {
        self.machine.disks()
    }

    /// The one that a process reaches by this path now.
    pub fn disk_at(&self, path: &Path) -> Rc<Disk> {
        let disks = self.machine.disks.borrow();
        let above = disks.iter().filter(|disk| disk.is_mounted.get() && path.starts_with(&disk.mount_point));
        above.max_by_key(|disk| disk.mount_point.as_os_str().len()).unwrap_or(&disks[0]).clone()
    }

    /// Mounts the disk that was at `path` before, or else a new, empty one. It stays mounted through power cuts.
    pub fn mount(&self, path: impl AsRef<Path>) -> Rc<Disk> {
        let path = path.as_ref();
        let disk = self.disks().into_iter().find(|disk| disk.mount_point == path).unwrap_or_else(|| {
            self.disk_at(path).add_mount_point(path);
            let mut disks = self.machine.disks.borrow_mut();
            let disk = Rc::new(Disk::new(&self.world, disks.len(), path));
            disks.push(disk.clone());
            disk
        });
        disk.is_mounted.set(true);
        disk
    }

    /// From now on `path` leads to the directory underneath. Files that are open stay on their disk.
    pub fn unmount(&self, path: impl AsRef<Path>) {
        let disk = self.disk_at(path.as_ref());
        assert!(disk.number > 0 && disk.mount_point == path.as_ref(), "nothing is mounted at {:?}", path.as_ref());
        disk.is_mounted.set(false);
    }

    /// Starts a process, which lasts until `main` returns or it is killed. `main` is first polled inside it.
    /// A host without power gets it back.
    pub fn start<T: 'static>(&self, main: impl Future<Output = T> + 'static) -> Process<T> {
        self.power_on();
        Process::start(self.clone(), main)
    }

    /// Cuts the power and restores it. The seed decides what becomes of all that was not synced.
    pub fn cut_power(&self) {
        self.power_off();
        self.power_on();
    }

    /// A power cut that deals each unsynced block, size and name one of `fates`.
    pub fn cut_power_with(&self, fates: &[Fate]) {
        self.power_off_with(fates);
        self.power_on();
    }

    /// Cuts the power and leaves it off. Peers are told nothing, and a connect gets no answer.
    pub fn power_off(&self) {
        let one = [self.world.chance.pick(&Fate::ALL)];
        let mostly_kept = [[Fate::Keep; 7].as_slice(), &one].concat();
        self.power_off_with(self.world.chance.pick(&[&Fate::ALL[..], &Fate::ALL, &one, &mostly_kept]));
    }

    /// From now on a connect with no listener is refused, and data for a connection from before resets it.
    pub fn power_on(&self) {
        self.world.with_network(|network| network.power_on(self.ip()));
    }

    /// Cuts the power, and restores it with every disk empty.
    pub fn wipe_disk(&self) {
        self.power_off();
        self.disks().iter().for_each(|disk| disk.wipe());
        self.power_on();
    }

    fn power_off_with(&self, fates: &[Fate]) {
        let world = &self.world;
        world.with_network(|network| network.power_off(self.ip()));
        for thread in world.executor.threads(|thread| thread.kernel.host.ip() == self.ip()) {
            world.kill(&thread.kernel);
        }
        world.operations.interrupt_orphans(self);
        self.disks().iter().for_each(|disk| disk.cut_power(fates));
    }

    /// Waits until no write of a killed process is still on its way to a disk.
    pub async fn drained(&self) {
        while self.world.operations.has_orphans(self) {
            crate::runtime::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Resets one of this host's connections. False if it has none.
    pub fn reset_a_connection(&self) -> bool {
        self.world.with_network(|network| network.reset_one(self.ip()))
    }

    /// Takes all of this host's threads off their cores for a while.
    pub fn pause(&self, duration: Duration) {
        for thread in self.world.executor.threads(|thread| thread.kernel.host.ip() == self.ip()) {
            thread.stalled_until.set(self.world.now() + duration);
        }
    }

    pub fn wall_clock_ms(&self) -> i64 {
        WALL_CLOCK_AT_START_MS + self.world.age().as_millis() as i64 + self.machine.wall_clock_shift_ms.get()
    }

    pub fn shift_wall_clock(&self, by_ms: i64) {
        self.machine.wall_clock_shift_ms.update(|shift| shift + by_ms);
    }
}
