//! Where the port is, and what it does with requests that are wrong, slow or many.

use super::{Scrape, await_reply, exchange, get};
use crate::harness::{Broker, Cluster, PATIENCE, wait_for, wait_until};
use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
};

/// Of a loopback address that no other test has.
fn own_address(port: u16) -> SocketAddr {
    (Ipv4Addr::new(127, 255, fastrand::u8(..), fastrand::u8(1..255)), port).into()
}

#[test]
fn the_default_port_follows_the_listener_and_gives_way_to_another_program() {
    let kafka = own_address(19092);
    let expected = SocketAddr::new(kafka.ip(), 19900);
    let mut broker = Broker::start(&[&format!("listeners=PLAINTEXT://{kafka}")]);
    for _ in 0..3 {
        assert_eq!(broker.admin_address(), expected);
        await_reply(expected, "/ready", 200, "ok");
        broker.kill_and_restart();
    }
    broker.stop();

    let _squatter = wait_for("the port", || TcpListener::bind(expected).ok());
    broker.launch();
    await_reply(broker.admin_address(), "/ready", 200, "ok");
    assert!(broker.log().contains("not at port 19900"));
}

#[test]
fn it_can_be_moved_or_turned_off_and_a_bad_address_is_refused() {
    let (kafka, admin) = (own_address(19092), own_address(18080));
    let mut broker = Broker::start(&[&format!("listeners=PLAINTEXT://{kafka}"), &format!("admin.listener={admin}")]);
    await_reply(admin, "/health", 200, "ok");
    broker.set("admin.listener=off");
    broker.restart();
    broker.client().create_topic("t", 1, &[]);
    assert!(get(admin, "/health").is_err() && get(SocketAddr::new(kafka.ip(), 19900), "/health").is_err());

    let refusal = Broker::prepare(&["admin.listener=9900"]).try_launch().unwrap_err();
    assert!(refusal.stderr.contains("admin.listener") && refusal.stderr.contains("expected host:port"));
}

#[test]
fn a_node_that_waits_for_its_cluster_is_healthy_and_not_ready() {
    let mut cluster = Cluster::prepare(&["broker", "controller"], &[]);
    let (address, broker, controller) = (cluster.address(1), cluster.admin_address(1), cluster.admin_address(2));
    cluster.node(1).launch_at(address);
    await_reply(broker, "/health", 200, "ok");
    await_reply(broker, "/ready", 503, "starting");
    Scrape::showing(broker, &[("penstock_ready", 0.0)]);

    cluster.launch(&[2]);
    [broker, controller].into_iter().for_each(|address| await_reply(address, "/ready", 200, "ok"));
    Scrape::showing(controller, &[("penstock_controller_active", 1.0)]);
    assert_eq!(Scrape::of(broker).values("penstock_controller_active").count(), 0);
}

#[test]
fn wrong_requests_get_their_statuses() {
    let broker = Broker::start(&[]);
    let address = broker.admin_address();
    assert_eq!(get(address, "/nothing").unwrap().0, 404);
    assert_eq!(get(address, "/health?verbose").unwrap().0, 200);
    assert_eq!(exchange(address, b"HEAD /metrics HTTP/1.0\r\n\r\n").unwrap(), (200, String::new()));
    assert_eq!(exchange(address, b"DELETE /metrics HTTP/1.1\r\n\r\n").unwrap().0, 405);
    assert_eq!(exchange(address, b"\0\0\0\x10\0\x12\0\0").unwrap().0, 400);
    let mut endless = b"GET /health HTTP/1.1\r\nFiller: ".to_vec();
    endless.resize(16 << 10, b'a');
    assert_eq!(exchange(address, &endless).unwrap().0, 431);
}

#[test]
fn slow_clients_neither_take_the_descriptors_nor_lock_a_scraper_out() {
    let broker = Broker::start(&[]);
    let address = broker.admin_address();
    let open_files = || Scrape::of(address).series["process_open_fds"];
    let before = open_files();
    let connect = |_| {
        let mut socket = TcpStream::connect(address).unwrap();
        _ = socket.write_all(b"GET /metr");
        socket
    };
    let mut crowd = Vec::from_iter((0..200).map(connect));
    assert!(open_files() < before + 40.0);

    let last = crowd.last_mut().unwrap();
    last.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0, "the broker closes it in the end");
    wait_until("the descriptors", || open_files() < before + 8.0);
}

#[test]
fn a_low_limit_on_descriptors_goes_to_the_clients() {
    let mut broker = Broker::prepare(&[]);
    broker.limit("-n 200");
    broker.launch();
    assert!(broker.log().contains("Not serving metrics"));
    broker.limit("-n 300");
    broker.restart();
    Scrape::showing(broker.admin_address(), &[("process_max_fds", 300.0)]);
}
