//! Tasks, time, files and sockets for one thread. Everything here goes through the thread's [`platform::Platform`],
//! which is Linux (glommio and one io_uring ring) or the simulator. A `Waker` never leaves its thread.

mod aligned;
mod aside;
mod doorbell;
pub mod fs;
mod gather;
mod linux;
mod look_up;
pub mod net;
mod operation;
mod platform;
pub mod sim;
pub mod sync;
mod task;
mod time;
mod timers;
mod witness;

pub use aligned::{BLOCK, aligned_buffer, chunk_buffer, reclaim_chunk};
pub use doorbell::Doorbell;
pub use linux::{StopSignals, block_on};
pub use look_up::look_up;
pub use platform::ThreadOptions;
pub use task::{HEAVY_JOBS_MAX, Task, heavy_jobs, pace, poll_again, spawn, spawn_thread, yield_now};
pub use time::{
    Instant, OncePerSecond, Sleep, millis, now, now_if_running, sleep, sleep_until, timeout, timeout_at, wall_clock_ms,
};
pub use witness::{set_witness, witness};

/// Unpredictable on Linux, seeded in the simulator.
pub fn random() -> u64 {
    platform::with(|platform| platform.random())
}

/// Bits for a new id.
pub fn random_u128() -> u128 {
    u128::from(random()) << 64 | u128::from(random())
}
