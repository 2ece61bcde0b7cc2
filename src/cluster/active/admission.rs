//! Who may hold a node id. A process takes it from another only when that one is known not to be running, or is fenced.
//!
//! | The registered process | The newcomer |
//! |---|---|
//! | Answers a probe | is rejected |
//! | Has no session, and had one of the same directories, which only one process can lock | registers at once |
//! | Is found gone | registers then |

use super::{office::Office, presence::Presence};
use crate::cluster::{Rejection, message::Application};
use crate::controller::Registration;
use crate::metadata::Broker;
use std::rc::Rc;

/// Registers the broker on the session with this number. `None` means that it should call again.
pub async fn admit(office: &Office, session: u64, application: Application) -> Option<Result<Rc<Presence>, Rejection>> {
    let Application { registration, is_resuming, .. } = application;
    let id = registration.id;
    loop {
        let changed = office.roster.changed();
        let incumbent = office.roster.get(id);
        // It is an old call, delayed on its way.
        if incumbent.as_ref().is_some_and(|incumbent| incumbent.had_session_after(session)) {
            return None;
        }
        match incumbent {
            Some(own) if own.broker().incarnation == registration.incarnation => return Some(Ok(own)),
            _ if is_resuming => {
                // Unless this node is still in office, it may just not have heard of the registration.
                office.decide(|_| ()).await.ok()?;
                return Some(Err(Rejection::Superseded(id)));
            }
            Some(other) if let Some(session) = other.session() => {
                if session.probe().await {
                    return Some(Err(Rejection::Duplicate { id, address: other.address() }));
                }
            }
            Some(other) if !other.is_gone() && !shares_a_lock(&other.broker(), &registration) => changed.await,
            _ => {
                let replaced = incumbent.map(|incumbent| incumbent.broker().epoch);
                if let Err(rejection) = register(office, registration.clone(), replaced).await? {
                    return Some(Err(rejection));
                }
            }
        }
    }
}

/// A process need not hold the lock of a directory that is offline.
fn shares_a_lock(broker: &Broker, registration: &Registration) -> bool {
    let mut locked = registration.directories.iter().filter(|directory| directory.is_online);
    locked.any(|directory| broker.directory(directory.id).is_some_and(|directory| directory.is_online))
}

/// Does nothing if yet another process has registered since the epoch `replaced`.
async fn register(office: &Office, registration: Registration, replaced: Option<i64>) -> Option<Result<(), Rejection>> {
    let registered = office.decide(move |controller| {
        if controller.image().brokers.get(&registration.id).map(|broker| broker.epoch) == replaced {
            controller.register_broker(registration).map_err(Rejection::Refused)?;
        }
        Ok(())
    });
    Some(registered.await.ok()?.0)
}
