use super::*;
use crate::runtime::{self, net::Listener, sim};
use crate::types::{BrokerId, ClusterId};
use futures_util::future::join;
use std::time::Duration;

fn hello(cluster: Option<u128>) -> Hello {
    Hello { kind: Kind::Session, cluster: cluster.map(ClusterId), node: BrokerId(1) }
}

fn listen() -> (Listener, Address) {
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = listener.address().port();
    (listener, Address { host: "localhost".into(), port })
}

async fn accept(listener: &Listener) -> Result<Link, LinkError> {
    Link::accept(listener.accept().await?.into_socket(), Some(ClusterId(7)), BrokerId(2)).await
}

/// What the accepting end makes of these bytes.
async fn first_message(bytes: Vec<u8>) -> Result<(u16, String), LinkError> {
    let (listener, address) = listen();
    let socket = dial(&address.host, address.port).await?;
    socket.send_all(&mut bytes.into()).await?;
    let link = accept(&listener).await?;
    Ok((link.version, link.receive().await?))
}

#[test]
fn a_name_is_dialled_on_the_real_runtime() {
    let greeted = runtime::block_on(async {
        let (listener, address) = listen();
        let (caller, called) = join(Link::connect(&address, hello(None)), accept(&listener)).await;
        (caller.unwrap().peer.cluster, called.unwrap().peer)
    });
    assert_eq!(greeted.unwrap(), (Some(ClusterId(7)), hello(None)));
}

#[test]
fn messages_of_any_size_survive_abandoned_receives() {
    sim::run(1, async |_| {
        let (listener, address) = listen();
        let (caller, called) = join(Link::connect(&address, hello(Some(7))), accept(&listener)).await;
        let (caller, called) = (caller.unwrap(), called.unwrap());
        let messages = [0, 1, 5000, 1 << 20, 3].map(|length| "x".repeat(length));
        let send = async {
            for message in &messages {
                caller.send(message).await.unwrap();
            }
        };
        let receive = async {
            let mut received = Vec::<String>::new();
            while received.len() < messages.len() {
                let next = runtime::timeout(Duration::from_micros(20), called.receive()).await;
                received.extend(next.transpose().unwrap());
            }
            received
        };
        assert!(join(send, receive).await.1 == messages);
    });
}

#[test]
fn both_ends_refuse_another_cluster() {
    sim::run(1, async |_| {
        let (listener, address) = listen();
        let ends = join(Link::connect(&address, hello(Some(8))), accept(&listener)).await;
        assert!(matches!(ends, (Err(LinkError::OtherCluster { .. }), Err(LinkError::OtherCluster { .. }))));
    });
}

#[test]
fn versions_are_negotiated_and_bad_bytes_are_errors() {
    sim::run(1, async |_| {
        let with = |versions, rest: &[u8]| [&hello(None).encode(&versions), rest].concat();
        let mut message = Vec::new();
        "hi".to_owned().encode(&mut message);
        assert_eq!(first_message(with(1..=9, &message)).await.unwrap(), (1, "hi".into()));
        assert!(matches!(first_message(with(8..=9, &message)).await, Err(LinkError::Version { .. })));
        assert!(matches!(first_message(b"\0\0\0\x10\0\x12\0\0".into()).await, Err(LinkError::NotALink)));
        assert!(matches!(first_message(with(1..=1, &[0xff; 8])).await, Err(LinkError::TooLarge(_))));
        message[9] ^= 1;
        assert!(matches!(first_message(with(1..=1, &message)).await, Err(LinkError::Malformed)));
    });
}
