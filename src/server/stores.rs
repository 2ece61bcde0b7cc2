//! Opens the stores of all directories on their shards. A directory with one that does not open goes offline whole.

use super::dealing::{self, Dealt, Hand};
use crate::{
    config::Settings,
    mailbox::{Address, Mailbox},
    runtime::{self, fs},
    shard::{Found, Recovery, StorePlan, StoreSite},
    store::{Directories, Directory, DirectoryError, Slot, StoreError, Traffic},
    types::DirectoryId,
};
use futures_util::future::{Either, join_all, select, try_join_all};
use std::{pin::pin, rc::Rc, sync::Arc};

/// With less than this free, a directory makes do with the stores that it has.
const GROWTH_BYTES_MIN: u64 = 64 << 20;

/// Starts the shards. Gives the stores that are open, and the copies that they hold.
pub(super) async fn open(
    mailbox: &Mailbox,
    settings: &Settings,
    directories: &Directories,
) -> (Vec<StoreSite>, Vec<Found>) {
    let slots: Vec<&Slot> = directories.data().map(Rc::as_ref).collect();
    let plans = plan(&slots, settings);
    let open = async |(slot, plans): (&&Slot, &Vec<(Address, StorePlan)>)| {
        let Some(directory) = slot.directory() else { return };
        let (opened, offline) = (open_directory(mailbox, directory, plans), directories.until(|| !slot.is_online()));
        // A lone directory is waited for, since nothing could be served without it.
        let offline = async { if slots.len() > 1 { offline.await } else { std::future::pending().await } };
        match select(pin!(opened), pin!(offline)).await {
            Either::Left((Ok(()), _)) => {}
            Either::Left((Err(error), _)) => directories.fail(slot, error.into()),
            Either::Right(_) => directories.fail(slot, DirectoryError::Hung(slot.path.clone())),
        }
    };
    join_all(slots.iter().zip(&plans).map(open)).await;

    let (mut sites, mut paths) = (Vec::new(), vec![Vec::new(); settings.shards]);
    for (slot, plans) in slots.iter().zip(plans).filter(|(slot, _)| !slot.has_failed()) {
        for (shard, plan) in plans {
            sites.push(StoreSite { shard, store: paths[shard.number()].len(), directory: slot.id() });
            paths[shard.number()].push(plan.path);
        }
    }
    let shared: Arc<[StoreSite]> = sites.as_slice().into();
    let start = |(to, paths)| {
        let sites = shared.clone();
        mailbox.call(to, async move |recovery: Rc<Recovery>| {
            let (shard, found) = recovery.finish(sites, paths);
            let mailbox = shard.mailbox().clone();
            mailbox.provide(shard.clone());
            runtime::spawn(shard.run(move |directory, error| report(&mailbox, directory, error))).detach();
            found
        })
    };
    (sites, join_all(mailbox.shards().zip(paths).map(start)).await.concat())
}

/// For each directory, its stores in order, each with its shard.
fn plan(slots: &[&Slot], settings: &Settings) -> Vec<Vec<(Address, StorePlan)>> {
    let hand = |slot: &&Slot| Hand {
        device: slot.directory().and(slot.device.as_ref()).map(|device| device.id),
        is_rotational: settings.rotational.unwrap_or(slot.device.as_ref().is_some_and(|device| device.is_rotational)),
        stores: slot.directory().map_or(0, Directory::stores),
        has_room: slot.directory().is_some_and(|directory| {
            directory.stores() == 0 || !fs::space(&slot.path).is_ok_and(|space| space.free_bytes < GROWTH_BYTES_MIN)
        }),
    };
    let hands: Vec<_> = slots.iter().map(hand).collect();
    let (disks, mut plans) = (dealing::deal(&hands, settings.shards), vec![Vec::new(); slots.len()]);
    for disk in &disks {
        let traffic = Traffic::default();
        for &Dealt { directory, number, shard } in disk {
            let plan = StorePlan {
                path: slots[directory].directory().expect("it was dealt").store_path(number),
                is_new: number >= hands[directory].stores,
                is_rotational: hands[directory].is_rotational,
                traffic: traffic.clone(),
                stores_on_disk: disk.len(),
                stores_on_shard: disks.iter().flatten().filter(|dealt| dealt.shard == shard).count(),
            };
            plans[directory].push((Address::shard(shard), plan));
        }
    }
    plans
}

async fn open_directory(
    mailbox: &Mailbox,
    directory: &Directory,
    plans: &[(Address, StorePlan)],
) -> Result<(), StoreError> {
    directory.mark_running().await?;
    let open = |(shard, plan): (Address, StorePlan)| {
        mailbox.call(shard, async move |recovery: Rc<Recovery>| recovery.open_store(plan).await)
    };
    try_join_all(plans.iter().cloned().map(open)).await?;
    directory.complete(plans.len()).await
}

fn report(mailbox: &Mailbox, directory: DirectoryId, error: StoreError) {
    mailbox.send(Address::CONTROL, move |directories: Rc<Directories>| {
        let slot = directories.data().find(|slot| slot.id() == directory).expect("a store is in a data directory");
        directories.fail(slot, error.into());
    });
}
