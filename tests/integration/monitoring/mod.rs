//! The HTTP port, and the log's format.

mod logs;
mod port;
mod replication;
mod series;
mod stuck;

use crate::harness::{PATIENCE, wait_for};
use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
};

/// Gives the status and the body.
fn exchange(address: SocketAddr, request: &[u8]) -> io::Result<(u16, String)> {
    let (mut socket, mut reply) = (TcpStream::connect(address)?, String::new());
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(request)?;
    socket.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned()))
}

fn get(address: SocketAddr, path: &str) -> io::Result<(u16, String)> {
    exchange(address, format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())
}

#[track_caller]
fn await_reply(address: SocketAddr, path: &str, status: u16, text: &str) {
    let is_it = |reply: &(u16, String)| reply.0 == status && reply.1.contains(text);
    wait_for(&format!("{path} to say {status} {text}"), || get(address, path).ok().filter(is_it));
}

/// Each series as it is written, with its labels.
struct Scrape {
    families: Vec<String>,
    series: BTreeMap<String, f64>,
}

impl Scrape {
    #[track_caller]
    fn of(address: SocketAddr) -> Self {
        let (status, page) = get(address, "/metrics").unwrap();
        assert_eq!(status, 200);
        let mut series = BTreeMap::new();
        for line in page.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            assert_eq!(series.insert(name.to_owned(), value.parse().unwrap()), None, "{name} is there twice");
        }
        let families = page.lines().filter_map(|line| Some(line.strip_prefix("# TYPE ")?.split_once(' ')?.0.into()));
        Self { families: families.collect(), series }
    }

    /// Scrapes until each series has its value.
    #[track_caller]
    fn showing(address: SocketAddr, expected: &[(&str, f64)]) -> Self {
        let mut last = None;
        wait_for("a scrape", || {
            let scrape = Self::of(address);
            let mut found = expected.iter().map(|(name, value)| (*name, *value, scrape.series.get(*name).copied()));
            let wrong = found.find(|(_, value, found)| *found != Some(*value));
            if std::mem::replace(&mut last, wrong) != wrong {
                println!("wanted and found: {wrong:?}");
            }
            wrong.is_none().then_some(scrape)
        })
    }

    /// The values of the series that begin so.
    fn values(&self, start: &str) -> impl Iterator<Item = f64> {
        self.series.iter().filter(move |(name, _)| name.starts_with(start)).map(|(_, value)| *value)
    }

    fn sum(&self, start: &str) -> f64 {
        self.values(start).sum()
    }
}
