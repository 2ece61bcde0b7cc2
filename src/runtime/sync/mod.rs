//! Coordination between the tasks of one thread.

mod budget;
mod notify;
mod oneshot;

pub use budget::{Budget, Grant};
pub use notify::{Notify, Signal};
pub use oneshot::{Receiver, Sender, oneshot};
