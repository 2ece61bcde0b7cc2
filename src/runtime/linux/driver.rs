//! A thread's main loop: run the ready tasks, then submit, sleep and reap in one call.

use super::{Linux, ring::Ring};
use crate::runtime::{
    HEAVY_JOBS_MAX, Instant, ThreadOptions,
    platform::{self, Platform, ThreadMain},
    poll_again,
    sync::Budget,
};
use futures_util::{FutureExt, future::LocalBoxFuture};
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, TaskQueueHandle};
use slab::Slab;
use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io, mem,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    rc::Rc,
    task::{Poll, Waker},
    time::Duration,
};

const SLICE: Duration = Duration::from_micros(100);
const SLEEPLESS_MAX: Duration = Duration::from_micros(400);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(2);
/// Tasks that keep waking each other get this many passes before I/O has its turn.
const PASSES_MAX: usize = 32;

/// Runs `future` to its end on this thread. The tasks that it spawned end with it.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    Ok(Runtime::new()?.run(future))
}

pub(super) fn spawn_thread(options: ThreadOptions, main: ThreadMain) -> io::Result<()> {
    let (report, started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(options.name).spawn(move || {
        let runtime = match options.core {
            Some(id) if !core_affinity::set_for_current(core_affinity::CoreId { id }) => {
                Err(io::Error::other(format!("cannot pin a thread to CPU {id}")))
            }
            _ => Runtime::new(),
        };
        match runtime {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                if catch_unwind(AssertUnwindSafe(|| runtime.run(async { main().await }))).is_err() {
                    std::process::abort();
                }
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)?
}

struct Runtime {
    executor: LocalExecutor,
    linux: Rc<Linux>,
}

impl Runtime {
    fn new() -> io::Result<Self> {
        // Ours comes first, since its error names the remedy where io_uring is forbidden.
        let ring = RefCell::new(Ring::new()?);
        // glommio's own rings stay idle, so they and their locked memory are as small as it allows.
        let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(0).ring_depth(8);
        let (tasks, timers, deferred, doorbell, closing) = Default::default();
        let heavy_jobs = Budget::new(HEAVY_JOBS_MAX);
        Ok(Self {
            executor: builder.make()?,
            linux: Rc::new(Linux { ring, tasks, timers, deferred, doorbell, closing, heavy_jobs }),
        })
    }

    fn run<T>(self, future: impl Future<Output = T>) -> T {
        let linux = &self.linux;
        platform::replace(Some(linux.clone()));
        let output = self.executor.run(async {
            let output = linux.drive(future).await;
            linux.tasks.end_all().await;
            linux.doorbell.take();
            linux.deferred.take();
            linux.drain();
            output
        });
        platform::replace(None);
        output
    }
}

impl Linux {
    async fn drive<T>(&self, future: impl Future<Output = T>) -> T {
        // The future may borrow, so it cannot be a task. A set of one gives it a waker of its own all the same.
        let mut main: futures_util::stream::FuturesUnordered<_> = [self.tasks.counted(future)].into_iter().collect();
        let mut courtesy = Courtesy::default();
        loop {
            let mut settled = false;
            for _ in 0..PASSES_MAX {
                let polls = self.tasks.polls.get();
                poll_again().await;
                if let Some(Some(output)) = futures_util::StreamExt::next(&mut main).now_or_never() {
                    return output;
                }
                settled = polls == self.tasks.polls.get();
                if settled {
                    break;
                }
            }
            self.turn(settled, &mut courtesy);
        }
    }

    /// Waits for the operations that were abandoned, but not for a disk that hangs.
    fn drain(&self) {
        let (mut ring, deadline) = (self.ring.borrow_mut(), self.now() + DRAIN_TIME_MAX);
        ring.turn(false);
        loop {
            self.closing.borrow_mut().drain(..).for_each(|file| ring.close(file));
            if ring.is_drained() || self.now() >= deadline {
                return;
            }
            ring.wake_at(deadline);
            ring.turn(true);
        }
    }

    fn turn(&self, settled: bool, courtesy: &mut Courtesy) {
        let doorbell = self.doorbell.borrow();
        let mut ring = self.ring.borrow_mut();
        let may_sleep = settled
            && self.deferred.borrow().is_empty()
            && doorbell.as_ref().is_none_or(|(doorbell, _)| doorbell.fall_asleep());
        if let Some(deadline) = self.timers.borrow().next_deadline().filter(|_| may_sleep) {
            ring.wake_at(deadline);
        }
        self.closing.borrow_mut().drain(..).for_each(|file| ring.close(file));
        ring.turn(may_sleep);
        if let Some((_, waker)) = doorbell.as_ref().filter(|(doorbell, _)| doorbell.wake_up()) {
            waker.wake_by_ref();
        }
        let now = self.now();
        if ring.is_syncing() {
            courtesy.yield_if_sleepless(now);
        }
        while let Some(waker) = self.timers.borrow_mut().pop_due(now) {
            waker.wake();
        }
        self.deferred.borrow_mut().drain(..).for_each(Waker::wake);
    }
}

/// The kernel thread that syncs for us may be waiting for this core. If we never sleep, it waits a whole tick.
#[derive(Default)]
struct Courtesy {
    checked_at: Instant,
    sleeps: i64,
}

impl Courtesy {
    /// A thread that does sleep must not yield: a busy neighbour would keep the core for milliseconds.
    fn yield_if_sleepless(&mut self, now: Instant) {
        if now - self.checked_at < SLEEPLESS_MAX {
            return;
        }
        // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
        let sleeps = unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_nvcsw
        };
        if mem::replace(self, Self { checked_at: now, sleeps }).sleeps == sleeps {
            std::thread::yield_now();
        }
    }
}

/// Counts polls, since glommio does not tell when its queue is empty.
#[derive(Default)]
pub(super) struct Tasks {
    polls: Cell<u64>,
    /// The poll that last asked about its slice, and when it first did.
    slice: Cell<(u64, Instant)>,
    running: RefCell<Slab<Option<Waker>>>,
    ending: Cell<bool>,
}

impl Tasks {
    pub fn spawn(self: &Rc<Self>, task: LocalBoxFuture<'static, ()>) {
        let tasks = self.clone();
        let slot = self.running.borrow_mut().insert(None);
        let wrapped = async move {
            let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            tasks.running.borrow_mut()[slot] = Some(waker);
            let mut task = pin!(tasks.counted(task));
            poll_fn(|context| if tasks.ending.get() { Poll::Ready(()) } else { task.as_mut().poll(context) }).await;
            tasks.running.borrow_mut().remove(slot);
        };
        // Unlike `spawn_local`, this does not poll the task inside its spawner.
        glommio::spawn_local_into(wrapped, TaskQueueHandle::default()).expect("the default queue exists").detach();
    }

    async fn counted<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|context| {
            self.polls.set(self.polls.get() + 1);
            future.as_mut().poll(context)
        })
        .await
    }

    pub fn slice_is_spent(&self, now: Instant) -> bool {
        if self.slice.get().0 != self.polls.get() {
            self.slice.set((self.polls.get(), now));
        }
        now - self.slice.get().1 > SLICE
    }

    /// glommio would leak a task that still waits, along with its descriptors.
    async fn end_all(&self) {
        self.ending.set(true);
        while !self.running.borrow().is_empty() {
            self.running.borrow().iter().filter_map(|(_, waker)| waker.as_ref()).for_each(Waker::wake_by_ref);
            poll_again().await;
        }
    }
}
