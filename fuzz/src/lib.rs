//! The broker's decoders, compiled from its source files so that fuzzing does not build the rest of it.

#[path = "../../src/batch/mod.rs"]
pub mod batch;
pub mod config;
#[path = "../../src/protocol/mod.rs"]
pub mod protocol;
pub mod runtime;
#[path = "../../src/types.rs"]
pub mod types;

use protocol::{Array, Element, Topic};

/// An array that has parsed must yield every element that it announces.
pub fn assert_yields_all<'a, P: Element<'a>>(topics: Array<'a, Topic<'a, P>>) {
    let announced = topics.len();
    assert_eq!(topics.map(|topic| assert_eq!(topic.partitions.len(), topic.partitions.count())).count(), announced);
}
