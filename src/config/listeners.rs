//! Where the broker listens, and what it tells clients to connect to.

use super::key::items;
use super::table::NO_SECURITY;
use super::{LoadError, values::Values};
use std::net::{IpAddr, Ipv6Addr};

/// A plaintext listener for clients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// A name or an address, never empty and without brackets.
    pub bind_host: String,
    /// 0 asks for a free port.
    pub port: u16,
    pub advertised_host: String,
    /// 0 stands for the port that was bound.
    pub advertised_port: u16,
}

struct Endpoint<'a> {
    name: String,
    host: &'a str,
    port: u16,
}

pub(super) fn client_listeners(values: &Values, host_name: &str) -> Result<Vec<Listener>, LoadError> {
    let advertised = endpoints(values, "advertised.listeners")?;
    let mut bound = endpoints(values, "listeners")?;
    if !values.is_given("listeners") && !advertised.is_empty() {
        // Whoever advertises an address expects to be reached from outside.
        bound[0].host = "";
    }
    let controllers: Vec<_> = values.list("controller.listener.names").iter().map(|name| name.to_uppercase()).collect();
    for (index, endpoint) in bound.iter().enumerate() {
        check_plaintext(values, &endpoint.name, controllers.contains(&endpoint.name))?;
        let is_v6 = |endpoint: &Endpoint| endpoint.host.contains(':');
        let clashes = |other: &Endpoint| other.port == endpoint.port && is_v6(other) == is_v6(endpoint);
        if endpoint.port != 0 && bound[..index].iter().any(clashes) {
            return Err(values.invalid("listeners", format!("port {} is used twice", endpoint.port)));
        }
    }
    bound.retain(|endpoint| !controllers.contains(&endpoint.name));
    if bound.is_empty() {
        return Err(values.invalid("listeners", "none of them is for clients"));
    }
    for Endpoint { name, host, .. } in advertised.iter().filter(|endpoint| !controllers.contains(&endpoint.name)) {
        if !bound.iter().any(|endpoint| endpoint.name == *name) {
            return Err(values.invalid("advertised.listeners", format!("listeners has none named {name}")));
        }
        if is_unspecified(host) {
            return Err(values.invalid("advertised.listeners", format!("clients cannot connect to {host}")));
        }
    }
    let listener = |own: &Endpoint| {
        let told = advertised.iter().find(|endpoint| endpoint.name == own.name).unwrap_or(own);
        Listener {
            name: own.name.clone(),
            bind_host: if own.host.is_empty() { "0.0.0.0" } else { own.host }.into(),
            port: own.port,
            advertised_host: if told.host.is_empty() || is_unspecified(told.host) { host_name } else { told.host }
                .into(),
            advertised_port: if told.port == 0 { own.port } else { told.port },
        }
    };
    Ok(bound.iter().map(listener).collect())
}

fn endpoints<'a>(values: &'a Values, key: &str) -> Result<Vec<Endpoint<'a>>, LoadError> {
    let mut all: Vec<Endpoint> = Vec::new();
    for item in values.list(key) {
        let parts = item.split_once("://").filter(|(name, _)| !name.is_empty());
        let Some((name, (host, port))) = parts.and_then(|(name, address)| Some((name, host_and_port(address)?))) else {
            return Err(values.invalid(key, "expected NAME://host:port, as in PLAINTEXT://localhost:9092"));
        };
        let name = name.to_uppercase();
        if all.iter().any(|endpoint| endpoint.name == name) {
            return Err(values.invalid(key, format!("the name {name} is used twice")));
        }
        all.push(Endpoint { name, host, port });
    }
    Ok(all)
}

pub(super) fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = unbracket(host);
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name || host.parse::<Ipv6Addr>().is_ok()).then_some((host, port.parse().ok()?))
}

pub(super) fn unbracket(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn is_unspecified(host: &str) -> bool {
    host.parse().is_ok_and(|address: IpAddr| address.is_unspecified())
}

fn check_plaintext(values: &Values, name: &str, is_controller: bool) -> Result<(), LoadError> {
    const MAP: &str = "listener.security.protocol.map";
    let mut protocol = None;
    for item in items(values.text(MAP)) {
        let (listener, named) = item.split_once(':').ok_or_else(|| values.invalid(MAP, "expected NAME:PROTOCOL"))?;
        if listener.trim().eq_ignore_ascii_case(name) {
            protocol = Some(named.trim().to_uppercase());
        }
    }
    match protocol.as_deref() {
        Some("PLAINTEXT") => Ok(()),
        None if is_controller && !values.is_given(MAP) => Ok(()),
        None => Err(values.invalid("listeners", format!("{name} has no protocol; add {name}:PLAINTEXT to {MAP}"))),
        Some(secure @ ("SSL" | "SASL_SSL" | "SASL_PLAINTEXT")) => {
            Err(values.unsupported("listeners", format!("listener {name} uses {secure}, and {NO_SECURITY}")))
        }
        Some(other) => Err(values.invalid(MAP, format!("{other} is not a security protocol"))),
    }
}
