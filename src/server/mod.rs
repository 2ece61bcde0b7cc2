//! A node as a whole: starts its roles, serves, and stops. Runs on the control thread.

mod accept;
mod admin;
mod announce;
mod broker;
mod connection;
mod dealing;
mod front;
mod health;
mod shards;
mod stores;
#[cfg(test)]
mod tests;

use crate::{
    cluster::{ClusterError, Seat},
    config::Settings,
    mailbox::{self, Mailbox},
    quorum::QuorumError,
    runtime::{self, StopSignals, net::Listener},
    store::{Directories, DirectoryError, unless_hung},
};
use broker::Broker;
use futures_util::{
    FutureExt,
    future::{OptionFuture, pending, select},
};
use std::{cell::Cell, io, io::Write, pin::pin, rc::Rc, sync::Arc};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot listen on {host}:{port}: {source}; {}set {key} to another address",
        if source.kind() == io::ErrorKind::AddrInUse { "stop what uses it, or " } else { "" })]
    Listen { key: &'static str, host: String, port: u16, source: io::Error },
    #[error(transparent)]
    Runtime(#[from] io::Error),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error("{0}. Stopping, with nothing acknowledged that is not on the disk")]
    DirectoriesFailed(DirectoryError),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// Runs a node on this thread and new ones, until SIGTERM or SIGINT, and says how to connect.
pub fn serve(settings: Settings) -> Result<(), ServeError> {
    let signals = StopSignals::catch()?;
    // A closed standard output is no reason to stop serving.
    let print = |text: &str| _ = io::stdout().write_all(text.as_bytes());
    runtime::block_on(run_and_announce(settings, signals.received(), print))?
}

/// Runs a node until `stop`, or until it cannot go on. It has no HTTP port and records no metrics.
pub async fn run(mut settings: Settings, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
    settings.admin_listener = None;
    run_and_announce(settings, stop, |_| {}).await
}

async fn run_and_announce(
    mut settings: Settings,
    stop: impl Future<Output = ()>,
    print: fn(&str),
) -> Result<(), ServeError> {
    let directories = Directories::open(&settings).await?;
    // The listeners come first: a registered broker whose listener refuses a connection is taken for dead.
    let (listeners, controller_listener) = accept::bind(&mut settings).await?;
    let controller_address = controller_listener.as_ref().map(Listener::address);
    let settings = Arc::new(settings);
    let mut ports = mailbox::connect(if settings.is_broker { settings.shards } else { 0 });
    // Health checks are answered during a recovery too, which may be long.
    let admin_address = admin::start(&settings, ports.pop().expect("the admin thread's port"))?;

    // The quorum has this node's vote while its stores are still being recovered.
    let seat = match settings.is_controller {
        true => Some(Seat::open(settings.clone(), directories.clone(), controller_listener).await?),
        false => None,
    };
    let (broker, admin) = if settings.is_broker {
        let broker = Broker::open(settings.clone(), directories.clone(), seat.clone(), ports).await?;
        let admin = admin_address.map(|_| admin::Handle(broker.mailbox().clone()));
        (Some(broker), admin)
    } else {
        (None, admin_address.map(|_| admin::Handle(Mailbox::open(ports.remove(0)))))
    };
    let announcement = announce::readiness(&settings, &directories, &listeners, controller_address, admin_address);
    let node = Rc::new(Node { settings, directories, seat, broker, is_leaving: false.into() });
    let announce = || {
        admin.iter().for_each(|admin| admin.show(&node));
        print(&announcement);
    };
    let outcome = node.run(listeners, announce, stop).await;
    OptionFuture::from(admin.as_ref().map(admin::Handle::close)).await;
    outcome.inspect(|()| tracing::info!("Stopped"))
}

struct Node {
    settings: Arc<Settings>,
    directories: Rc<Directories>,
    seat: Option<Rc<Seat>>,
    broker: Option<Broker>,
    is_leaving: Cell<bool>,
}

impl Node {
    /// Calls `announce` once it serves.
    async fn run(
        &self,
        listeners: Vec<Listener>,
        announce: impl FnOnce(),
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let orderly = async {
            let start = async {
                match (&self.broker, &self.seat) {
                    (Some(broker), _) => broker.start(listeners).await,
                    (None, Some(seat)) => announce::wait_for_quorum(seat.quorum()).await,
                    (None, None) => unreachable!("the settings give a node a role"),
                }
                announce();
                pending().await
            };
            // A start that is still waiting goes on, since the listeners must stay bound until the broker has left.
            let leave = stop.then(|()| self.leave());
            select(pin!(start), pin!(leave)).await.factor_first();
            Ok(())
        };
        let mut broker_failed = pin!(or_never(self.broker.as_ref().map(Broker::failed)).map(Err::<(), _>));
        let quorum_failed = or_never(self.seat.as_ref().map(|seat| self.outlive(seat))).map(|error| Err(error.into()));
        let failed = async { select(&mut broker_failed, pin!(quorum_failed)).await.factor_first().0 };
        select(pin!(failed), pin!(orderly)).await.factor_first().0?;
        // The controller goes first, or it would record the end of its own broker, for which the disk may have no room.
        OptionFuture::from(self.seat.as_ref().map(|seat| self.stop(seat))).await;
        let closed = OptionFuture::from(self.broker.as_ref().map(Broker::close)).map(|_| Ok(()));
        select(broker_failed, pin!(closed)).await.factor_first().0
    }

    /// Resolves when the controller role has failed, unless the broker can go on without it.
    async fn outlive(&self, seat: &Seat) -> QuorumError {
        let directories = &self.directories;
        let offline = async {
            directories.until(|| directories.metadata().is_some_and(|slot| slot.has_failed())).await;
            QuorumError::Offline { path: directories.metadata().expect("it has failed").path.clone() }
        };
        let error = select(pin!(seat.quorum().failed()), pin!(offline)).await.factor_first().0;
        let can_go_on = self.broker.is_some() && seat.quorum().has_company() && error.is_disk_fault();
        let Some(home) = directories.metadata().filter(|_| can_go_on) else { return error };
        if directories.data().all(|slot| slot.has_failed() || Rc::ptr_eq(slot, home)) {
            return error;
        }
        tracing::error!("This node goes on as a broker, and is no controller until it restarts: {error}");
        directories.fail(home, DirectoryError::Metadata(error.to_string()));
        seat.stop().await;
        pending().await
    }

    /// It does not wait for a disk that hangs.
    async fn stop(&self, seat: &Seat) {
        let offline = self.directories.until(|| self.directories.metadata().is_some_and(|slot| !slot.is_online()));
        unless_hung(select(pin!(seat.stop()), pin!(offline))).await;
    }

    /// Gives its work to other nodes while it still serves. The controller's goes first, so that the partitions move
    /// under a controller that stays.
    async fn leave(&self) {
        self.is_leaving.set(true);
        if let Some(seat) = &self.seat {
            seat.hand_over().await;
        }
        if let Some(broker) = self.broker.as_ref().filter(|_| self.settings.controlled_shutdown) {
            broker.leave().await;
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
