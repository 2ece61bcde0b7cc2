//! The seam between the broker and the world: one thread-local [`Platform`].

use super::{
    Doorbell, Instant,
    operation::{Completion, Operation, OperationId},
    sync::Budget,
    timers::TimerId,
};
use futures_util::future::LocalBoxFuture;
use std::{cell::RefCell, io, net::SocketAddr, path::Path, rc::Rc, sync::Arc, task::Waker};

pub(super) type ThreadMain = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

pub struct ThreadOptions {
    pub name: String,
    /// The CPU to pin the thread to.
    pub core: Option<usize>,
}

pub(super) trait Platform {
    /// Queues a task. It is not polled before the caller returns.
    fn spawn(&self, task: LocalBoxFuture<'static, ()>);
    fn spawn_thread(&self, options: ThreadOptions, main: ThreadMain) -> io::Result<()>;
    /// Wakes `waker` after the next look at I/O and timers.
    fn defer(&self, waker: Waker);
    /// Whether the running task has had its slice of time.
    fn slice_is_spent(&self) -> bool;
    fn heavy_jobs(&self) -> Budget;

    fn now(&self) -> Instant;
    fn wall_clock_ms(&self) -> i64;
    fn random(&self) -> u64;
    fn set_timer(&self, deadline: Instant, waker: Waker) -> TimerId;
    fn clear_timer(&self, id: TimerId);

    fn submit(&self, operation: Operation) -> OperationId;
    /// Hands the operation back once it is complete, which frees its id.
    fn poll(&self, id: OperationId, waker: &Waker) -> Option<Completion>;
    /// Asks an operation to end early. It still completes, with `ECANCELED` or with what it had achieved.
    fn cancel(&self, id: OperationId);
    /// Cancels an operation that nobody will poll. The platform keeps its buffers until it is over.
    fn abandon(&self, id: OperationId);

    /// Wakes `waker` when `doorbell` is rung. A thread watches one doorbell.
    fn watch(&self, doorbell: &Arc<Doorbell>, waker: &Waker);
    /// Wakes the thread that sleeps on `doorbell`.
    fn wake(&self, doorbell: &Arc<Doorbell>);

    fn listen(&self, address: SocketAddr) -> io::Result<(i32, SocketAddr)>;
    fn socket(&self, peer: SocketAddr) -> io::Result<i32>;
    fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>>;
    /// Whether `resolve` may wait for a name server, and `list` and `device` for a disk.
    fn may_block(&self) -> bool {
        false
    }
    fn peer(&self, socket: i32) -> io::Result<SocketAddr>;
    fn set_buffer_sizes(&self, socket: i32, send: Option<usize>, receive: Option<usize>) -> io::Result<()>;
    /// Ends both directions, so that operations in flight on the socket complete.
    fn shut_down(&self, socket: i32);

    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn space(&self, dir: &Path) -> io::Result<super::fs::Space>;
    fn device(&self, path: &Path) -> io::Result<super::fs::Device>;
    fn size(&self, file: i32) -> io::Result<u64>;
    /// Takes the file's exclusive lock until it is closed; false if another holds it.
    fn try_lock(&self, file: i32) -> io::Result<bool>;
    fn close(&self, descriptor: i32);
    /// The last close of a file may have to write, so it must not happen on this thread.
    fn close_file(&self, file: i32) {
        self.close(file);
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<dyn Platform>>> = const { RefCell::new(None) };
}

/// Makes `platform` this thread's, and returns the one that it had.
pub(super) fn replace(platform: Option<Rc<dyn Platform>>) -> Option<Rc<dyn Platform>> {
    CURRENT.replace(platform)
}

pub(super) fn with<T>(call: impl FnOnce(&dyn Platform) -> T) -> T {
    CURRENT.with_borrow(|platform| call(&**platform.as_ref().expect("this thread has no runtime")))
}

pub(super) fn current() -> Rc<dyn Platform> {
    CURRENT.with_borrow(|platform| platform.clone().expect("this thread has no runtime"))
}

/// For destructors, which may run after the runtime has ended.
pub(super) fn if_running(call: impl FnOnce(&dyn Platform)) {
    let _ = CURRENT.try_with(|platform| platform.borrow().as_deref().map(call));
}
