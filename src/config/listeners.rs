//! Where the node listens, and what it tells clients and other nodes to connect to.

use super::key::items;
use super::quorum::Node;
use super::table::NO_SECURITY;
use super::{LoadError, values::Values};
use std::net::{IpAddr, Ipv6Addr};

const CONTROLLER_NAMES: &str = "controller.listener.names";

/// A plaintext listener.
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

pub(super) struct Listeners {
    pub clients: Vec<Listener>,
    /// The name of the client listener that other brokers connect to.
    pub peer: String,
    pub controller: Option<Listener>,
}

impl Listeners {
    pub fn new(values: &Values, node: &Node, host_name: &str) -> Result<Self, LoadError> {
        let controller_names: Vec<_> = values.list(CONTROLLER_NAMES).iter().map(|name| name.to_uppercase()).collect();
        let bound = bound(values, &controller_names)?;
        let advertised = advertised(values, &bound, &controller_names)?;
        let listener = |own: &Endpoint, fallback: Option<(&str, u16)>| {
            let told = advertised.iter().find(|endpoint| endpoint.name == own.name).map(|told| (told.host, told.port));
            let (host, port) = told.or(fallback).unwrap_or((own.host, own.port));
            Listener {
                name: own.name.clone(),
                bind_host: if own.host.is_empty() { "0.0.0.0" } else { own.host }.into(),
                port: own.port,
                advertised_host: if host.is_empty() || is_unspecified(host) { host_name } else { host }.into(),
                advertised_port: if port == 0 { own.port } else { port },
            }
        };
        let clients = bound.iter().filter(|endpoint| !controller_names.contains(&endpoint.name));
        let clients: Vec<_> = clients.map(|own| listener(own, None)).collect();
        let controller = controller_names.iter().find_map(|name| bound.iter().find(|endpoint| endpoint.name == *name));
        let as_voter = node.as_voter().map(|address| (address.host.as_str(), address.port));
        let controller = controller.map(|own| listener(own, as_voter));
        check_roles(values, node, &clients, controller.as_ref())?;
        if let Some(name) = controller_names.first().filter(|_| !node.is_controller) {
            check_plaintext(values, CONTROLLER_NAMES, name, true)?;
        }
        Ok(Self { peer: peer(values, &clients)?, clients, controller })
    }
}

fn bound<'a>(values: &'a Values, controller_names: &[String]) -> Result<Vec<Endpoint<'a>>, LoadError> {
    let mut bound = endpoints(values, "listeners")?;
    if !values.is_given("listeners") && !values.list("advertised.listeners").is_empty() {
        // Whoever advertises an address expects to be reached from outside.
        bound[0].host = "";
    }
    for (index, endpoint) in bound.iter().enumerate() {
        check_plaintext(values, "listeners", &endpoint.name, controller_names.contains(&endpoint.name))?;
        let is_v6 = |endpoint: &Endpoint| endpoint.host.contains(':');
        let clashes = |other: &Endpoint| other.port == endpoint.port && is_v6(other) == is_v6(endpoint);
        if endpoint.port != 0 && bound[..index].iter().any(clashes) {
            return Err(values.invalid("listeners", format!("port {} is used twice", endpoint.port)));
        }
    }
    Ok(bound)
}

fn advertised<'a>(
    values: &'a Values,
    bound: &[Endpoint],
    controller_names: &[String],
) -> Result<Vec<Endpoint<'a>>, LoadError> {
    let advertised = endpoints(values, "advertised.listeners")?;
    for Endpoint { name, host, .. } in &advertised {
        if !controller_names.contains(name) && !bound.iter().any(|endpoint| endpoint.name == *name) {
            return Err(values.invalid("advertised.listeners", format!("listeners has none named {name}")));
        }
        if is_unspecified(host) {
            return Err(values.invalid("advertised.listeners", format!("clients cannot connect to {host}")));
        }
    }
    Ok(advertised)
}

fn check_roles(
    values: &Values,
    node: &Node,
    clients: &[Listener],
    controller: Option<&Listener>,
) -> Result<(), LoadError> {
    // A sole voter with both roles has nobody to listen for.
    let needs_controller = node.has_company() || (!node.quorum.is_empty() && node.as_voter().is_none());
    let is_loopback_by_default = !values.is_given("listeners") && !values.is_given("advertised.listeners");
    let reason = match (clients.first(), controller) {
        (_, None) if node.is_controller && needs_controller => {
            format!("a controller needs a listener for the quorum; add CONTROLLER://:9093 and set {CONTROLLER_NAMES}")
        }
        (_, Some(Listener { name, .. })) if !node.is_controller => {
            format!("{name} is in {CONTROLLER_NAMES}, but process.roles lacks controller")
        }
        (None, _) if node.is_broker => "none of them is for clients".into(),
        (Some(Listener { name, .. }), _) if !node.is_broker => {
            format!("{name} is not in {CONTROLLER_NAMES}, and process.roles lacks broker")
        }
        _ if is_loopback_by_default && !node.is_controller && !node.quorum.iter().all(|at| at.is_loopback()) => {
            "brokers on other hosts could not reach this one; set listeners".into()
        }
        _ => return Ok(()),
    };
    Err(values.invalid("listeners", reason))
}

fn peer(values: &Values, clients: &[Listener]) -> Result<String, LoadError> {
    const KEY: &str = "inter.broker.listener.name";
    let named = |name: &str| clients.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    let listener = match values.text(KEY) {
        name if name.is_empty() || clients.is_empty() => named("PLAINTEXT").or(clients.first()),
        name => Some(named(name).ok_or_else(|| {
            let names: Vec<_> = clients.iter().map(|listener| listener.name.as_str()).collect();
            values.invalid(KEY, format!("expected a listener that is not the controller's: {}", names.join(" or ")))
        })?),
    };
    Ok(listener.map(|listener| listener.name.clone()).unwrap_or_default())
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

fn check_plaintext(values: &Values, key: &str, name: &str, is_controller: bool) -> Result<(), LoadError> {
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
        None => Err(values.invalid(key, format!("{name} has no protocol; add {name}:PLAINTEXT to {MAP}"))),
        Some(secure @ ("SSL" | "SASL_SSL" | "SASL_PLAINTEXT")) => {
            Err(values.unsupported(key, format!("listener {name} uses {secure}, and {NO_SECURITY}")))
        }
        Some(other) => Err(values.invalid(MAP, format!("{other} is not a security protocol"))),
    }
}
