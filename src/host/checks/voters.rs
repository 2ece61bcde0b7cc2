//! The round trip to each other voter, as the time of a TCP handshake. Nothing is sent, so the voter logs nothing.

use super::in_time;
use crate::host::{Finding, Needs, Status, finding::Check};
use std::{
    io,
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    time::{Duration, Instant},
};

const HANDSHAKES: usize = 5;
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(2);
/// The zones of one region are closer than this.
const ROUND_TRIP_MAX: Duration = Duration::from_millis(5);

const ROUND_TRIP: Check = Check {
    name: "round-trip",
    why: "Every election and change of metadata waits for the voters, as every commit does for followers \
          on their hosts.",
};

pub fn check(needs: &Needs) -> Vec<Finding> {
    if needs.other_voters.is_empty() {
        return vec![ROUND_TRIP.ok("the settings name no other voter")];
    }
    let measure = |voter: &String| {
        let address = voter.clone();
        judge(in_time(move || round_trip(&address))).about(voter)
    };
    needs.other_voters.iter().map(measure).collect()
}

fn judge(round_trip: io::Result<Duration>) -> Finding {
    match round_trip {
        Ok(time) => {
            let found = format!("a handshake takes {time:.1?} (the best of {HANDSHAKES})");
            ROUND_TRIP.warns_if(time > ROUND_TRIP_MAX, found, "Keep the nodes of a cluster in one region.")
        }
        Err(error) => {
            let remedy = match error.kind() {
                io::ErrorKind::ConnectionRefused => "Start that controller, or correct its port in the settings.",
                _ => "Check the name in the settings, that the host is up, and the firewalls on the way.",
            };
            ROUND_TRIP.finds(Status::Warning, format!("cannot connect: {error}"), remedy)
        }
    }
}

/// To the first of the name's addresses that answers. The best time leaves out our own waits for a core.
fn round_trip(voter: &str) -> io::Result<Duration> {
    let mut best = Err(io::Error::other("the name has no address"));
    for address in voter.to_socket_addrs()? {
        best = best.or_else(|_| (0..HANDSHAKES).try_fold(Duration::MAX, |best, _| Ok(best.min(handshake(address)?))));
    }
    best
}

fn handshake(address: SocketAddr) -> io::Result<Duration> {
    let start = Instant::now();
    TcpStream::connect_timeout(&address, HANDSHAKE_TIME_MAX).map(|_| start.elapsed())
}
