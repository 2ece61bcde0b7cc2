//! The real platform. glommio runs the tasks; one io_uring ring carries sockets, files, timers and wake-ups,
//! and the thread sleeps only there.
#![allow(unsafe_code)]

pub(super) mod disks;
mod driver;
mod ring;
mod signals;
mod submission;
#[cfg(test)]
mod tests;

pub use driver::block_on;
pub use signals::StopSignals;

use super::{
    Doorbell, Instant, ThreadOptions,
    operation::{Completion, Operation, OperationId},
    platform::{Platform, ThreadMain},
    sync::Budget,
    timers::{TimerId, Timers},
};
use crate::host::LISTEN_BACKLOG;
use futures_util::future::LocalBoxFuture;
use rustix::{fs::FlockOperation, time::ClockId};
use socket2::{Domain, SockRef, Socket, Type};
use std::{
    cell::RefCell,
    io,
    net::{Shutdown, SocketAddr, ToSocketAddrs},
    os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    path::Path,
    rc::Rc,
    sync::Arc,
    task::Waker,
};

struct Linux {
    ring: RefCell<ring::Ring>,
    tasks: Rc<driver::Tasks>,
    timers: RefCell<Timers>,
    deferred: RefCell<Vec<Waker>>,
    doorbell: RefCell<Option<(Arc<Doorbell>, Waker)>>,
    /// Files for the ring to close at its next turn. One may be dropped while the ring is borrowed.
    closing: RefCell<Vec<OwnedFd>>,
    heavy_jobs: Budget,
}

fn borrow<T>(descriptor: i32, call: impl FnOnce(BorrowedFd<'_>) -> T) -> T {
    // SAFETY: callers of the platform pass descriptors that they hold open for the length of the call.
    call(unsafe { BorrowedFd::borrow_raw(descriptor) })
}

fn tcp_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

impl Platform for Linux {
    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.tasks.spawn(task);
    }

    fn spawn_thread(&self, options: ThreadOptions, main: ThreadMain) -> io::Result<()> {
        driver::spawn_thread(options, main)
    }

    fn defer(&self, waker: Waker) {
        self.deferred.borrow_mut().push(waker);
    }

    fn slice_is_spent(&self) -> bool {
        self.tasks.slice_is_spent(self.now())
    }

    fn heavy_jobs(&self) -> Budget {
        self.heavy_jobs.clone()
    }

    fn now(&self) -> Instant {
        let time = rustix::time::clock_gettime(ClockId::Monotonic);
        Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn wall_clock_ms(&self) -> i64 {
        let time = rustix::time::clock_gettime(ClockId::Realtime);
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    }

    fn random(&self) -> u64 {
        getrandom::u64().expect("the kernel supplies random numbers")
    }

    fn set_timer(&self, deadline: Instant, waker: Waker) -> TimerId {
        self.timers.borrow_mut().set(deadline, waker)
    }

    fn clear_timer(&self, id: TimerId) {
        self.timers.borrow_mut().clear(id);
    }

    fn submit(&self, operation: Operation) -> OperationId {
        self.ring.borrow_mut().submit(operation)
    }

    fn poll(&self, id: OperationId, waker: &Waker) -> Option<Completion> {
        self.ring.borrow_mut().poll(id, waker)
    }

    fn cancel(&self, id: OperationId) {
        self.ring.borrow_mut().cancel(id);
    }

    fn abandon(&self, id: OperationId) {
        self.ring.borrow_mut().abandon(id);
    }

    fn watch(&self, doorbell: &Arc<Doorbell>, waker: &Waker) {
        let mut watched = self.doorbell.borrow_mut();
        match &mut *watched {
            Some((_, known)) => known.clone_from(waker),
            None => {
                doorbell.ring.get_or_init(|| self.ring.borrow().duplicate());
                *watched = Some((doorbell.clone(), waker.clone()));
            }
        }
    }

    fn wake(&self, doorbell: &Arc<Doorbell>) {
        self.ring.borrow_mut().wake(doorbell);
    }

    fn listen(&self, address: SocketAddr) -> io::Result<(i32, SocketAddr)> {
        let socket = tcp_socket(address)?; // accepted sockets inherit its options
        socket.set_reuse_address(true)?;
        socket.set_keepalive(true)?;
        socket.bind(&address.into())?;
        socket.listen(LISTEN_BACKLOG.into())?;
        let bound = socket.local_addr()?.as_socket().expect("a TCP address");
        Ok((socket.into_raw_fd(), bound))
    }

    fn socket(&self, peer: SocketAddr) -> io::Result<i32> {
        Ok(tcp_socket(peer)?.into_raw_fd())
    }

    fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        Ok((host, port).to_socket_addrs()?.collect())
    }

    fn may_block(&self) -> bool {
        true
    }

    fn peer(&self, socket: i32) -> io::Result<SocketAddr> {
        let peer = borrow(socket, |socket| SockRef::from(&socket).peer_addr())?.as_socket().expect("a TCP address");
        Ok(SocketAddr::new(peer.ip().to_canonical(), peer.port()))
    }

    fn set_buffer_sizes(&self, socket: i32, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        borrow(socket, |socket| {
            let socket = SockRef::from(&socket);
            send.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
            receive.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))
        })
    }

    fn shut_down(&self, socket: i32) {
        // It fails only if the connection has already gone.
        let _ = borrow(socket, |socket| SockRef::from(&socket).shutdown(Shutdown::Both));
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        disks::list(dir)
    }

    fn device(&self, path: &Path) -> io::Result<super::fs::Device> {
        disks::device(path)
    }

    fn space(&self, dir: &Path) -> io::Result<super::fs::Space> {
        disks::space(dir)
    }

    fn size(&self, file: i32) -> io::Result<u64> {
        Ok(borrow(file, |file| rustix::fs::fstat(file))?.st_size as u64)
    }

    fn try_lock(&self, file: i32) -> io::Result<bool> {
        match borrow(file, |file| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive)) {
            Err(rustix::io::Errno::WOULDBLOCK) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    fn close(&self, descriptor: i32) {
        // SAFETY: the one owner of a descriptor closes it, once, when no operation holds it.
        drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
    }

    fn close_file(&self, file: i32) {
        // SAFETY: as in `close`.
        self.closing.borrow_mut().push(unsafe { OwnedFd::from_raw_fd(file) });
    }
}
