//! Where the node serves HTTP.

use super::listeners::{Listener, host_and_port};
use super::{LoadError, values::Values};
use std::net::IpAddr;

const NAME: &str = "admin.listener";
/// Takes 9092 to 9900. It is no round number, since the nodes of one host often have ports that far apart.
const PORT_STEP: u16 = 808;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdminListener {
    pub host: String,
    /// 0 asks for a free port.
    pub port: u16,
    /// Nobody asked for this port, so another will do if it is taken.
    pub is_default: bool,
}

impl AdminListener {
    /// The default follows the node's `first` listener, so that nodes whose listeners differ get ports that differ.
    pub(super) fn new(values: &Values, first: Option<&Listener>) -> Result<Option<Self>, LoadError> {
        let (host, port) = match values.text(NAME) {
            "off" => return Ok(None),
            "" => return Ok(first.map(Self::beside)),
            address => host_and_port(address)
                .ok_or_else(|| values.invalid(NAME, "expected host:port, as in 127.0.0.1:9900, or off"))?,
        };
        Ok(Some(Self { host: if host.is_empty() { "0.0.0.0" } else { host }.into(), port, is_default: false }))
    }

    fn beside(listener: &Listener) -> Self {
        let is_loopback = listener.bind_host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        Self {
            host: if is_loopback { &listener.bind_host } else { "127.0.0.1" }.into(),
            port: listener.port.checked_add(PORT_STEP).filter(|_| listener.port != 0).unwrap_or(0),
            is_default: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Settings;

    #[test]
    fn the_default_is_on_loopback_whatever_the_listeners_are() {
        for (key, value, expected) in [
            ("node.id", "1", Some("127.0.0.1 9900")),
            ("listeners", "PLAINTEXT://:9093", Some("127.0.0.1 9901")),
            ("listeners", "PLAINTEXT://10.0.0.1:9092", Some("127.0.0.1 9900")),
            ("listeners", "PLAINTEXT://127.0.0.2:9092", Some("127.0.0.2 9900")),
            ("listeners", "PLAINTEXT://127.0.0.1:0", Some("127.0.0.1 0")),
            ("listeners", "PLAINTEXT://127.0.0.1:65000", Some("127.0.0.1 0")),
            ("admin.listener", ":80", Some("0.0.0.0 80")),
            ("admin.listener", "[::1]:80", Some("::1 80")),
            ("admin.listener", "off", None),
        ] {
            let found = Settings::from_pairs(&[(key, value)]).unwrap().admin_listener;
            assert_eq!(found.map(|it| format!("{} {}", it.host, it.port)).as_deref(), expected, "{value}");
        }
    }
}
