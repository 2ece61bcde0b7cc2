//! openraft's tasks, clock, randomness and channels, supplied by `runtime`, so that Raft also runs in the simulator.

mod latest;
mod queue;
mod waiters;

pub use queue::{Receiver, Sender, queue};

use crate::runtime::{self, Instant};
use futures_util::FutureExt;
use futures_util::future::{Either, Map, Select, select};
use futures_util::lock::{Mutex, MutexGuard};
use openraft::async_runtime::{self, AsyncRuntime, OneshotSender};
use std::convert::Infallible;
use std::pin::Pin;
use std::time::Duration;

#[derive(Debug)]
pub struct Runtime;

#[derive(Debug, thiserror::Error)]
#[error("the deadline passed")]
pub struct Elapsed;

type Race<R, F> = Either<(R, runtime::Sleep), ((), Pin<Box<F>>)>;

impl AsyncRuntime for Runtime {
    type JoinError = queue::Closed;
    type JoinHandle<T: 'static> = Receiver<T>;
    type Sleep = runtime::Sleep;
    type Instant = Instant;
    type TimeoutError = Elapsed;
    type Timeout<R, F: Future<Output = R>> =
        Map<Select<Pin<Box<F>>, runtime::Sleep>, fn(Race<R, F>) -> Result<R, Elapsed>>;
    type ThreadLocalRng = Random;
    type Mpsc = queue::Queue;
    type Watch = latest::Latest;
    type Oneshot = queue::Queue;
    type Mutex<T: 'static> = Lock<T>;

    /// openraft expects a task to outlive its handle.
    fn spawn<F: Future<Output: 'static> + 'static>(future: F) -> Receiver<F::Output> {
        let (sender, output) = queue(1);
        // Boxed first: openraft's futures are large, and each wrapper would copy them on the stack.
        runtime::spawn(Box::pin(future).map(|value| _ = sender.send(value))).detach();
        output
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        runtime::sleep(duration)
    }

    fn sleep_until(deadline: Instant) -> Self::Sleep {
        runtime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R>>(limit: Duration, future: F) -> Self::Timeout<R, F> {
        Self::timeout_at(runtime::now() + limit, future)
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Instant, future: F) -> Self::Timeout<R, F> {
        select(Box::pin(future), runtime::sleep_until(deadline)).map(|race| match race {
            Either::Left((output, _)) => Ok(output),
            Either::Right(_) => Err(Elapsed),
        })
    }

    /// A panic ends the process, so no handle ever sees one.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> Random {
        Random
    }

    fn new(_threads: usize) -> Self {
        Self
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        runtime::block_on(future).expect("the runtime starts")
    }

    /// Runs in place. The default would wake this thread from another.
    async fn spawn_blocking<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(work: F) -> std::io::Result<T> {
        Ok(work())
    }
}

pub struct Random;

impl rand_core::TryRng for Random {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(runtime::random() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(runtime::random())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill_with(|| runtime::random() as u8);
        Ok(())
    }
}

pub struct Lock<T>(Mutex<T>);

impl<T: 'static> async_runtime::Mutex<T> for Lock<T> {
    type Guard<'a> = MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    fn lock(&self) -> impl Future<Output = MutexGuard<'_, T>> {
        self.0.lock()
    }
}
