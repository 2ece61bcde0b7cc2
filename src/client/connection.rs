//! One connection to one broker: version negotiation, and typed requests that may overlap.
//!
//! - Requests go out in the order of the calls to `send`, whether or not their answers are awaited. The caller bounds
//!   how many are in flight.
//! - Any failure, a time-out included, fails every request in flight and all later ones. Dropping closes the socket.

use super::{Address, ClientError, link::Link};
use crate::runtime::{
    self,
    net::{Gather, Socket},
    sync::Receiver,
};
use bytes::{BufMut, Bytes};
use kafka_protocol::{
    messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, api_versions_response::ApiVersion},
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange},
};
use std::{
    io,
    marker::PhantomData,
    net::SocketAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

pub struct Connection {
    address: Rc<Address>,
    options: Options,
    versions: Vec<ApiVersion>,
    link: Link,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub client_id: StrBytes,
    /// For connecting, and for each request from its `send` to its answer.
    pub request_timeout: Duration,
    /// How long a [`super::Client`] keeps asking while it gets retriable errors.
    pub patience: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let time = Duration::from_secs(30);
        Self { client_id: "penstock".into(), request_timeout: time, patience: time }
    }
}

impl Options {
    /// The time-out to put in a request: short enough that the broker's own error beats our time-out.
    pub fn broker_timeout_ms(&self) -> i32 {
        (self.request_timeout.as_millis() * 3 / 4).try_into().unwrap_or(i32::MAX)
    }
}

/// The answer to a request that is on its way.
pub struct Pending<R> {
    address: Rc<Address>,
    version: i16,
    frame: Receiver<Result<Bytes, ClientError>>,
    request: PhantomData<fn() -> R>,
}

impl Connection {
    pub async fn connect(address: impl Into<Address>, options: &Options) -> Result<Self, ClientError> {
        let address = Rc::new(address.into());
        let socket = runtime::timeout(options.request_timeout, dial(&address))
            .await
            .ok_or_else(|| ClientError::TimedOut((*address).clone(), options.request_timeout))?
            .map_err(|error| ClientError::Connect((*address).clone(), error.into()))?;
        let link = Link::start(socket, (*address).clone(), options.request_timeout);
        let mut connection = Self { address, options: options.clone(), versions: Vec::new(), link };
        // Every broker answers version 0, and later ones add nothing that we use.
        let response = connection.send_version(&ApiVersionsRequest::default(), 0)?.await?;
        ClientError::check(ApiKey::ApiVersions, response.error_code, None)?;
        connection.versions = response.api_keys;
        Ok(connection)
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The newest version of a request that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        self.version_up_to::<R>(i16::MAX)
    }

    pub fn version_up_to<R: Request>(&self, max: i16) -> Result<i16, ClientError> {
        let theirs = self.versions.iter().find(|api| api.api_key == R::KEY);
        theirs
            .map(|api| R::VERSIONS.intersect(&VersionRange { min: api.min_version, max: api.max_version.min(max) }))
            .filter(|common| !common.is_empty())
            .map(|common| common.max)
            .ok_or_else(|| ClientError::Unsupported((*self.address).clone(), api_key::<R>()))
    }

    /// Error codes inside the response are the caller's to read.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response, ClientError> {
        self.send(request)?.await
    }

    pub fn send<R: Request>(&self, request: &R) -> Result<Pending<R>, ClientError> {
        self.send_version(request, self.version::<R>()?)
    }

    pub fn send_version<R: Request>(&self, request: &R, version: i16) -> Result<Pending<R>, ClientError> {
        // Encoded aside, so that a failure leaves no half of a frame in the queue.
        let mut body = Vec::new();
        request.encode(&mut body, version).map_err(|error| encode_error::<R>(&error))?;
        let id = self.enqueue::<R>(version, body.len(), |out| out.own().extend_from_slice(&body))?;
        Ok(self.expect(id, version))
    }

    /// Waits until all that was sent is written to the socket.
    pub async fn written(&self) -> Result<(), ClientError> {
        self.link.written().await
    }

    /// Queues a frame whose body `write` appends, and gives its correlation id.
    pub(super) fn enqueue<R: Request>(
        &self,
        version: i16,
        body_bytes: usize,
        write: impl FnOnce(&mut Gather),
    ) -> Result<i32, ClientError> {
        let id = self.link.next_correlation_id();
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(id)
            .with_client_id(Some(self.options.client_id.clone()));
        let header_version = R::header_version(version);
        let size = header.compute_size(header_version).map_err(|error| encode_error::<R>(&error))? + body_bytes;
        let size = i32::try_from(size).map_err(|error| encode_error::<R>(&error))?;
        self.link.write(|out| {
            out.own().put_i32(size);
            header.encode(out.own(), header_version).expect("a header that has a size can be encoded");
            write(out);
        })?;
        Ok(id)
    }

    /// Must follow `enqueue` with no `await` between them.
    pub(super) fn expect<R: Request>(&self, correlation_id: i32, version: i16) -> Pending<R> {
        Pending {
            address: self.address.clone(),
            version,
            frame: self.link.expect(correlation_id),
            request: PhantomData,
        }
    }
}

impl<R: Request> Future for Pending<R> {
    type Output = Result<R::Response, ClientError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let frame = ready!(Pin::new(&mut self.frame).poll(context));
        let mut frame = frame.ok_or_else(|| ClientError::Closed((*self.address).clone()))??;
        let response = ResponseHeader::decode(&mut frame, R::Response::header_version(self.version))
            .and_then(|_| R::Response::decode(&mut frame, self.version));
        Poll::Ready(response.map_err(|error| ClientError::Malformed((*self.address).clone(), error.to_string())))
    }
}

async fn dial(address: &Address) -> io::Result<Socket> {
    let mut failure = io::Error::other("the name has no address");
    let candidates = match address.host.parse() {
        Ok(ip) => vec![SocketAddr::new(ip, address.port)],
        Err(_) => runtime::net::resolve(&address.host, address.port)?,
    };
    for candidate in candidates {
        match Socket::connect(candidate).await {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn api_key<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request type has a key")
}

fn encode_error<R: Request>(error: &dyn ToString) -> ClientError {
    ClientError::Encode(api_key::<R>(), error.to_string())
}
