//! Finds a host's addresses without blocking the thread.

use super::{aside, net, platform};
use std::{
    collections::BTreeMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::{Arc, Mutex, OnceLock},
};

type Answer = Arc<OnceLock<Result<Vec<SocketAddr>, String>>>;

/// Callers share a question that is still open, so a hung name server holds one thread for each name.
static OPEN: Mutex<BTreeMap<(String, u16), Answer>> = Mutex::new(BTreeMap::new());

pub async fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    if !platform::with(|platform| platform.may_block()) {
        return net::resolve(host, port);
    }
    let answer = ask((host.to_owned(), port))?;
    aside::await_answer(|| answer.get().cloned()).await.map_err(io::Error::other)
}

fn ask(name: (String, u16)) -> io::Result<Answer> {
    let mut open = OPEN.lock().expect("no holder panics");
    if let Some(answer) = open.get(&name) {
        return Ok(answer.clone());
    }
    let answer = Answer::default();
    let (asked, slot) = (name.clone(), answer.clone());
    std::thread::Builder::new().name("look-up".into()).spawn(move || {
        let found = asked.to_socket_addrs().map(Iterator::collect).map_err(|error| format!("{}: {error}", asked.0));
        OPEN.lock().expect("no holder panics").remove(&asked);
        slot.get_or_init(|| found);
    })?;
    open.insert(name, answer.clone());
    Ok(answer)
}
