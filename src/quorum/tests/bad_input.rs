//! What a confused or broken peer may send to the controller listener.

use super::*;
use crate::peer::{self, Hello, Kind};
use crate::quorum::format::{Ballot, Position};
use crate::quorum::messages::{Addressee, Call, Reply, Request};

#[test]
fn requests_that_break_the_rules_or_are_meant_for_another_change_nothing() {
    on_seeds(1, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, follower, _] = rig.roles(&seats).await;
        let (term, address) =
            (leader.office().unwrap(), Address { host: follower.host.ip().to_string(), port: seat::PORT });
        let to = Addressee { cluster: leader.cluster().unwrap(), era: Term(0), key: follower.key().unwrap() };
        let send = async |to, leader, previous| {
            let link = Link::connect(&address, Hello { kind: Kind::Raft, cluster: None, node: BrokerId(9) }).await?;
            let call = Call::Append { leader, previous, entries: Vec::new(), committed: None };
            link.call::<Reply>(&Request::Call(to, call)).await
        };
        let later = Ballot { term: term.0 + 1, candidate: leader.key().unwrap(), won: true };
        for to in [Addressee { key: NodeKey::new(follower.id), ..to }, Addressee { cluster: ClusterId(1), ..to }] {
            assert!(matches!(send(to, later, None).await, Ok(Reply::Status(_))));
        }
        for ballot in
            [Ballot { won: false, ..later }, Ballot { term: u64::MAX, ..later }, Ballot { candidate: to.key, ..later }]
        {
            assert!(send(to, ballot, None).await.is_err());
        }
        for previous in [Position { term: term.0 + 2, index: 1 }, Position { term: 0, index: u64::MAX }] {
            assert!(send(to, later, Some(previous)).await.is_err());
        }
        rig.commit(1).await;
        rig.settle(&seats).await;
        assert_eq!(leader.office(), Some(term));
    });
}

#[test]
fn connections_that_say_nothing_are_bounded_and_closed() {
    on_seeds(1, async |rig| {
        let seats = rig.found::<3>("voters").await;
        let [leader, follower, _] = rig.roles(&seats).await;
        let (office, mut silent) = (leader.office(), Vec::new());
        for _ in 0..300 {
            silent.push(peer::dial(&follower.host.ip().to_string(), seat::PORT).await.unwrap());
        }
        assert!(follower.process().sockets() < 150);
        sleep(ms(6000)).await;
        assert!(follower.process().sockets() < 15);
        assert_eq!(leader.office(), office);
    });
}
