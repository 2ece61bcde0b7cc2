//! Accepts connections, holds them to their limits, and gives each to the shard that has fewest. Other brokers'
//! links count against no limit, so that clients cannot crowd out replication.

use super::{ServeError, connection::Standing, front::Front};
use crate::{
    config::Settings,
    mailbox::{Address, Mailbox},
    runtime::{self, OncePerSecond, Task, net, net::Listener},
    shard::Memory,
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    net::IpAddr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

/// What an open connection costs when it is idle.
const CONNECTION_BYTES: usize = 6 << 10;
/// How many connections past the limits may be open at once, until each has shown whether it is a broker's.
const PROBATION_MAX: usize = 8;
const ERROR_PAUSE: Duration = Duration::from_millis(50);
/// The kernel takes a killed process's rings apart after the process is gone, and until then they hold its listeners.
pub(super) const BIND_PATIENCE: Duration = Duration::from_secs(2);

/// Gives the broker's listeners and the controller's. Also notes in `settings` the ports that the kernel chose.
pub(super) async fn bind(settings: &mut Settings) -> Result<(Vec<Listener>, Option<Listener>), ServeError> {
    let (send, receive) = (settings.send_buffer_bytes, settings.receive_buffer_bytes);
    let bind = async |host: &str, port| {
        let listener = listen(host, port, BIND_PATIENCE).await?;
        listener.set_buffer_sizes(send, receive).map(|()| listener)
    };
    let mut listeners = Vec::new();
    for wanted in settings.listeners.iter_mut().chain(&mut settings.controller_listener) {
        let (host, port) = (wanted.bind_host.clone(), wanted.port);
        let listener =
            bind(&host, port).await.map_err(|source| ServeError::Listen { key: "listeners", host, port, source })?;
        if wanted.advertised_port == 0 {
            wanted.advertised_port = listener.address().port();
        }
        listeners.push(listener);
    }
    let controller = listeners.pop_if(|_| settings.controller_listener.is_some());
    Ok((listeners, controller))
}

/// Waits up to `patience` for a port that is in use.
pub(super) async fn listen(host: &str, port: u16, patience: Duration) -> io::Result<Listener> {
    // A name such as localhost may have both kinds of address, and clients try IPv4 first.
    let address = net::resolve(host, port)?.into_iter().min_by_key(|address| address.is_ipv6());
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let deadline = runtime::now() + patience;
    loop {
        match Listener::bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && runtime::now() < deadline => {
                runtime::sleep(BIND_PATIENCE / 400).await;
            }
            result => return result,
        }
    }
}

/// Accepts until the tasks are dropped.
pub(super) fn start(mailbox: &Rc<Mailbox>, settings: &Arc<Settings>, listeners: Vec<Listener>) -> Vec<Task<()>> {
    let affordable = (Memory::new(settings).connections_bytes() / CONNECTION_BYTES).max(64) * settings.shards;
    let census = Rc::new(Census {
        settings: settings.clone(),
        total_max: settings.connections_max.min(affordable),
        by_shard: vec![0; settings.shards].into(),
        by_address: RefCell::default(),
        on_probation: Cell::new(0),
        accepted: Cell::new(0),
        warnings: OncePerSecond::default(),
    });
    mailbox.provide(census.clone());
    let start = |(number, listener)| runtime::spawn(accept(mailbox.clone(), census.clone(), number, listener));
    listeners.into_iter().enumerate().map(start).collect()
}

async fn accept(mailbox: Rc<Mailbox>, census: Rc<Census>, number: usize, listener: Listener) {
    loop {
        match listener.accept().await {
            Ok(accepted) => {
                let Ok(peer) = accepted.peer() else { continue };
                let admitted = census.admit(peer.ip()).map(|shard| (shard, Standing::Client)).inspect_err(|limit| {
                    if census.warnings.allows() {
                        tracing::warn!("Refused a connection from {peer}: {limit}");
                    }
                });
                if let Some((shard, standing)) = admitted.ok().or_else(|| census.put_on_probation(number)) {
                    mailbox.send(shard, move |front: Rc<Front>| front.serve(accepted, peer, number, standing));
                }
            }
            Err(error) => {
                if census.warnings.allows() {
                    tracing::warn!("Cannot accept a connection: {error}");
                }
                runtime::sleep(ERROR_PAUSE).await;
            }
        }
    }
}

/// Counts the open connections.
pub(super) struct Census {
    settings: Arc<Settings>,
    total_max: usize,
    by_shard: RefCell<Vec<usize>>,
    by_address: RefCell<BTreeMap<IpAddr, usize>>,
    on_probation: Cell<usize>,
    /// Turns the shards, so that connections that do not stay counted are spread too.
    accepted: Cell<usize>,
    warnings: OncePerSecond,
}

impl Census {
    fn admit(&self, address: IpAddr) -> Result<Address, String> {
        let (mut by_shard, mut by_address) = (self.by_shard.borrow_mut(), self.by_address.borrow_mut());
        let own_max = self.settings.connections_per_ip_overrides.get(&address);
        let own_max = *own_max.unwrap_or(&self.settings.connections_per_ip_max);
        if by_address.get(&address).copied().unwrap_or(0) >= own_max {
            return Err(format!("it has {own_max}, all that max.connections.per.ip allows"));
        }
        if by_shard.iter().sum::<usize>() >= self.total_max {
            return Err(format!(
                "{} are open, all that max.connections, memory.bytes and ulimit -n allow",
                self.total_max
            ));
        }
        *by_address.entry(address).or_default() += 1;
        let shard = self.in_turn().min_by_key(|shard| by_shard[*shard]).expect("a shard");
        by_shard[shard] += 1;
        Ok(Address::shard(shard))
    }

    fn put_on_probation(&self, listener: usize) -> Option<(Address, Standing)> {
        let is_for_brokers =
            !self.settings.quorum.is_empty() && self.settings.listeners[listener].name == self.settings.peer_listener;
        (is_for_brokers && self.on_probation.get() < PROBATION_MAX).then(|| {
            self.on_probation.update(|count| count + 1);
            (Address::shard(self.in_turn().next().expect("a shard")), Standing::OnProbation)
        })
    }

    fn in_turn(&self) -> impl Iterator<Item = usize> {
        self.accepted.update(|count| (count + 1) % self.settings.shards);
        (self.accepted.get()..self.settings.shards).chain(0..self.accepted.get())
    }

    pub fn release(&self, standing: Standing, shard: Address, address: IpAddr) {
        match standing {
            Standing::Client => self.release_client(shard, address),
            Standing::OnProbation => self.on_probation.update(|count| count - 1),
            Standing::Broker => {}
        }
    }

    fn release_client(&self, shard: Address, address: IpAddr) {
        self.by_shard.borrow_mut()[shard.number()] -= 1;
        let mut by_address = self.by_address.borrow_mut();
        let count = by_address.get_mut(&address).expect("it was admitted");
        *count -= 1;
        if *count == 0 {
            by_address.remove(&address);
        }
    }
}
