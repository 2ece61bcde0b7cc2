//! One blocking connection that sends any request at any version, or any bytes at all.

use super::{PATIENCE, text};
use bytes::{BufMut, Bytes};
use kafka_protocol::{
    messages::{RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Request},
};
use std::{
    io::{self, ErrorKind, Read, Write},
    marker::PhantomData,
    net::{SocketAddr, TcpStream},
};

const DEFAULT_ID: &str = "test";

pub struct Client {
    socket: TcpStream,
    id: String,
    correlation_id: i32,
}

/// A request that was sent. Replies come in the order of their requests.
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).unwrap()
    }

    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { socket, id: DEFAULT_ID.into(), correlation_id: 0 })
    }

    /// Sets the client id of its requests.
    pub fn named(self, id: &str) -> Self {
        Self { id: id.into(), ..self }
    }

    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let pending = self.try_send(version, request)?;
        self.try_receive(pending)
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    /// Sends without waiting, to pipeline requests or to park one.
    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.try_send(version, request).unwrap()
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        self.try_receive(pending).expect("a reply")
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<Pending<R>> {
        self.correlation_id += 1;
        self.socket.write_all(&Self::frame_from(&self.id, self.correlation_id, version, request))?;
        Ok(Pending { correlation_id: self.correlation_id, version, request: PhantomData })
    }

    /// Fails only if the connection does; a malformed reply panics.
    #[track_caller]
    pub fn try_receive<R: Request>(&mut self, pending: Pending<R>) -> io::Result<R::Response> {
        let mut frame = self.receive_frame()?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(pending.version)).unwrap();
        assert_eq!(header.correlation_id, pending.correlation_id, "replies keep the order of their requests");
        let response = R::Response::decode(&mut frame, pending.version).unwrap();
        assert!(frame.is_empty(), "{} bytes follow the reply", frame.len());
        Ok(response)
    }

    /// A request as it goes on the wire, length first.
    pub fn frame<R: Request>(correlation_id: i32, version: i16, request: &R) -> Vec<u8> {
        Self::frame_from(DEFAULT_ID, correlation_id, version, request)
    }

    fn frame_from<R: Request>(id: &str, correlation_id: i32, version: i16, request: &R) -> Vec<u8> {
        let mut payload = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(text(id)))
            .encode(&mut payload, R::header_version(version))
            .unwrap();
        request.encode(&mut payload, version).unwrap();
        Self::framed(&payload)
    }

    /// Any bytes, behind their length.
    pub fn framed(payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::with_capacity(4 + payload.len());
        frame.put_u32(payload.len() as u32);
        frame.put_slice(payload);
        frame
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes)
    }

    /// The next reply, without its length.
    pub fn receive_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Waits for the broker's next move: true if it closes the connection, false if it replies or does nothing.
    pub fn is_closed(&mut self) -> bool {
        match self.socket.peek(&mut [0]) {
            Ok(read) => read == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }

    pub fn socket(&mut self) -> &mut TcpStream {
        &mut self.socket
    }
}
