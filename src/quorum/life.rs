//! A controller's life: it finds a cluster, is a member, and starts over if a forced recovery has superseded its log.

use super::contents::Contents;
use super::home::Home;
use super::identity::NodeKey;
use super::member::Member;
use super::node::Node;
use super::{QuorumError, election, founding, joining, voters};
use crate::{config::Settings, store::Directories};
use futures_util::FutureExt;
use futures_util::future::{Either, join, select, select_all};
use std::pin::pin;
use std::rc::Rc;

/// Ends, with nothing more to be written, once the node has a failure.
pub async fn begin(
    node: &Rc<Node>,
    settings: &Settings,
    directories: Rc<Directories>,
    entered: Option<(Home, Contents)>,
) -> Result<(), QuorumError> {
    let failed = node.changed.until(|| node.has_failed());
    let (home, contents) = match entered {
        Some(entered) => entered,
        None => match select(pin!(failed), pin!(Home::enter(settings, directories, node))).await {
            Either::Left(_) => return Ok(()),
            Either::Right((entered, _)) => entered?,
        },
    };
    run(node, home, contents).await
}

async fn run(node: &Rc<Node>, mut home: Home, mut contents: Contents) -> Result<(), QuorumError> {
    loop {
        if contents.identity.charter.is_none() {
            let dir = home.journal.dir().to_owned();
            let failed = node.changed.until(|| node.has_failed());
            let charter = match select(pin!(failed), pin!(founding::find_or_found(node, &dir))).await {
                Either::Left(_) => return Ok(()),
                Either::Right((charter, _)) => charter?,
            };
            tracing::info!("This node is now part of cluster {}", charter.cluster);
            contents = home.replace(Contents::chartered(node.key.get(), charter)).await?;
        }
        enrol(node, &home, &contents).await?;
        be_member(node, &mut home, contents).await?;
        if node.has_failed() {
            return Ok(());
        }
        let aside = home.journal.set_aside("superseded").await?;
        tracing::warn!(
            "The quorum was recovered without this node. Its metadata log is now {}, and it rejoins",
            aside.display()
        );
        contents = home.replace(Contents::blank(NodeKey::new(node.id))).await?;
        node.key.set(contents.identity.key);
        node.charter.take();
        node.is_superseded.set(false);
    }
}

/// The directories have the cluster's id before Raft runs, so a node that lacks it has never held data.
async fn enrol(node: &Node, home: &Home, contents: &Contents) -> Result<(), QuorumError> {
    let charter = contents.identity.charter.clone().expect("it has found a cluster");
    home.data.adopt(charter.cluster).await?;
    node.cluster.set(Some(charter.cluster));
    node.charter.replace(Some(charter));
    node.changed.notify_all();
    home.write_properties(contents.identity.key).await;
    Ok(())
}

async fn be_member(node: &Rc<Node>, home: &mut Home, contents: Contents) -> Result<(), QuorumError> {
    let member = Rc::new(Member::start(node, contents).await?);
    node.member.replace(Some(member.clone()));
    node.changed.notify_all();
    let write = async {
        if let Err(error) = member.log.write_to(&mut home.journal).await {
            node.fail(error);
        }
    };
    let live = async {
        let ended = node.changed.until(|| node.has_failed() || node.is_superseded.get());
        if let Either::Right((error, _)) = select(pin!(ended), pin!(work(&member))).await {
            node.fail(error);
        }
        node.member.take();
        node.pool.clear();
        node.changed.notify_all();
        _ = member.raft.shutdown().await;
        member.log.close();
        node.changed.notify_all();
    };
    join(write, live).await;
    Ok(())
}

async fn work(member: &Member) -> QuorumError {
    let take_part = async {
        // Before any election: the others may belong to a later era, or to another cluster.
        let survey = match joining::survey(member).await {
            Ok(survey) => survey,
            Err(error) => return error,
        };
        let duties = [
            joining::run(member, survey).boxed_local(),
            async { election::run(member).await }.boxed_local(),
            async { voters::keep_house(member).await }.boxed_local(),
        ];
        select_all(duties).await.0
    };
    select(pin!(member.observe()), pin!(take_part)).await.factor_first().0
}
