//! A simulated process, and the [`Platform`] that its threads see.

use super::{Connection, Host, executor, filesystem::OpenFile, world::World};
use crate::runtime::{
    Doorbell, Instant, ThreadOptions,
    fs::{Device, Space},
    operation::{Completion, Operation, OperationId},
    platform::{Platform, ThreadMain},
    sync::{Budget, Notify},
    timers::TimerId,
};
use futures_util::future::LocalBoxFuture;
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    task::Waker,
    time::Duration,
};

/// Dropping this leaves the process running.
pub struct Process<T> {
    kernel: Rc<Kernel>,
    output: Rc<Cell<Option<T>>>,
}

impl<T: 'static> Process<T> {
    pub(super) fn start(host: Host, main: impl Future<Output = T> + 'static) -> Self {
        let process = host.world.executor.serial();
        let (frozen, returned, ended, files) = Default::default();
        let kernel = Rc::new(Kernel { process, host, alive: Cell::new(true), frozen, returned, ended, files });
        let this = Self { kernel: kernel.clone(), output: Rc::default() };
        let output = this.output.clone();
        let main = async move {
            output.set(Some(main.await));
            kernel.returned.set(true);
        };
        this.kernel.world().executor.start_thread(this.kernel.clone(), Box::pin(main));
        this
    }

    pub fn is_running(&self) -> bool {
        self.kernel.alive.get()
    }

    /// As `SIGKILL`: what it wrote stays readable but no more durable, and a write in flight may still land.
    pub fn kill(&self) {
        self.kernel.world().kill(&self.kernel);
    }

    /// As `SIGSTOP`: its tasks stand still, while its host accepts connections and ends the operations in flight.
    pub fn freeze(&self) {
        self.kernel.frozen.set(true);
    }

    pub fn thaw(&self) {
        self.kernel.frozen.set(false);
    }

    /// Waits for its end. The first call gets what `main` returned, unless it was killed.
    pub async fn exited(&self) -> Option<T> {
        while self.is_running() {
            self.kernel.ended.notified().await;
        }
        self.output.take()
    }

    /// How many sockets it has open, listeners included.
    pub fn sockets(&self) -> usize {
        self.kernel.world().network.borrow().sockets_of(self.kernel.process).len()
    }

    pub fn connections(&self) -> Vec<Connection> {
        self.kernel.world().network.borrow().connections_of(self.kernel.process)
    }

    /// The path behind each of its descriptors of files and directories.
    pub fn open_files(&self) -> Vec<PathBuf> {
        self.kernel.files.borrow().values().map(|file| file.path()).collect()
    }
}

/// One process's view of its host.
pub(super) struct Kernel {
    pub process: u64,
    pub host: Host,
    pub alive: Cell<bool>,
    pub frozen: Cell<bool>,
    returned: Cell<bool>,
    ended: Notify,
    files: RefCell<BTreeMap<i32, Rc<OpenFile>>>,
}

impl Kernel {
    pub fn has_returned(&self) -> bool {
        self.returned.get()
    }

    pub fn release(&self) {
        self.files.take();
        self.ended.notify_all();
    }

    pub fn adopt(&self, file: OpenFile) -> i32 {
        let descriptor = self.world().network.borrow_mut().new_descriptor();
        self.files.borrow_mut().insert(descriptor, Rc::new(file));
        descriptor
    }

    pub fn file(&self, descriptor: i32) -> Rc<OpenFile> {
        self.files.borrow().get(&descriptor).expect("an open file of this process").clone()
    }

    fn world(&self) -> &World {
        &self.host.world
    }
}

impl Platform for Kernel {
    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.world().thread().spawn(task);
    }

    fn spawn_thread(&self, _: ThreadOptions, main: ThreadMain) -> io::Result<()> {
        self.world().executor.start_thread(self.world().thread().kernel.clone(), Box::pin(async { main().await }));
        Ok(())
    }

    fn defer(&self, waker: Waker) {
        self.set_timer(self.now() + self.world().chance.latency(Duration::from_micros(20)), waker);
    }

    fn slice_is_spent(&self) -> bool {
        self.world().chance.one_in(16)
    }

    fn heavy_jobs(&self) -> Budget {
        self.world().thread().heavy_jobs.clone()
    }

    fn now(&self) -> Instant {
        self.world().now()
    }

    fn wall_clock_ms(&self) -> i64 {
        self.host.wall_clock_ms()
    }

    fn random(&self) -> u64 {
        self.world().chance.draw(|random| random.u64(..))
    }

    fn set_timer(&self, deadline: Instant, waker: Waker) -> TimerId {
        self.world().timers.borrow_mut().set(deadline, waker)
    }

    fn clear_timer(&self, id: TimerId) {
        self.world().timers.borrow_mut().clear(id);
    }

    fn submit(&self, operation: Operation) -> OperationId {
        self.world().operations.submit(self.world(), self.world().thread().kernel.clone(), operation)
    }

    fn poll(&self, id: OperationId, waker: &Waker) -> Option<Completion> {
        self.world().operations.poll(id, waker)
    }

    fn cancel(&self, id: OperationId) {
        self.world().operations.cancel(self.world(), id);
    }

    fn abandon(&self, id: OperationId) {
        self.world().operations.abandon(self.world(), id);
    }

    fn watch(&self, doorbell: &Arc<Doorbell>, waker: &Waker) {
        self.world().thread().doorbell.replace(Some((doorbell.clone(), waker.clone())));
        if !doorbell.fall_asleep() {
            waker.wake_by_ref();
        }
    }

    fn wake(&self, doorbell: &Arc<Doorbell>) {
        let waker = |thread: &executor::Thread| {
            let watched = thread.doorbell.borrow();
            watched.as_ref().filter(|(watched, _)| Arc::ptr_eq(watched, doorbell)).map(|(_, waker)| waker.clone())
        };
        for thread in self.world().executor.threads(|thread| waker(thread).is_some()) {
            executor::as_kernel(|| waker(&thread).map(Waker::wake));
        }
    }

    fn listen(&self, address: SocketAddr) -> io::Result<(i32, SocketAddr)> {
        self.world().network.borrow_mut().listen(self.process, self.host.ip(), address)
    }

    fn socket(&self, _: SocketAddr) -> io::Result<i32> {
        Ok(self.world().network.borrow_mut().socket(self.process, self.host.ip()))
    }

    fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let ip = if host == "localhost" { Ok(IpAddr::from(Ipv4Addr::LOCALHOST)) } else { host.parse() };
        Ok(vec![SocketAddr::new(ip.map_err(|_| io::Error::other(format!("no host is named {host}")))?, port)])
    }

    fn peer(&self, socket: i32) -> io::Result<SocketAddr> {
        self.world().network.borrow().peer(socket)
    }

    fn set_buffer_sizes(&self, socket: i32, send: Option<usize>, _: Option<usize>) -> io::Result<()> {
        send.inspect(|&bytes| self.world().network.borrow_mut().set_window(socket, bytes));
        Ok(())
    }

    fn shut_down(&self, socket: i32) {
        self.world().with_network(|network| network.shut_down(socket));
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.host.disk_at(dir).list(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.host.disk_at(dir).space(dir)
    }

    fn device(&self, path: &Path) -> io::Result<Device> {
        let disk = self.host.disk_at(path);
        Ok(Device {
            id: disk.number as u64,
            mount_point: disk.mount_point.clone(),
            is_rotational: disk.is_rotational.get(),
        })
    }

    fn size(&self, file: i32) -> io::Result<u64> {
        Ok(self.file(file).size())
    }

    fn try_lock(&self, file: i32) -> io::Result<bool> {
        Ok(self.file(file).try_lock())
    }

    fn close(&self, descriptor: i32) {
        if self.files.borrow_mut().remove(&descriptor).is_none() {
            self.world().with_network(|network| network.close(descriptor));
        }
    }
}
