//! One io_uring ring and the operations in flight on it.
//! An operation, with its buffers and descriptors, stays in the table until its completion has been reaped.
//! The buffers of a zero-copy send stay longer, until the kernel's notification that it has done with them.

use super::submission::{self, Scratch};
use crate::runtime::{
    Doorbell, Instant,
    net::Gather,
    operation::{Completion, Operation, OperationId},
};
use io_uring::{
    EnterFlags, IoUring, cqueue, opcode, squeue,
    types::{Fd, TimeoutFlags, Timespec},
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd},
    sync::Arc,
    task::Waker,
    time::Duration,
};

const SUBMISSION_ENTRIES: u32 = 512;
const COMPLETION_ENTRIES: u32 = 4096;
/// Tags of entries that belong to no operation. An operation's tag is a serial number above its slot.
const IGNORED: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;
const WAKE_SENT: u64 = u64::MAX - 2;
const CLOSED: u64 = u64::MAX - 3;
/// Each call that blocks on a hung disk holds one of the kernel's workers. It allows four for each CPU unless told
/// otherwise, which would leave none for the other disks' syncs. It starts them only as they are needed.
const FILE_WORKERS_MAX: u32 = 1024;

pub(super) struct Ring {
    ring: IoUring,
    in_flight: Slab<InFlight>,
    /// What zero-copy sends point to, by their tags. It holds no socket, since only closing one may end the wait.
    lent: FxHashMap<u64, (Gather, Option<Box<Scratch>>)>,
    serial: u32,
    syncs: usize,
    closes: usize,
    /// When the one timeout entry fires, and the time that it points to.
    timer: Option<Instant>,
    timer_spec: Box<Timespec>,
    #[allow(clippy::vec_box)] // the kernel is given pointers into these
    spare_scratch: Vec<Box<Scratch>>,
    /// Keeps the descriptors of the rings that we wake open until the entries are submitted.
    waking: Vec<Arc<Doorbell>>,
}

struct InFlight {
    id: OperationId,
    operation: Operation,
    scratch: Option<Box<Scratch>>,
    state: State,
}

enum State {
    Waiting(Option<Waker>),
    Abandoned,
    Done(i32),
}

fn slot(id: OperationId) -> usize {
    id.0 as u32 as usize
}

fn is_sync(operation: &Operation) -> bool {
    matches!(operation, Operation::Write { sync: true, .. } | Operation::Sync { data_only: true, .. })
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_submit_all().setup_cqsize(COMPLETION_ENTRIES);
        let ring = builder.build(SUBMISSION_ENTRIES).map_err(|error| {
            let remedy = match error.raw_os_error() {
                Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
                    "it is forbidden here; set the sysctl kernel.io_uring_disabled=0, and in a container allow \
                     io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile"
                }
                Some(libc::EINVAL) => "Linux 6.1 or newer is needed",
                Some(libc::ENOMEM) => "raise the limit on locked memory (ulimit -l)",
                _ => "check the limit on open files (ulimit -n)",
            };
            io::Error::new(error.kind(), format!("cannot set up io_uring ({error}): {remedy}"))
        })?;
        ring.submitter().register_iowq_max_workers(&mut [FILE_WORKERS_MAX, 0])?;
        let (in_flight, lent, timer_spec, spare_scratch, waking) = Default::default();
        Ok(Self {
            ring,
            in_flight,
            lent,
            serial: 0,
            syncs: 0,
            closes: 0,
            timer: None,
            timer_spec,
            spare_scratch,
            waking,
        })
    }

    pub fn duplicate(&self) -> OwnedFd {
        super::borrow(self.ring.as_raw_fd(), |ring| ring.as_fd().try_clone_to_owned()).expect("a spare descriptor")
    }

    pub fn is_syncing(&self) -> bool {
        self.syncs > 0
    }

    pub fn submit(&mut self, mut operation: Operation) -> OperationId {
        let id = self.new_id();
        let mut scratch: Option<Box<Scratch>> = None;
        let (taken, spare) = (&mut scratch, &mut self.spare_scratch);
        match submission::entries(&mut operation, || &mut **taken.insert(spare.pop().unwrap_or_default())) {
            (entry, None) => self.push(&[entry.user_data(id.0)]),
            (first, Some(second)) => self.push(&[first.user_data(id.0), second.user_data(id.0)]),
        }
        self.syncs += usize::from(is_sync(&operation));
        if let Operation::Send { gather, zero_copy: true, .. } = &mut operation {
            self.lent.insert(id.0, (mem::take(gather), scratch.take()));
        }
        self.in_flight.insert(InFlight { id, operation, scratch, state: State::Waiting(None) });
        id
    }

    pub fn poll(&mut self, id: OperationId, waker: &Waker) -> Option<Completion> {
        match &mut self.in_flight[slot(id)].state {
            State::Waiting(Some(known)) => known.clone_from(waker),
            State::Waiting(unknown) => *unknown = Some(waker.clone()),
            State::Abandoned => unreachable!("polled after it was abandoned"),
            &mut State::Done(result) => {
                return Some(submission::complete(self.in_flight.remove(slot(id)).operation, result));
            }
        }
        None
    }

    pub fn cancel(&mut self, id: OperationId) {
        self.push(&[opcode::AsyncCancel::new(id.0).build().user_data(IGNORED)]);
    }

    pub fn abandon(&mut self, id: OperationId) {
        match mem::replace(&mut self.in_flight[slot(id)].state, State::Abandoned) {
            State::Done(result) => submission::discard(self.in_flight.remove(slot(id)).operation, result),
            _ => self.cancel(id),
        }
    }

    pub fn wake(&mut self, doorbell: &Arc<Doorbell>) {
        let target = Fd(doorbell.ring.get().expect("it is asleep, so it is watched").as_raw_fd());
        let entry = opcode::MsgRingData::new(target, 0, IGNORED, None).build();
        self.push(&[entry.flags(squeue::Flags::SKIP_SUCCESS).user_data(WAKE_SENT)]);
        self.waking.push(doorbell.clone());
    }

    /// Makes a sleep end by `deadline`. A timeout that fires early costs less than moving it at every turn.
    pub fn wake_at(&mut self, deadline: Instant) {
        if self.timer.is_some_and(|armed| armed <= deadline) {
            return;
        }
        *self.timer_spec = Duration::from_nanos(deadline.as_nanos()).into();
        let entry = match self.timer.replace(deadline) {
            None => opcode::Timeout::new(&*self.timer_spec).flags(TimeoutFlags::ABS).build().user_data(TIMER),
            // If it has fired meanwhile this fails, and its completion ends the sleep.
            Some(_) => {
                let update = opcode::TimeoutUpdate::new(TIMER, &*self.timer_spec).flags(TimeoutFlags::ABS);
                update.build().flags(squeue::Flags::SKIP_SUCCESS).user_data(IGNORED)
            }
        };
        self.push(&[entry]);
    }

    /// Submits, waits for a completion if `sleep`, and wakes the tasks whose operations are done.
    pub fn turn(&mut self, sleep: bool) {
        self.enter(u32::from(sleep));
        self.reap();
    }

    /// Whether all that nobody waits for is over.
    pub fn is_drained(&self) -> bool {
        self.closes == 0 && !self.in_flight.iter().any(|(_, in_flight)| matches!(in_flight.state, State::Abandoned))
    }

    /// Has one of the kernel's workers close it.
    pub fn close(&mut self, file: OwnedFd) {
        self.closes += 1;
        self.push(&[opcode::Close::new(Fd(file.into_raw_fd())).build().flags(squeue::Flags::ASYNC).user_data(CLOSED)]);
    }

    fn new_id(&mut self) -> OperationId {
        loop {
            self.serial = (self.serial + 1) % (1 << 31);
            let id = u64::from(self.serial) << 32 | self.in_flight.vacant_key() as u64;
            // A stalled peer can hold a notification back until the serial numbers have come round.
            if !self.lent.contains_key(&id) {
                return OperationId(id);
            }
        }
    }

    fn push(&mut self, entries: &[squeue::Entry]) {
        // SAFETY: all that an entry points to is on the heap, and `self` keeps it until the completion is reaped.
        while unsafe { self.ring.submission().push_multiple(entries) }.is_err() {
            self.enter(0);
        }
    }

    fn enter(&mut self, completions: u32) {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is passed. GETEVENTS is set even when not waiting, to run the deferred completions.
        let entered = unsafe {
            self.ring.submitter().enter::<libc::sigset_t>(queued, completions, EnterFlags::GETEVENTS.bits(), None)
        };
        if let Err(error) = entered {
            let transient = matches!(error.raw_os_error(), Some(libc::EINTR | libc::EBUSY | libc::EAGAIN));
            assert!(transient, "io_uring_enter failed: {error}");
        }
        if self.ring.submission().is_empty() {
            self.waking.clear();
        }
    }

    fn reap(&mut self) {
        for completion in self.ring.completion() {
            let (id, result) = (OperationId(completion.user_data()), completion.result());
            match id.0 {
                IGNORED => continue,
                TIMER => {
                    self.timer = None;
                    continue;
                }
                CLOSED => {
                    self.closes -= 1;
                    continue;
                }
                WAKE_SENT => {
                    assert_eq!(result, -libc::EOWNERDEAD, "a thread that still runs could not be woken");
                    continue;
                }
                _ => {}
            }
            // A send's result says whether a notification follows, also if it failed or was cancelled.
            if !self.lent.is_empty() && !cqueue::more(completion.flags()) {
                self.spare_scratch.extend(self.lent.remove(&id.0).and_then(|(_, scratch)| scratch));
            }
            if cqueue::notif(completion.flags()) {
                continue;
            }
            let in_flight = &mut self.in_flight[slot(id)];
            assert_eq!(in_flight.id, id, "an operation completed twice");
            self.spare_scratch.extend(in_flight.scratch.take());
            self.syncs -= usize::from(is_sync(&in_flight.operation));
            match mem::replace(&mut in_flight.state, State::Done(result)) {
                State::Waiting(waker) => waker.into_iter().for_each(Waker::wake),
                State::Abandoned => submission::discard(self.in_flight.remove(slot(id)).operation, result),
                State::Done(_) => unreachable!("an operation completed twice"),
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Operations are left only after a panic or on a disk that hangs, and the kernel may still be using their buffers.
        if !self.in_flight.is_empty() {
            mem::forget(mem::take(&mut self.in_flight));
        }
        // A stalled peer would keep us waiting for these, and would be sent whatever their memory held next.
        if !self.lent.is_empty() {
            mem::forget(mem::take(&mut self.lent));
        }
    }
}
