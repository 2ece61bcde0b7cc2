//! Lets the simulator check invariants at the step where they could break. Elsewhere nobody listens.

use std::{any::Any, cell::RefCell};

type Witness = Box<dyn Fn(&dyn Any)>;

thread_local! {
    static WITNESS: RefCell<Option<Witness>> = const { RefCell::new(None) };
}

/// Tells of something that has just happened.
#[inline]
pub fn witness<T: Any>(event: impl FnOnce() -> T) {
    WITNESS.with_borrow(|witness| {
        if let Some(witness) = witness {
            witness(&event());
        }
    });
}

/// Hears the events of this thread, which in the simulator are those of every process.
pub fn set_witness(witness: Option<Witness>) {
    WITNESS.set(witness);
}
