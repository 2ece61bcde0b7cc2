//! The frames of one connection: a task that writes what is queued, hands out answers, and watches the clock.
//!
//! The socket is read only while an answer is owed. By then the caller has usually dropped the last one, so one
//! receive buffer serves for all.

use super::{Address, ClientError};
use crate::runtime::{
    self, Instant, Task,
    net::{Gather, Socket},
    sync::{Notify, Receiver, Sender, Signal, oneshot},
};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::try_join3;
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    convert::Infallible,
    io, mem,
    rc::Rc,
    time::Duration,
};

/// Less than the first four bytes of a TLS alert or an HTTP response claim.
const FRAME_BYTES_MAX: usize = 256 << 20;
const RECEIVE_BYTES_MIN: usize = 16 << 10;

pub(super) struct Link {
    shared: Rc<Shared>,
    _task: Task<()>,
}

struct Shared {
    address: Address,
    timeout: Duration,
    correlation_id: Cell<i32>,
    queued: RefCell<Gather>,
    /// When the write that is under way began.
    writing_since: Cell<Option<Instant>>,
    owed: RefCell<VecDeque<Owed>>,
    failure: RefCell<Option<ClientError>>,
    has_queued: Signal,
    has_owed: Signal,
    has_written: Notify,
}

struct Owed {
    correlation_id: i32,
    since: Instant,
    answer: Sender<Result<Bytes, ClientError>>,
}

impl Link {
    pub fn start(socket: Socket, address: Address, timeout: Duration) -> Self {
        let shared = Rc::new(Shared {
            address,
            timeout,
            correlation_id: Cell::new(0),
            queued: RefCell::default(),
            writing_since: Cell::new(None),
            owed: RefCell::default(),
            failure: RefCell::new(None),
            has_queued: Signal::default(),
            has_owed: Signal::default(),
            has_written: Notify::default(),
        });
        Self { _task: runtime::spawn(shared.clone().run(socket)), shared }
    }

    pub fn next_correlation_id(&self) -> i32 {
        self.shared.correlation_id.replace(self.shared.correlation_id.get().checked_add(1).unwrap_or(0))
    }

    pub fn write(&self, frame: impl FnOnce(&mut Gather)) -> Result<(), ClientError> {
        self.shared.health()?;
        frame(&mut self.shared.queued.borrow_mut());
        self.shared.has_queued.raise();
        Ok(())
    }

    pub fn expect(&self, correlation_id: i32) -> Receiver<Result<Bytes, ClientError>> {
        let (answer, receiver) = oneshot();
        self.shared.owed.borrow_mut().push_back(Owed { correlation_id, since: runtime::now(), answer });
        self.shared.has_owed.raise();
        receiver
    }

    pub async fn written(&self) -> Result<(), ClientError> {
        loop {
            self.shared.health()?;
            if self.shared.writing_since.get().is_none() && self.shared.queued.borrow().is_empty() {
                return Ok(());
            }
            self.shared.has_written.notified().await;
        }
    }
}

impl Shared {
    async fn run(self: Rc<Self>, socket: Socket) {
        let Err(failure) = try_join3(self.write(&socket), self.read(&socket), self.watch()).await;
        for owed in self.owed.take() {
            owed.answer.send(Err(failure.clone()));
        }
        self.failure.replace(Some(failure));
        self.has_written.notify_all();
    }

    fn broken(&self, error: io::Error) -> ClientError {
        ClientError::Broken(self.address.clone(), error.into())
    }

    fn health(&self) -> Result<(), ClientError> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    async fn write(&self, socket: &Socket) -> Result<Infallible, ClientError> {
        let mut frames = Gather::default();
        loop {
            while self.queued.borrow().is_empty() {
                self.has_queued.raised().await;
            }
            mem::swap(&mut *self.queued.borrow_mut(), &mut frames);
            self.writing_since.set(Some(runtime::now()));
            socket.send_all(&mut frames).await.map_err(|error| self.broken(error))?;
            self.writing_since.set(None);
            self.has_written.notify_all();
        }
    }

    async fn read(&self, socket: &Socket) -> Result<Infallible, ClientError> {
        let mut buffer = BytesMut::new();
        let mut last_size = 0;
        loop {
            while self.owed.borrow().is_empty() {
                self.has_owed.raised().await;
            }
            if buffer.is_empty() {
                // Going back to the front now costs nothing. Later it would move part of a frame.
                let _ = buffer.try_reclaim(last_size.max(RECEIVE_BYTES_MIN / 2));
            }
            self.fill(socket, &mut buffer, 8).await?;
            let size = buffer.get_u32() as usize;
            let malformed = |what| ClientError::Malformed(self.address.clone(), what);
            if !(4..=FRAME_BYTES_MAX).contains(&size) {
                return Err(malformed(format!("a frame claims {size} bytes")));
            }
            let (found, expected) = ((&buffer[..]).get_i32(), self.owed.borrow()[0].correlation_id);
            if found != expected {
                return Err(malformed(format!("request {expected} got the answer to {found}")));
            }
            self.fill(socket, &mut buffer, size).await?;
            last_size = size;
            let owed = self.owed.borrow_mut().pop_front().expect("only this loop takes from the queue");
            owed.answer.send(Ok(buffer.split_to(size).freeze()));
        }
    }

    async fn fill(&self, socket: &Socket, buffer: &mut BytesMut, size: usize) -> Result<(), ClientError> {
        while buffer.len() < size {
            if buffer.capacity() < size {
                buffer.reserve((size - buffer.len()).max(RECEIVE_BYTES_MIN));
            }
            if socket.receive(buffer).await.map_err(|error| self.broken(error))? == 0 {
                return Err(ClientError::Closed(self.address.clone()));
            }
        }
        Ok(())
    }

    /// One timer serves all requests: none that is sent during a sleep can expire before the sleep ends.
    async fn watch(&self) -> Result<Infallible, ClientError> {
        loop {
            let now = runtime::now();
            let oldest_owed = self.owed.borrow().front().map(|owed| owed.since);
            let deadline = oldest_owed.into_iter().chain(self.writing_since.get()).min().unwrap_or(now) + self.timeout;
            if deadline <= now {
                return Err(ClientError::TimedOut(self.address.clone(), self.timeout));
            }
            runtime::sleep_until(deadline).await;
        }
    }
}
