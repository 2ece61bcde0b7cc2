//! What `batch` needs of the runtime. There is one task, so nothing ever yields.

#[path = "../../src/runtime/sync/mod.rs"]
pub mod sync;

pub async fn pace() {}

pub const HEAVY_JOBS_MAX: usize = 1;

pub fn heavy_jobs() -> sync::Budget {
    sync::Budget::new(HEAVY_JOBS_MAX)
}
