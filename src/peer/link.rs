//! A connection that carries checksummed rkyv messages, after a [`Hello`] in each direction.
//!
//! - One task may receive while any number send. Nothing here has a time limit: callers set their own.
//! - Memory follows the bytes that have arrived, never a length that is merely claimed.

use super::hello::{HELLO_BYTES, MAGIC, VERSIONS};
use super::{Address, Hello, dial};
use crate::runtime::net::{Gather, Socket};
use crate::store::envelope::{self, EnvelopeError};
use crate::types::{BrokerId, ClusterId};
use bytes::{Buf, BytesMut};
use futures_util::{FutureExt, future::LocalBoxFuture, lock::Mutex};
use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::{Archive, Deserialize, Serialize, bytecheck::CheckBytes, rancor, ser::allocator::ArenaHandle};
use std::{io, mem, ops::RangeInclusive, rc::Rc};

pub const MESSAGE_BYTES_MAX: usize = 256 << 20;
/// An envelope's checksum and length.
const PREFIX_BYTES: usize = 8;
const BUFFER_BYTES_MIN: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the other end closed the connection")]
    Closed,
    #[error("the other end is not a Penstock node's controller link")]
    NotALink,
    #[error("node {node} speaks link versions {theirs:?} and this release {VERSIONS:?}; upgrade one release at a time")]
    Version { node: BrokerId, theirs: RangeInclusive<u16> },
    #[error("node {node} belongs to cluster {theirs}, and this node to cluster {ours}")]
    OtherCluster { node: BrokerId, ours: ClusterId, theirs: ClusterId },
    #[error("a message of {0} bytes is over the limit of {MESSAGE_BYTES_MAX}")]
    TooLarge(usize),
    #[error("a message is malformed")]
    Malformed,
}

/// Any type that derives rkyv's `Archive`, `Serialize` and `Deserialize`.
pub trait Message: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    fn decode(bytes: &[u8]) -> Result<Self, EnvelopeError>;
}

impl<T> Message for T
where
    T: Archive + for<'a> Serialize<HighSerializer<Vec<u8>, ArenaHandle<'a>, rancor::Error>>,
    T::Archived: for<'a> CheckBytes<HighValidator<'a, rancor::Error>> + Deserialize<T, HighDeserializer<rancor::Error>>,
{
    fn encode(&self, out: &mut Vec<u8>) {
        envelope::encode(self, out);
    }

    fn decode(mut bytes: &[u8]) -> Result<Self, EnvelopeError> {
        envelope::decode(&mut bytes)
    }
}

pub struct Link {
    pub ours: Hello,
    /// Who is at the other end.
    pub peer: Hello,
    /// The highest link version that both ends speak.
    pub version: u16,
    socket: Rc<Socket>,
    input: Mutex<Input>,
    /// What a dropped `send` left unsent is lost, so the link is then of no more use: this stays false.
    is_whole: Mutex<bool>,
}

impl Link {
    pub async fn connect(address: &Address, ours: Hello) -> Result<Self, LinkError> {
        let (socket, mut input) = (Rc::new(dial(&address.host, address.port).await?), Input::default());
        socket.send_all(&mut ours.encode(&VERSIONS).into()).await?;
        let (peer, versions) = input.hello(&socket).await?;
        Ok(Self::new(ours.agree(peer, versions)?, ours, peer, socket, input))
    }

    pub async fn accept(socket: Socket, cluster: Option<ClusterId>, node: BrokerId) -> Result<Self, LinkError> {
        let (socket, mut input) = (Rc::new(socket), Input::default());
        let (peer, versions) = input.hello(&socket).await?;
        let ours = Hello { kind: peer.kind, cluster, node };
        socket.send_all(&mut ours.encode(&VERSIONS).into()).await?;
        Ok(Self::new(ours.agree(peer, versions)?, ours, peer, socket, input))
    }

    fn new(version: u16, ours: Hello, peer: Hello, socket: Rc<Socket>, input: Input) -> Self {
        Self { version, ours, peer, socket, input: input.into(), is_whole: true.into() }
    }

    /// Dropping the future before it is done makes later sends fail.
    pub async fn send(&self, message: &impl Message) -> Result<(), LinkError> {
        let mut gather = Gather::default();
        message.encode(gather.own());
        if gather.len() > MESSAGE_BYTES_MAX {
            return Err(LinkError::TooLarge(gather.len()));
        }
        let mut is_whole = self.is_whole.lock().await;
        if !mem::take(&mut *is_whole) {
            return Err(LinkError::Closed);
        }
        self.socket.send_all(&mut gather).await?;
        *is_whole = true;
        Ok(())
    }

    /// Dropping the future loses nothing.
    pub async fn receive<T: Message>(&self) -> Result<T, LinkError> {
        let mut input = self.input.lock().await;
        let prefix = input.at_least(&self.socket, PREFIX_BYTES).await?;
        let bytes = PREFIX_BYTES + (&prefix[4..]).get_u32_le() as usize;
        if bytes > MESSAGE_BYTES_MAX {
            return Err(LinkError::TooLarge(bytes));
        }
        let message = T::decode(&input.at_least(&self.socket, bytes).await?[..bytes]);
        input.consume(bytes);
        message.map_err(|_| LinkError::Malformed)
    }

    /// Sends a request and receives the next message. If the future is dropped, drop the link too.
    pub async fn call<T: Message>(&self, request: &impl Message) -> Result<T, LinkError> {
        self.send(request).await?;
        self.receive().await
    }

    /// Resolves once the other end has closed the link, whatever is left unread.
    pub async fn closed(&self) {
        _ = self.socket.closed().await;
    }

    /// Ends the sends and receives that wait.
    pub fn close(&self) {
        self.socket.shut_down();
    }
}

#[derive(Default)]
struct Input {
    buffer: BytesMut,
    /// Holds the buffer meanwhile, and outlives a caller that stops waiting.
    receiving: Option<LocalBoxFuture<'static, (BytesMut, io::Result<usize>)>>,
}

impl Input {
    async fn hello(&mut self, socket: &Rc<Socket>) -> Result<(Hello, RangeInclusive<u16>), LinkError> {
        if !self.at_least(socket, MAGIC.len()).await?.starts_with(MAGIC) {
            return Err(LinkError::NotALink);
        }
        let hello = Hello::decode(self.at_least(socket, HELLO_BYTES).await?.first_chunk().expect("it has arrived"));
        self.consume(HELLO_BYTES);
        hello
    }

    async fn at_least(&mut self, socket: &Rc<Socket>, bytes: usize) -> Result<&[u8], LinkError> {
        while self.buffer.len() < bytes {
            let receiving = self.receiving.get_or_insert_with(|| {
                let (socket, mut buffer) = (socket.clone(), mem::take(&mut self.buffer));
                if buffer.capacity() - buffer.len() < BUFFER_BYTES_MIN / 2 {
                    buffer.reserve(buffer.len().max(BUFFER_BYTES_MIN));
                }
                async move {
                    let received = socket.receive(&mut buffer).await;
                    (buffer, received)
                }
                .boxed_local()
            });
            let received;
            (self.buffer, received) = receiving.await;
            self.receiving = None;
            if received? == 0 {
                return Err(LinkError::Closed);
            }
        }
        Ok(&self.buffer)
    }

    fn consume(&mut self, bytes: usize) {
        self.buffer.advance(bytes);
        if bytes > BUFFER_BYTES_MIN {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }
}
