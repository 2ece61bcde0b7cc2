//! Simulated threads and their tasks. Each thread runs its tasks in the order woken; the seed picks among threads.
//! A `Waker` that is used on another thread of its own process is a bug, and panics.

use super::{chance::Chance, process::Kernel};
use crate::runtime::{Doorbell, HEAVY_JOBS_MAX, Instant, sync::Budget};
use futures_util::future::LocalBoxFuture;
use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    mem,
    rc::Rc,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
};

thread_local! {
    /// The process and thread whose task is being polled.
    static POLLING: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Executor {
    threads: RefCell<Vec<Rc<Thread>>>,
    serial: Cell<u64>,
}

pub(super) struct Thread {
    pub kernel: Rc<Kernel>,
    /// It is off its core until then.
    pub stalled_until: Cell<Instant>,
    pub doorbell: RefCell<Option<(Arc<Doorbell>, Waker)>>,
    pub heavy_jobs: Budget,
    ready: Arc<Ready>,
    /// The task that is being polled is out of its slot. Task 0 is the thread's main.
    tasks: RefCell<BTreeMap<u64, Option<Task>>>,
    spawned: Cell<u64>,
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

struct Ready {
    owner: (u64, u64),
    tasks: Mutex<VecDeque<u64>>,
    /// Whether there are any. Each step asks this of every thread.
    has_tasks: AtomicBool,
}

struct TaskWaker {
    task: u64,
    ready: Arc<Ready>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let (process, thread) = self.ready.owner;
        let foreign = POLLING.get().is_some_and(|polling| polling.0 == process && polling.1 != thread);
        assert!(!foreign, "a waker has left its thread");
        self.ready.push(self.task);
    }
}

impl Ready {
    fn push(&self, task: u64) {
        let mut tasks = self.lock();
        if !tasks.contains(&task) {
            tasks.push_back(task);
        }
        self.has_tasks.store(true, Relaxed);
    }

    fn pop(&self) -> Option<u64> {
        let mut tasks = self.lock();
        self.has_tasks.store(tasks.len() > 1, Relaxed);
        tasks.pop_front()
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<u64>> {
        self.tasks.lock().expect("nothing panics under this lock")
    }
}

/// For what the platform does on no thread's behalf, such as waking any of them.
pub(super) fn as_kernel<T>(call: impl FnOnce() -> T) -> T {
    let polling = POLLING.take();
    let output = call();
    POLLING.set(polling);
    output
}

impl Executor {
    /// A number that no other process or thread has.
    pub fn serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1)
    }

    pub fn start_thread(&self, kernel: Rc<Kernel>, main: LocalBoxFuture<'static, ()>) {
        let ready = Arc::new(Ready {
            owner: (kernel.process, self.serial()),
            tasks: Mutex::default(),
            has_tasks: false.into(),
        });
        let (stalled_until, doorbell, tasks, spawned) = Default::default();
        let thread =
            Thread { kernel, stalled_until, doorbell, heavy_jobs: Budget::new(HEAVY_JOBS_MAX), ready, tasks, spawned };
        thread.spawn(main);
        self.threads.borrow_mut().push(Rc::new(thread));
    }

    /// A thread that can run now; failing that, when the first stalled one can.
    pub fn pick(&self, now: Instant, chance: &Chance) -> Result<Rc<Thread>, Option<Instant>> {
        let threads = self.threads.borrow();
        let (mut picked, mut runnable, mut resumes) = (None, 0, None::<Instant>);
        for thread in
            threads.iter().filter(|thread| thread.ready.has_tasks.load(Relaxed) && !thread.kernel.frozen.get())
        {
            let until = thread.stalled_until.get();
            if until > now {
                resumes = Some(resumes.map_or(until, |earliest| earliest.min(until)));
            } else {
                runnable += 1;
                if runnable == 1 || chance.one_in(runnable) {
                    picked = Some(thread);
                }
            }
        }
        picked.cloned().ok_or(resumes)
    }

    pub fn threads(&self, wanted: impl Fn(&Thread) -> bool) -> Vec<Rc<Thread>> {
        self.threads.borrow().iter().filter(|thread| wanted(thread)).cloned().collect()
    }

    /// Drops the thread's tasks, and any that their destructors spawn.
    pub fn end_thread(&self, thread: &Rc<Thread>) {
        self.threads.borrow_mut().retain(|other| !Rc::ptr_eq(other, thread));
        while !thread.tasks.borrow().is_empty() {
            drop(thread.tasks.take());
        }
        thread.doorbell.take();
    }
}

impl Thread {
    pub fn id(&self) -> u64 {
        self.ready.owner.1
    }

    pub fn spawn(&self, future: LocalBoxFuture<'static, ()>) {
        let task = self.spawned.replace(self.spawned.get() + 1);
        let waker = Waker::from(Arc::new(TaskWaker { task, ready: self.ready.clone() }));
        self.tasks.borrow_mut().insert(task, Some(Task { future, waker }));
        self.ready.push(task);
    }

    /// Polls the next ready task. False once the thread's main has returned.
    pub fn poll_next(&self) -> bool {
        let Some(id) = self.ready.pop() else { return true };
        let Some(mut task) = self.tasks.borrow_mut().get_mut(&id).and_then(mem::take) else { return true };
        POLLING.set(Some(self.ready.owner));
        let pending = task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending();
        if pending {
            self.tasks.borrow_mut().insert(id, Some(task));
        } else {
            self.tasks.borrow_mut().remove(&id);
            drop(task);
        }
        POLLING.set(None);
        pending || id != 0
    }
}
