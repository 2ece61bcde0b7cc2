//! What `batch` needs of the runtime. There is one task, so nothing ever yields.

#[path = "../../src/runtime/sync/mod.rs"]
pub mod sync;

pub async fn pace() {}
