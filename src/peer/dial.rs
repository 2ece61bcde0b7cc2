//! Reaching another node by its address.

use crate::runtime::{self, net::Socket};
use std::{fmt, io, time::Duration};

/// How long a silent address may keep a name's further addresses waiting.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Connects to the first of the host's addresses that answers. The caller sets the time limit.
/// A refusal means that none of them was merely silent, or could not be tried.
pub async fn dial(host: &str, port: u16) -> io::Result<Socket> {
    let addresses = runtime::look_up(host, port).await?;
    let (&last, others) = addresses.split_last().ok_or_else(|| io::Error::other(format!("{host} has no address")))?;
    let mut doubt = None;
    for &address in others {
        match runtime::timeout(NEXT_ADDRESS_AFTER, Socket::connect(address)).await {
            Some(Ok(socket)) => return Ok(socket),
            // Any other error means that nothing listens there, or that this host lacks that kind of address.
            Some(Err(error)) if is_shortage(&error) => doubt = Some(error),
            Some(Err(_)) => {}
            None => doubt = Some(io::ErrorKind::TimedOut.into()),
        }
    }
    Socket::connect(last).await.map_err(|error| doubt.unwrap_or(error))
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}
