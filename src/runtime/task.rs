//! Tasks and threads.

use super::{
    ThreadOptions, platform,
    sync::{Budget, Receiver, oneshot},
};
use futures_util::{
    FutureExt,
    future::{Either, select},
};
use std::{
    future::poll_fn,
    io, mem,
    pin::{Pin, pin},
    task::{Context, Poll},
};

/// Runs `future` on this thread, after the tasks that are ready now.
pub fn spawn<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    let (sender, output) = oneshot();
    let (cancel, cancelled) = oneshot::<()>();
    let cancelled = async {
        if cancelled.await.is_some() {
            std::future::pending().await // detached
        }
    };
    let task = async move {
        if let Either::Right((value, _)) = select(pin!(cancelled), pin!(future)).await {
            sender.send(value);
        }
    };
    platform::with(|platform| platform.spawn(Box::pin(task)));
    Task { output, cancel }
}

/// A running task. Awaiting it gives its output; dropping it cancels it before it runs again.
#[must_use = "a dropped task is cancelled"]
pub struct Task<T> {
    output: Receiver<T>,
    cancel: super::sync::Sender<()>,
}

impl<T> Task<T> {
    pub fn detach(self) {
        self.cancel.send(());
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // A task ends without output only when its whole runtime does.
        match self.output.poll_unpin(context) {
            Poll::Ready(Some(output)) => Poll::Ready(output),
            _ => Poll::Pending,
        }
    }
}

/// Starts a thread with a runtime of its own. A panic there ends the process.
pub fn spawn_thread<F>(options: ThreadOptions, main: impl FnOnce() -> F + Send + 'static) -> io::Result<()>
where
    F: Future<Output = ()> + 'static,
{
    platform::with(|platform| platform.spawn_thread(options, Box::new(|| Box::pin(main()))))
}

/// Lets I/O, timers and the other tasks have a turn.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        platform::with(|platform| platform.defer(context.waker().clone()));
        Poll::Pending
    })
    .await
}

/// Goes behind the futures that are ready now, without waiting for I/O to have its turn.
pub async fn poll_again() {
    let mut queued = false;
    poll_fn(|context| {
        if mem::replace(&mut queued, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

pub const HEAVY_JOBS_MAX: usize = 2;

/// This thread's places for work that holds much memory across turns. Simulated threads share a real one, so a
/// thread-local would not do.
pub fn heavy_jobs() -> Budget {
    platform::with(|platform| platform.heavy_jobs())
}

/// For long loops: yields once the task has run for about 100 µs. It reads the clock.
pub async fn pace() {
    if platform::with(|platform| platform.slice_is_spent()) {
        yield_now().await;
    }
}
