//! Calls that io_uring lacks and that may block for long. Each gets a thread of its own, so that no core waits for it.

use super::sleep;
use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

const PAUSE_MIN: Duration = Duration::from_micros(100);
const PAUSE_MAX: Duration = Duration::from_millis(20);

/// The call runs to its end even if the future is dropped.
pub(super) async fn call<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let answer = Arc::new(Mutex::new(None));
    let slot = answer.clone();
    std::thread::Builder::new().name("aside".into()).spawn(move || {
        let result = work();
        *slot.lock().expect("no holder panics") = Some(result);
    })?;
    await_answer(|| answer.lock().expect("no holder panics").take()).await
}

/// It polls, because a waker never leaves its thread.
pub(super) async fn await_answer<T>(answer: impl Fn() -> Option<T>) -> T {
    let mut pause = PAUSE_MIN;
    loop {
        sleep(pause).await;
        if let Some(answer) = answer() {
            return answer;
        }
        pause = PAUSE_MAX.min(pause * 3 / 2);
    }
}
