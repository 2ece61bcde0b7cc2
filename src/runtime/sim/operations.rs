//! Operations in flight. Each takes effect after a delay of its own, so they complete in any order.
//! Dropping an operation may close a descriptor, so none is dropped while the network is borrowed.

use super::{
    Access, Disk, Host,
    file::Cover,
    filesystem::OpenFile,
    process::Kernel,
    world::{Event, World},
};
use crate::runtime::{
    operation::{Completion, Operation, OperationId},
    platform::Platform,
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ffi::{CStr, OsStr},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    rc::Rc,
    task::Waker,
    time::Duration,
};

const SOCKET_LATENCY: Duration = Duration::from_micros(8);
const ORPHAN_LATENCY: Duration = Duration::from_millis(40);

#[derive(Default)]
pub(super) struct Operations {
    in_flight: RefCell<BTreeMap<u64, Box<InFlight>>>,
    serial: Cell<u64>,
}

struct InFlight {
    kernel: Rc<Kernel>,
    operation: Operation,
    /// Stays open, and locked, until the operation is over, even if its process is not.
    file: Option<Rc<OpenFile>>,
    /// The root disk, for an operation on a socket.
    disk: Rc<Disk>,
    /// What a sync makes durable.
    cover: Cover,
    waker: Option<Waker>,
    cancelled: bool,
    abandoned: bool,
    result: Option<io::Result<usize>>,
}

impl Operations {
    pub fn submit(&self, world: &World, kernel: Rc<Kernel>, operation: Operation) -> OperationId {
        let id = self.new_id();
        if !kernel.alive.get() {
            return id;
        }
        let (file, access) = match &operation {
            Operation::Read { file, .. } => (Some(kernel.file(file.raw)), Access::Read),
            Operation::Write { file, .. } | Operation::Allocate { file, .. } => {
                (Some(kernel.file(file.raw)), Access::Write)
            }
            Operation::Sync { file, .. } => (Some(kernel.file(file.raw)), Access::Sync),
            _ => (None, Access::Write),
        };
        let disk = match &operation {
            Operation::Open { path, .. }
            | Operation::Rename { from: path, .. }
            | Operation::Remove { path }
            | Operation::CreateDir { path } => kernel.host.disk_at(as_path(path)),
            _ => kernel.host.machine.disk(file.as_ref().map_or(0, |file| file.disk)),
        };
        let latency = match socket_of(&operation) {
            Some(_) => world.chance.latency(SOCKET_LATENCY),
            None => disk.begin(access, file.as_deref()),
        };
        world.schedule(world.now() + latency, Event::Perform(id));
        let cover = Cover { before: disk.stamp(), own: None };
        let (waker, cancelled, abandoned, result) = Default::default();
        let in_flight = InFlight { kernel, operation, file, disk, cover, waker, cancelled, abandoned, result };
        self.in_flight.borrow_mut().insert(id.0, Box::new(in_flight));
        id
    }

    pub fn poll(&self, id: OperationId, waker: &Waker) -> Option<Completion> {
        let mut table = self.in_flight.borrow_mut();
        let in_flight = table.get_mut(&id.0)?;
        let Some(result) = in_flight.result.take() else {
            in_flight.waker = Some(waker.clone());
            return None;
        };
        Some(Completion { result, operation: table.remove(&id.0)?.operation })
    }

    /// Only a socket's operations can be stopped, and only if they would wait.
    pub fn cancel(&self, world: &World, id: OperationId) {
        if let Some(in_flight) = self.in_flight.borrow_mut().get_mut(&id.0).filter(|found| found.is_on_socket()) {
            in_flight.cancelled = true;
            world.schedule(world.now() + world.chance.latency(SOCKET_LATENCY), Event::Perform(id));
        }
    }

    pub fn abandon(&self, world: &World, id: OperationId) {
        let Some(mut in_flight) = self.in_flight.borrow_mut().remove(&id.0) else { return };
        in_flight.abandoned = true;
        self.settle(id, in_flight);
        self.cancel(world, id);
    }

    pub fn perform(&self, world: &World, id: OperationId) {
        let Some(mut in_flight) = self.in_flight.borrow_mut().remove(&id.0) else { return };
        if in_flight.result.is_none() {
            in_flight.result = match socket_of(&in_flight.operation) {
                Some(socket) => in_flight.on_socket(world, id, socket),
                None if in_flight.disk.holds_back(id) => None,
                None => in_flight.on_disk(world, id).transpose(),
            };
            if let Some(result) = &in_flight.result {
                world.trace((id.0, result.as_ref().ok(), moved(&in_flight.operation)));
                in_flight.waker.take().into_iter().for_each(Waker::wake);
            }
        }
        self.settle(id, in_flight);
    }

    /// Ends the operations of a process that has died. Some of its writes are already under way. A buffered one ends
    /// before the process does, but a direct one is with the device, which may take its time.
    pub fn orphan(&self, world: &World, process: u64) {
        for mut in_flight in self.extract(|in_flight| in_flight.kernel.process == process) {
            if !in_flight.is_unwritten() || world.chance.one_in(3) {
                continue;
            }
            let (id, direct) = (self.new_id(), in_flight.file.as_ref().is_some_and(|file| file.is_direct()));
            in_flight.abandoned = true;
            self.in_flight.borrow_mut().insert(id.0, in_flight);
            if direct {
                world.schedule(world.now() + world.chance.latency(ORPHAN_LATENCY), Event::Perform(id));
            } else {
                self.perform(world, id);
            }
        }
    }

    pub fn has_orphans(&self, host: &Host) -> bool {
        self.in_flight.borrow().values().any(|in_flight| in_flight.is_orphan_on(host))
    }

    /// The power is going: the writes that the device has begun share the fate of those that it has not synced.
    pub fn interrupt_orphans(&self, host: &Host) {
        for in_flight in self.extract(|in_flight| in_flight.is_orphan_on(host)) {
            if let (Operation::Write { bytes, position, .. }, Some(file)) = (&in_flight.operation, &in_flight.file) {
                let _ = in_flight.disk.check_alive().and_then(|()| in_flight.disk.write(file, *position, bytes));
            }
        }
    }

    pub fn clear(&self) {
        self.in_flight.take();
    }

    fn new_id(&self) -> OperationId {
        OperationId(self.serial.replace(self.serial.get() + 1))
    }

    fn extract(&self, wanted: impl Fn(&InFlight) -> bool) -> impl Iterator<Item = Box<InFlight>> {
        let found: Vec<_> = self.in_flight.borrow_mut().extract_if(.., |_, in_flight| wanted(in_flight)).collect();
        found.into_iter().map(|(_, found)| found)
    }

    /// Puts an operation back, unless it is over and nobody will ask.
    fn settle(&self, id: OperationId, in_flight: Box<InFlight>) {
        match (&in_flight.result, &in_flight.operation) {
            (Some(Ok(gained)), Operation::Accept { .. } | Operation::Open { .. }) if in_flight.abandoned => {
                in_flight.kernel.close(*gained as i32)
            }
            (Some(_), _) if in_flight.abandoned => {}
            _ => drop(self.in_flight.borrow_mut().insert(id.0, in_flight)),
        }
    }
}

impl InFlight {
    fn is_on_socket(&self) -> bool {
        socket_of(&self.operation).is_some()
    }

    fn is_unwritten(&self) -> bool {
        matches!(self.operation, Operation::Write { .. }) && self.result.is_none() && self.cover.own.is_none()
    }

    fn is_orphan_on(&self, host: &Host) -> bool {
        !self.kernel.alive.get() && self.kernel.host.ip() == host.ip()
    }

    fn on_socket(&mut self, world: &World, id: OperationId, socket: i32) -> Option<io::Result<usize>> {
        world.with_network(|network| {
            let result = match &mut self.operation {
                Operation::Accept { .. } => network.accept(socket),
                Operation::Connect { peer, .. } => network.connect(socket, *peer),
                Operation::Receive { buffer, .. } => network.receive(socket, buffer),
                Operation::Send { gather, .. } => Some(network.send(socket, gather)),
                Operation::Await { readiness, .. } => network.is_ready(socket, *readiness).then_some(Ok(0)),
                _ => unreachable!("not an operation on a socket"),
            };
            let result = result.or_else(|| self.cancelled.then(|| Err(io::Error::from_raw_os_error(libc::ECANCELED))));
            if result.is_none() {
                network.stir_on_change(socket, id);
            }
            result
        })
    }

    /// `None` if a write has been made and its sync is to follow.
    fn on_disk(&mut self, world: &World, id: OperationId) -> io::Result<Option<usize>> {
        let disk = &self.disk;
        disk.check_alive()?;
        let file = || self.file.as_deref().expect("taken at submission");
        let count = match &mut self.operation {
            Operation::Read { buffer, length, position, .. } => disk.read(file(), *position, *length, buffer)?,
            Operation::Write { bytes, .. } if self.cover.own.is_some() => {
                disk.sync(file(), self.cover).map(|()| bytes.len())?
            }
            Operation::Write { bytes, position, sync, .. } => {
                let (count, stamp) = disk.write(file(), *position, bytes)?;
                if *sync && count == bytes.len() && self.kernel.alive.get() {
                    self.cover.own = Some(stamp);
                    world.schedule(world.now() + disk.begin(Access::Sync, Some(file())), Event::Perform(id));
                    return Ok(None);
                }
                count
            }
            Operation::Sync { .. } => disk.sync(file(), self.cover).map(|()| 0)?,
            Operation::Allocate { length, .. } => disk.allocate(file(), *length).map(|()| 0)?,
            Operation::Open { path, flags } => self.kernel.adopt(disk.open(as_path(path), *flags)?) as usize,
            Operation::Rename { to, .. } if !Rc::ptr_eq(disk, &self.kernel.host.disk_at(as_path(to))) => {
                return Err(io::Error::from_raw_os_error(libc::EXDEV));
            }
            Operation::Rename { from, to } => disk.rename(as_path(from), as_path(to)).map(|()| 0)?,
            Operation::Remove { path } => disk.remove(as_path(path)).map(|()| 0)?,
            Operation::CreateDir { path } => disk.create_dir(as_path(path)).map(|()| 0)?,
            _ => unreachable!("not an operation on a disk"),
        };
        Ok(Some(count))
    }
}

fn socket_of(operation: &Operation) -> Option<i32> {
    match operation {
        Operation::Accept { listener: socket }
        | Operation::Connect { socket, .. }
        | Operation::Receive { socket, .. }
        | Operation::Send { socket, .. }
        | Operation::Await { descriptor: socket, .. } => Some(socket.raw),
        _ => None,
    }
}

/// A checksum of the head of a write, which holds checksums of the rest, or of the tail of what was received.
fn moved(operation: &Operation) -> u64 {
    let checksum = |bytes| crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes);
    match operation {
        Operation::Write { bytes, .. } => checksum(&bytes[..bytes.len().min(256)]),
        Operation::Receive { buffer, .. } => checksum(&buffer[buffer.len().saturating_sub(256)..]),
        _ => 0,
    }
}

fn as_path(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}
