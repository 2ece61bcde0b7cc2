//! TCP between simulated hosts. A connection's packets arrive in order, each after a delay.
//! - A sender may be a window ahead of what its peer has read; sends and receives are often partial.
//! - A blocked link or a host without power holds packets back, as retransmission would, until that is over.
//! - Descriptors are never reused, so a packet for one that has gone is answered with a reset.

use super::chance::Chance;
use crate::runtime::{
    Instant,
    net::{Gather, PIECES_MAX},
    operation::{OperationId, Readiness},
};
use bytes::{Buf, BytesMut};
use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    time::Duration,
};

const FIRST_FREE_PORT: u16 = 32768;

pub(super) struct Network {
    pub now: Instant,
    /// For the world to deliver, each at its time.
    pub sent: Vec<(Instant, Packet)>,
    /// Operations that waited, and may now get further.
    pub stirred: Vec<OperationId>,
    sockets: BTreeMap<i32, Socket>,
    links: BTreeMap<(IpAddr, IpAddr), Link>,
    /// The hosts without power, and what has been sent to them since.
    dark: BTreeMap<IpAddr, Vec<Packet>>,
    descriptors: i32,
    chance: Chance,
    latency: Duration,
}

/// A socket that has connected, or is trying to.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub peer: IpAddr,
    /// Its other end exists.
    pub is_whole: bool,
}

#[derive(Default)]
struct Link {
    delay: Option<RangeInclusive<Duration>>,
    /// Present while it is blocked.
    held: Option<Vec<Packet>>,
}

struct Socket {
    process: u64,
    host: IpAddr,
    state: State,
    peer: Option<End>,
    received: BytesMut,
    /// Sent, and not yet read by the peer.
    outstanding: usize,
    window: usize,
    last_arrival: Instant,
    peer_finished: bool,
    shut: bool,
    waiting: Vec<OperationId>,
}

enum State {
    New,
    Listening { address: SocketAddr, backlog: VecDeque<i32> },
    Connecting,
    Connected,
    Failed(i32),
}

#[derive(Clone, Copy)]
struct End {
    host: IpAddr,
    socket: i32,
}

pub(super) struct Packet {
    from: End,
    to: End,
    body: Body,
}

enum Body {
    Open(SocketAddr),
    Opened,
    Data(Vec<u8>),
    Finish,
    Reset,
}

fn error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

impl Network {
    pub fn new(chance: Chance) -> Self {
        let latency = Duration::from_micros(chance.pick(&[20, 200, 1000]));
        let (now, sent, stirred, sockets, links, dark) = Default::default();
        Self { now, sent, stirred, sockets, links, dark, descriptors: 2, chance, latency }
    }

    /// Files take their numbers from here too.
    pub fn new_descriptor(&mut self) -> i32 {
        self.descriptors += 1;
        self.descriptors
    }

    pub fn socket(&mut self, process: u64, host: IpAddr) -> i32 {
        let (descriptor, window) = (self.new_descriptor(), self.chance.pick(&[8 << 10, 64 << 10, 256 << 10, 4 << 20]));
        let (peer, received, outstanding, last_arrival, peer_finished, shut, waiting) = Default::default();
        let state = State::New;
        self.sockets.insert(
            descriptor,
            Socket {
                process,
                host,
                state,
                peer,
                received,
                outstanding,
                window,
                last_arrival,
                peer_finished,
                shut,
                waiting,
            },
        );
        descriptor
    }

    pub fn sockets_of(&self, process: u64) -> Vec<i32> {
        self.sockets.iter().filter(|(_, socket)| socket.process == process).map(|(id, _)| *id).collect()
    }

    pub fn connections_of(&self, process: u64) -> Vec<Connection> {
        let sockets = self.sockets.values().filter(|socket| socket.process == process);
        let connection = |peer: End| Connection { peer: peer.host, is_whole: self.sockets.contains_key(&peer.socket) };
        sockets.filter_map(|socket| socket.peer.map(connection)).collect()
    }

    pub fn listen(&mut self, process: u64, host: IpAddr, mut address: SocketAddr) -> io::Result<(i32, SocketAddr)> {
        if !(address.ip() == host || address.ip().is_loopback() || address.ip().is_unspecified()) {
            return error(libc::EADDRNOTAVAIL);
        }
        if address.port() == 0 {
            let free = (FIRST_FREE_PORT..).find(|&port| self.listener(host, port).is_none());
            address.set_port(free.expect("a free port"));
        } else if self.listener(host, address.port()).is_some() {
            return error(libc::EADDRINUSE);
        }
        let id = self.socket(process, host);
        self.get(id).state = State::Listening { address, backlog: VecDeque::new() };
        Ok((id, address))
    }

    pub fn peer(&self, id: i32) -> io::Result<SocketAddr> {
        match &self.sockets[&id] {
            Socket { state: State::Connected, peer: Some(peer), .. } => {
                Ok(SocketAddr::new(peer.host, FIRST_FREE_PORT | peer.socket as u16))
            }
            _ => error(libc::ENOTCONN),
        }
    }

    pub fn set_window(&mut self, id: i32, bytes: usize) {
        self.get(id).window = bytes;
    }

    /// Like the calls below, it gives `None` if it has to wait.
    pub fn accept(&mut self, id: i32) -> Option<io::Result<usize>> {
        let State::Listening { backlog, .. } = &mut self.get(id).state else { return Some(error(libc::EINVAL)) };
        backlog.pop_front().map(|accepted| Ok(accepted as usize))
    }

    pub fn connect(&mut self, id: i32, address: SocketAddr) -> Option<io::Result<usize>> {
        let socket = self.get(id);
        match socket.state {
            State::New => {
                let host = if address.ip().is_loopback() { socket.host } else { address.ip() };
                (socket.state, socket.peer) = (State::Connecting, Some(End { host, socket: 0 }));
                self.transmit(id, Body::Open(address));
                None
            }
            State::Connecting => None,
            State::Connected => Some(Ok(0)),
            State::Failed(code) => Some(error(code)),
            State::Listening { .. } => Some(error(libc::EINVAL)),
        }
    }

    pub fn receive(&mut self, id: i32, buffer: &mut BytesMut) -> Option<io::Result<usize>> {
        let count = self.part_of(self.sockets[&id].received.len().min(buffer.capacity() - buffer.len()));
        let socket = self.get(id);
        if count == 0 {
            let State::Failed(code) = socket.state else { return socket.has_ended().then_some(Ok(0)) };
            return Some(error(code));
        }
        buffer.extend_from_slice(&socket.received[..count]);
        socket.received.advance(count);
        if let Some(sender) = socket.peer.and_then(|peer| self.sockets.get_mut(&peer.socket)) {
            sender.outstanding -= count;
            if sender.outstanding + count >= sender.window {
                self.stirred.append(&mut sender.waiting);
            }
        }
        Some(Ok(count))
    }

    pub fn send(&mut self, id: i32, gather: &Gather) -> io::Result<usize> {
        let socket = self.get(id);
        if socket.shut || !matches!(socket.state, State::Connected) {
            return error(libc::EPIPE);
        }
        let room = socket.window.saturating_sub(socket.outstanding);
        if room == 0 {
            return error(libc::EAGAIN);
        }
        let count = self.part_of(room.min(gather.len()));
        let mut data = Vec::with_capacity(count);
        for piece in gather.pieces().take(PIECES_MAX) {
            data.extend_from_slice(&piece[..piece.len().min(count - data.len())]);
        }
        let count = data.len();
        self.get(id).outstanding += count;
        self.transmit(id, Body::Data(data));
        Ok(count)
    }

    pub fn is_ready(&self, id: i32, readiness: Readiness) -> bool {
        let socket = &self.sockets[&id];
        match readiness {
            _ if socket.shut || matches!(socket.state, State::Failed(_)) => true,
            Readiness::Readable => !socket.received.is_empty() || socket.has_ended(),
            Readiness::Writable => socket.outstanding < socket.window,
            Readiness::Closed => socket.has_ended(),
        }
    }

    pub fn stir_on_change(&mut self, id: i32, operation: OperationId) {
        self.get(id).waiting.push(operation);
    }

    pub fn shut_down(&mut self, id: i32) {
        if self.sockets.get(&id).is_some_and(|socket| !socket.shut) {
            self.transmit(id, Body::Finish);
            self.change(id).shut = true;
        }
    }

    /// As on Linux, closing with bytes unread resets the connection.
    pub fn close(&mut self, id: i32) {
        let Some(socket) = self.sockets.get(&id) else { return };
        self.transmit(id, if socket.received.is_empty() { Body::Finish } else { Body::Reset });
        if let Some(Socket { state: State::Listening { backlog, .. }, .. }) = self.sockets.remove(&id) {
            backlog.into_iter().for_each(|unaccepted| self.close(unaccepted));
        }
    }

    pub fn close_all(&mut self, process: u64) {
        self.sockets_of(process).into_iter().for_each(|id| self.close(id));
    }

    /// Forgets a host's sockets without a word to their peers.
    pub fn power_off(&mut self, host: IpAddr) {
        self.sockets.retain(|_, socket| socket.host != host);
        self.dark.entry(host).or_default();
    }

    pub fn power_on(&mut self, host: IpAddr) {
        self.dark.remove(&host).into_iter().flatten().for_each(|packet| self.deliver(packet));
    }

    pub fn reset_one(&mut self, host: IpAddr) -> bool {
        let connected = |socket: &Socket| socket.host == host && matches!(socket.state, State::Connected);
        let ids: Vec<i32> = self.sockets.iter().filter(|(_, socket)| connected(socket)).map(|(id, _)| *id).collect();
        if !ids.is_empty() {
            let id = self.chance.pick(&ids);
            self.transmit(id, Body::Reset);
            self.change(id).state = State::Failed(libc::ECONNRESET);
        }
        !ids.is_empty()
    }

    pub fn fail_half_open(&mut self) {
        let is_half_open = |socket: &Socket| {
            let is_alone = socket.peer.is_some_and(|peer| !self.sockets.contains_key(&peer.socket));
            is_alone && matches!(socket.state, State::Connected)
        };
        let ids: Vec<i32> = self.sockets.iter().filter(|(_, socket)| is_half_open(socket)).map(|(id, _)| *id).collect();
        ids.into_iter().for_each(|id| self.change(id).state = State::Failed(libc::ETIMEDOUT));
    }

    pub fn set_delay(&mut self, from: IpAddr, to: IpAddr, delay: Option<RangeInclusive<Duration>>) {
        self.links.entry((from, to)).or_default().delay = delay;
    }

    pub fn block(&mut self, from: IpAddr, to: IpAddr) {
        self.links.entry((from, to)).or_default().held.get_or_insert_default();
    }

    pub fn unblock(&mut self, from: IpAddr, to: IpAddr) {
        let held = self.links.entry((from, to)).or_default().held.take();
        held.into_iter().flatten().for_each(|packet| self.arrive(packet));
    }

    pub fn arrive(&mut self, packet: Packet) {
        if let Some(held) = self.links.get_mut(&(packet.from.host, packet.to.host)).and_then(|link| link.held.as_mut())
        {
            return held.push(packet);
        }
        match self.dark.get_mut(&packet.to.host) {
            Some(held) => held.push(packet),
            None => self.deliver(packet),
        }
    }

    fn deliver(&mut self, Packet { from, to, body }: Packet) {
        let open = self.sockets.get(&to.socket).is_some_and(|socket| !matches!(socket.state, State::Failed(_)));
        match body {
            Body::Open(address) => self.open(from, to, address),
            Body::Opened | Body::Data(_) if !open => self.refuse(to, from),
            Body::Finish | Body::Reset if !open => {}
            Body::Opened => {
                let socket = self.change(to.socket);
                (socket.state, socket.peer) = (State::Connected, Some(from));
            }
            Body::Data(data) => self.change(to.socket).received.extend_from_slice(&data),
            Body::Finish => self.change(to.socket).peer_finished = true,
            Body::Reset => {
                let socket = self.change(to.socket);
                let refused = matches!(socket.state, State::Connecting);
                socket.state = State::Failed(if refused { libc::ECONNREFUSED } else { libc::ECONNRESET });
            }
        }
    }

    fn open(&mut self, from: End, to: End, wanted: SocketAddr) {
        let reachable = |bound: SocketAddr| bound.ip().is_unspecified() || bound.ip() == wanted.ip();
        let Some((listener, _)) = self.listener(to.host, wanted.port()).filter(|(_, bound)| reachable(*bound)) else {
            return self.refuse(to, from);
        };
        let id = self.socket(self.sockets[&listener].process, to.host);
        let socket = self.get(id);
        (socket.state, socket.peer) = (State::Connected, Some(from));
        self.transmit(id, Body::Opened);
        if let State::Listening { backlog, .. } = &mut self.change(listener).state {
            backlog.push_back(id);
        }
    }

    fn listener(&self, host: IpAddr, port: u16) -> Option<(i32, SocketAddr)> {
        self.sockets.iter().find_map(|(&id, socket)| match socket.state {
            State::Listening { address, .. } if socket.host == host && address.port() == port => Some((id, address)),
            _ => None,
        })
    }

    fn refuse(&mut self, from: End, to: End) {
        self.sent.push((self.now + self.delay(from.host, to.host), Packet { from, to, body: Body::Reset }));
    }

    fn transmit(&mut self, id: i32, body: Body) {
        let Socket { host, peer: Some(to), last_arrival, .. } = self.sockets[&id] else { return };
        let arrival = last_arrival.max(self.now + self.delay(host, to.host));
        self.get(id).last_arrival = arrival;
        self.sent.push((arrival, Packet { from: End { host, socket: id }, to, body }));
    }

    fn delay(&self, from: IpAddr, to: IpAddr) -> Duration {
        let set = self.links.get(&(from, to)).and_then(|link| link.delay.as_ref());
        set.map_or_else(|| self.chance.latency(self.latency), |delay| self.chance.within(delay))
    }

    /// Usually all of `count`; otherwise any part, or only a few bytes.
    fn part_of(&self, count: usize) -> usize {
        match self.chance.below(16) {
            0 if count > 0 => 1 + self.chance.below(count),
            1 if count > 0 => 1 + self.chance.below(count.min(8)),
            _ => count,
        }
    }

    fn get(&mut self, id: i32) -> &mut Socket {
        self.sockets.get_mut(&id).expect("an open socket")
    }

    /// A socket that is about to change in a way that its waiting operations should see.
    fn change(&mut self, id: i32) -> &mut Socket {
        let socket = self.sockets.get_mut(&id).expect("an open socket");
        self.stirred.append(&mut socket.waiting);
        socket
    }
}

impl Socket {
    fn has_ended(&self) -> bool {
        self.peer_finished || self.shut
    }
}
