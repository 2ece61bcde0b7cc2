//! The clock, and waiting on it.

use super::{platform, timers::TimerId};
use futures_util::future::{Either, select};
use std::{
    ops,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    time::Duration,
};

/// A reading of the monotonic clock, comparable across threads. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    pub fn elapsed(self) -> Duration {
        now() - self
    }
}

/// For arithmetic with the wall clock. It saturates.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl ops::Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl ops::AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl ops::Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl ops::SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

impl ops::Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub fn now() -> Instant {
    platform::with(|platform| platform.now())
}

/// For destructors, which may run after the runtime has ended.
pub fn now_if_running() -> Option<Instant> {
    let mut now = None;
    platform::if_running(|platform| now = Some(platform.now()));
    now
}

/// Milliseconds since 1970. It may jump either way.
pub fn wall_clock_ms() -> i64 {
    platform::with(|platform| platform.wall_clock_ms())
}

pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(now() + duration)
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, timer: None }
}

/// `None` if `future` took longer than `limit`; it is then dropped.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    timeout_at(now() + limit, future).await
}

pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), sleep_until(deadline)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Keeps a message that clients can provoke from flooding the log.
#[derive(Default)]
pub struct OncePerSecond(std::cell::Cell<Instant>);

impl OncePerSecond {
    pub fn allows(&self) -> bool {
        let due = now() >= self.0.get();
        if due {
            self.0.set(now() + Duration::from_secs(1));
        }
        due
    }
}

#[must_use]
pub struct Sleep {
    deadline: Instant,
    timer: Option<(TimerId, Waker)>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        platform::with(|platform| {
            if platform.now() >= self.deadline {
                return Poll::Ready(());
            }
            if let Some((stale, _)) = self.timer.take_if(|(_, waker)| !waker.will_wake(context.waker())) {
                platform.clear_timer(stale);
            }
            if self.timer.is_none() {
                let id = platform.set_timer(self.deadline, context.waker().clone());
                self.timer = Some((id, context.waker().clone()));
            }
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some((id, _)) = self.timer {
            platform::if_running(|platform| platform.clear_timer(id));
        }
    }
}
