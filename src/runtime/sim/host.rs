//! A simulated machine: an address, a disk, a wall clock and the processes that run there.

use super::{Disk, Fate, Process, world::World};
use std::{
    cell::Cell,
    net::{IpAddr, Ipv4Addr},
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
    pub disk: Disk,
    wall_clock_shift_ms: Cell<i64>,
}

impl Host {
    pub(super) fn new(world: &Rc<World>) -> Self {
        let number = world.machines.borrow().len();
        let ip = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number as u32).into();
        let machine = Machine { ip, disk: Disk::new(world.chance.fork()), wall_clock_shift_ms: Cell::new(0) };
        world.machines.borrow_mut().push(Rc::new(machine));
        Self::numbered(world, number)
    }

    pub(super) fn numbered(world: &Rc<World>, number: usize) -> Self {
        Self { world: world.clone(), machine: world.machines.borrow()[number].clone() }
    }

    pub fn ip(&self) -> IpAddr {
        self.machine.ip
    }

    pub fn disk(&self) -> &Disk {
        &self.machine.disk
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

    /// Cuts the power, and restores it with an empty disk.
    pub fn wipe_disk(&self) {
        self.power_off();
        self.disk().wipe();
        self.power_on();
    }

    fn power_off_with(&self, fates: &[Fate]) {
        let world = &self.world;
        world.with_network(|network| network.power_off(self.ip()));
        for thread in world.executor.threads(|thread| thread.kernel.host.ip() == self.ip()) {
            world.kill(&thread.kernel);
        }
        world.operations.interrupt_orphans(self.disk());
        self.disk().cut_power(fates);
    }

    /// Waits until no write of a killed process is still on its way to the disk.
    pub async fn drained(&self) {
        while self.world.operations.has_orphans(self.disk()) {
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
