//! The controller listener: keeps Raft's links, and passes brokers' links on.

use super::answer;
use super::node::Node;
use super::pool::within;
use crate::peer::{Kind, Link, LinkError};
use crate::runtime::{self, OncePerSecond, Task, net::Listener};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

const HELLO_TIME: Duration = Duration::from_secs(5);
const ERROR_PAUSE: Duration = Duration::from_millis(50);
/// Of connections that have yet to say hello, and of Raft's links. The oldest makes way.
const TASKS_MAX: usize = 128;

struct Acceptor {
    node: Rc<Node>,
    serve_session: Box<dyn Fn(Link)>,
    greeting: Tasks,
    answering: Tasks,
    warnings: OncePerSecond,
}

pub async fn run(node: Rc<Node>, listener: Listener, serve_session: Box<dyn Fn(Link)>) {
    let (greeting, answering, warnings) = Default::default();
    let acceptor = Rc::new(Acceptor { node, serve_session, greeting, answering, warnings });
    loop {
        match listener.accept().await {
            Ok(accepted) => {
                let (socket, weak) = (accepted.into_socket(), Rc::downgrade(&acceptor));
                let node = acceptor.node.clone();
                acceptor.greeting.spawn(async move {
                    let link = within(HELLO_TIME, Link::accept(socket, node.cluster.get(), node.id)).await;
                    weak.upgrade().inspect(|acceptor| acceptor.admit(link));
                });
            }
            Err(error) => {
                if acceptor.warnings.allows() {
                    tracing::warn!("Cannot accept a connection on the controller listener: {error}");
                }
                runtime::sleep(ERROR_PAUSE).await;
            }
        }
    }
}

impl Acceptor {
    fn admit(&self, link: Result<Link, LinkError>) {
        match link {
            Ok(link) if link.peer.kind == Kind::Raft => {
                let node = self.node.clone();
                self.answering.spawn(async move { answer::serve(&node, link).await });
            }
            // The hello must have named the cluster, or the broker would not have checked it.
            Ok(link) if link.ours.cluster.is_some() => (self.serve_session)(link),
            Ok(_) | Err(LinkError::Io(_) | LinkError::Closed) => {}
            Err(error) if self.warnings.allows() => {
                tracing::warn!("Refused a connection on the controller listener: {error}");
            }
            Err(_) => {}
        }
    }
}

/// They end when this is dropped.
#[derive(Default)]
struct Tasks(Rc<RefCell<BTreeMap<u64, Task<()>>>>);

impl Tasks {
    fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        let (mut tasks, weak) = (self.0.borrow_mut(), Rc::downgrade(&self.0));
        let number = tasks.last_key_value().map_or(0, |(last, _)| last + 1);
        if tasks.len() >= TASKS_MAX {
            tasks.pop_first();
        }
        let task = runtime::spawn(async move {
            work.await;
            weak.upgrade().and_then(|tasks| tasks.borrow_mut().remove(&number));
        });
        tasks.insert(number, task);
    }
}
