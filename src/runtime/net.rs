//! TCP sockets, all with `TCP_NODELAY`.

pub use super::gather::Gather;
use super::{
    operation::{Descriptor, Operation, OperationId, Readiness},
    platform,
};
use bytes::BytesMut;
use std::{cell::Cell, io, mem, net::SocketAddr, rc::Rc};

/// Looks a host up. It blocks the thread, so it is for start-up and tools.
pub fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    platform::with(|platform| platform.resolve(host, port))
}

pub struct Listener {
    descriptor: Rc<Descriptor>,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let (raw, address) = platform::with(|platform| platform.listen(address))?;
        Ok(Self { descriptor: Descriptor::adopt(raw), address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sets the kernel's buffer sizes for the sockets accepted from now on.
    pub fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        platform::with(|platform| platform.set_buffer_sizes(self.descriptor.raw, send, receive))
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        Ok(Accepted(Some(Operation::Accept { listener: self.descriptor.clone() }.run().await? as i32)))
    }
}

/// A new connection, which may move to another thread before it is used.
pub struct Accepted(Option<i32>);

impl Accepted {
    pub fn peer(&self) -> io::Result<SocketAddr> {
        platform::with(|platform| platform.peer(self.0.expect("open until dropped")))
    }

    pub fn into_socket(mut self) -> Socket {
        Socket::adopt(self.0.take().expect("open until dropped"))
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        if let Some(raw) = self.0 {
            platform::if_running(|platform| platform.close(raw));
        }
    }
}

/// One task may receive while another sends.
pub struct Socket {
    descriptor: Rc<Descriptor>,
    receiving: Cell<Option<OperationId>>,
}

impl Socket {
    fn adopt(raw: i32) -> Self {
        Self { descriptor: Descriptor::adopt(raw), receiving: Cell::new(None) }
    }

    pub async fn connect(peer: SocketAddr) -> io::Result<Self> {
        let socket = Self::adopt(platform::with(|platform| platform.socket(peer))?);
        Operation::Connect { socket: socket.descriptor.clone(), peer }.run().await?;
        Ok(socket)
    }

    /// Appends to `buffer`, which must have spare capacity; 0 is the end of the stream.
    /// If the future is dropped, the buffer's contents and any bytes on their way are lost.
    pub async fn receive(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        assert!(buffer.capacity() > buffer.len(), "no room to receive into");
        let in_flight = Operation::Receive { socket: self.descriptor.clone(), buffer: mem::take(buffer) }.submit();
        self.receiving.set(in_flight.id());
        let completion = in_flight.await;
        self.receiving.set(None);
        let Operation::Receive { buffer: filled, .. } = completion.operation else { unreachable!() };
        *buffer = filled;
        completion.result.map_err(|error| match error.raw_os_error() {
            Some(libc::ECANCELED) => io::ErrorKind::Interrupted.into(),
            _ => error,
        })
    }

    /// Makes a `receive` that waits return `Interrupted`, with nothing lost.
    pub fn interrupt_receive(&self) {
        if let Some(id) = self.receiving.get() {
            platform::with(|platform| platform.cancel(id));
        }
    }

    /// Sends what the socket takes without waiting, so the kernel never holds `gather` for long.
    /// Returns whether that was all it was offered; if not, wait for `writable`.
    pub async fn send_some(&self, gather: &mut Gather) -> io::Result<bool> {
        let offered: usize = gather.pieces().take(PIECES_MAX).map(<[u8]>::len).sum();
        let send = Operation::Send { socket: self.descriptor.clone(), gather: mem::take(gather), zero_copy: false };
        let completion = send.submit().await;
        let Operation::Send { gather: returned, .. } = completion.operation else { unreachable!() };
        *gather = returned;
        match completion.result {
            Ok(sent) => {
                gather.advance(sent);
                Ok(sent >= offered)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// As `send_some`, offering only the first `bytes_max`.
    pub async fn send_front(&self, gather: &mut Gather, bytes_max: usize) -> io::Result<bool> {
        let mut front = gather.share_front(bytes_max, PIECES_MAX);
        let (offered, took_all) = (front.len(), self.send_some(&mut front).await?);
        gather.advance(offered - front.len());
        Ok(took_all)
    }

    /// Leaves `gather` empty, to be filled again.
    pub async fn send_all(&self, gather: &mut Gather) -> io::Result<()> {
        while !gather.is_empty() {
            if !self.send_some(gather).await? {
                self.writable().await?;
            }
        }
        Ok(())
    }

    /// As `send_all`, but the kernel reads the bytes in place. It goes on doing so after this returns or is dropped, and
    /// the thread keeps them until the peer has acknowledged them. What the kernel has no locked memory for is copied.
    pub async fn send_all_zero_copy(&self, gather: &mut Gather) -> io::Result<()> {
        while gather.len() >= ZERO_COPY_BYTES_MIN {
            let front = gather.share_front(ZERO_COPY_BYTES_MAX, PIECES_MAX);
            let offered = front.len();
            let send = Operation::Send { socket: self.descriptor.clone(), gather: front, zero_copy: true };
            let sent = match send.run().await {
                Ok(sent) => sent,
                Err(error) => match error.raw_os_error() {
                    Some(libc::EAGAIN) => 0,
                    Some(libc::ENOMEM | libc::ENOBUFS | libc::EOPNOTSUPP) => break,
                    _ => return Err(error),
                },
            };
            gather.advance(sent);
            if sent < offered {
                self.writable().await?;
            }
        }
        self.send_all(gather).await
    }

    pub async fn writable(&self) -> io::Result<()> {
        self.ready(Readiness::Writable).await
    }

    pub async fn readable(&self) -> io::Result<()> {
        self.ready(Readiness::Readable).await
    }

    /// Waits until the peer has closed its end, whatever is left unread.
    pub async fn closed(&self) -> io::Result<()> {
        self.ready(Readiness::Closed).await
    }

    async fn ready(&self, readiness: Readiness) -> io::Result<()> {
        Operation::Await { descriptor: self.descriptor.clone(), readiness }.run().await.map(drop)
    }

    pub fn shut_down(&self) {
        platform::with(|platform| platform.shut_down(self.descriptor.raw));
    }
}

/// Below this, pinning the pages and a second completion cost more than the copy.
const ZERO_COPY_BYTES_MIN: usize = 16 << 10;
/// All that a send offers counts against the user's locked memory until its notification, however little is taken.
const ZERO_COPY_BYTES_MAX: usize = 1 << 20;

/// The most pieces that one send takes (`UIO_MAXIOV`).
pub(super) const PIECES_MAX: usize = 1024;
