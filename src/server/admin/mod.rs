//! The HTTP port, on a thread of its own. It learns all that it shows by asking the other threads.
//! - It waits for none of them for long, and has at most one question of a kind open with each.
//! - It asks nothing until the node serves, since the threads have no services before that.

mod catalog;
mod http;
mod lag;
mod page;
mod partitions;
mod probe;
mod reports;
mod scrape;
mod stream;

use super::{Node, ServeError, accept};
use crate::{
    config::{AdminListener, Settings},
    mailbox::{Address, Mailbox, Port},
    runtime::{self, Task, ThreadOptions, net::Listener},
};
use futures_util::future::pending;
use reports::Reports;
use std::{
    cell::{Cell, OnceCell},
    io,
    net::SocketAddr,
    rc::Rc,
    sync::mpsc,
    time::Duration,
};

/// The thread has no core of its own, and must give way to the shard whose core it is on.
const NICENESS: i32 = 10;
/// Enough for the kernel to free the port of a process that was killed.
const DEFAULT_PORT_PATIENCE: Duration = Duration::from_millis(500);
const CLOSE_TIME_MAX: Duration = Duration::from_secs(1);

/// The thread's service.
struct Admin {
    started_at_ms: i64,
    /// Set once the node serves.
    reports: OnceCell<Reports>,
    accepting: Cell<Option<Task<()>>>,
}

/// Starts the thread if the settings ask for it, and blocks until it listens.
pub(super) fn start(settings: &Settings, port: Port) -> Result<Option<SocketAddr>, ServeError> {
    let Some(wanted) = settings.admin_listener.clone() else { return Ok(None) };
    let (host, number) = (wanted.host.clone(), wanted.port);
    let (report, bound) = mpsc::channel();
    let main = move || async move {
        let listener = match bind(&wanted).await {
            Ok(listener) => listener,
            Err(error) => return drop(report.send(Err(error))),
        };
        _ = report.send(Ok(listener.address()));
        _ = rustix::process::nice(NICENESS);
        let (reports, accepting) = Default::default();
        let admin = Rc::new(Admin { started_at_ms: runtime::wall_clock_ms(), reports, accepting });
        admin.accepting.set(Some(runtime::spawn(http::serve(admin.clone(), listener))));
        let mailbox = Mailbox::open(port);
        mailbox.provide(mailbox.clone());
        mailbox.provide(admin);
        pending().await
    };
    runtime::spawn_thread(ThreadOptions { name: "admin".into(), core: None }, main)?;
    let bound = bound.recv().expect("the thread reports, or its panic ends the process");
    bound.map(Some).map_err(|source| ServeError::Listen { key: "admin.listener", host, port: number, source })
}

async fn bind(AdminListener { host, port, is_default }: &AdminListener) -> io::Result<Listener> {
    let patience = if *is_default { DEFAULT_PORT_PATIENCE } else { accept::BIND_PATIENCE };
    match accept::listen(host, *port, patience).await {
        Err(error) if *is_default => {
            let listener = accept::listen(host, 0, Duration::ZERO).await?;
            let address = listener.address();
            tracing::warn!("Metrics are at {address}, not at port {port}: {error}; set admin.listener to fix a port");
            Ok(listener)
        }
        outcome => outcome,
    }
}

/// The control thread's hold on the thread.
pub(super) struct Handle(pub Rc<Mailbox>);

impl Handle {
    /// Lets it ask about a node that now serves.
    pub fn show(&self, node: &Rc<Node>) {
        self.0.provide(Rc::new(Rc::downgrade(node)));
        let settings = node.settings.clone();
        self.0.send(Address::ADMIN, move |mailbox: Rc<Mailbox>| {
            mailbox.service::<Admin>().reports.get_or_init(|| Reports::new(mailbox.clone(), settings));
        });
    }

    /// Frees the port for the next process, since a disk that hangs keeps this one from ending.
    pub async fn close(&self) {
        let close = async |admin: Rc<Admin>| {
            admin.accepting.take();
            runtime::yield_now().await;
        };
        runtime::timeout(CLOSE_TIME_MAX, self.0.call(Address::ADMIN, close)).await;
    }
}
