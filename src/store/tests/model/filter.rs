//! Passes that drop batches at random, stop at random, and are sometimes given up.

use super::*;

pub fn applies_to(id: ReplicaId) -> bool {
    id.0 % 2 == 1
}

pub async fn filter(store: Rc<Store>, model: Rc<RefCell<Model>>, mut random: Rng) {
    loop {
        runtime::sleep(Duration::from_millis(random.choice([1, 20, 500]).unwrap())).await;
        if random.u8(..4) == 0 {
            store.seal();
        }
        let (mut pass, mut dropped) = (store.begin_pass().await, Vec::new());
        let ids: Vec<_> = model.borrow().replicas().into_keys().filter(|id| applies_to(*id)).collect();
        for id in ids {
            let Some(before) = model.borrow().replica(id) else { continue };
            // The batch at its end stays, whatever is truncated later.
            let Some(last) = before.batches.iter().rfind(|header| header.end() <= store.sealed_end(id)) else {
                continue;
            };
            // As with a high watermark, no start finds a log from before this.
            store.until_durable(store.end()).await;
            if !forbid_cuts(&model, id, before.cuts, last.end()) {
                continue;
            }
            let (offsets, mut asked) = (Offset(random.i64(0..=last.base_offset.0))..last.base_offset, Vec::new());
            let filter = async |found: Stored<'_>| {
                let Stored::Batch(header, bytes) = found else { panic!("damage") };
                match random.u8(..100) {
                    0 => Revision::Stop,
                    1..30 if before.batches.contains(header) => {
                        model.borrow_mut().drops.asked.insert(header.crc);
                        asked.push(*header);
                        Revision::Replace(Bytes::new())
                    }
                    30..40 => Revision::Replace(Bytes::copy_from_slice(bytes)),
                    _ => Revision::Keep,
                }
            };
            let reached = pass.rewrite(id, offsets, filter).await.unwrap();
            dropped.extend(asked.iter().filter(|header| header.end() <= reached).map(|header| (id, header.crc)));
        }
        if random.u8(..10) > 0 {
            let skipped = pass.install().await.unwrap();
            let installed = dropped.into_iter().filter(|(id, _)| !skipped.contains(id)).map(|(_, crc)| crc);
            model.borrow_mut().drops.installed.extend(installed);
        }
    }
}

/// In all the states that a start may find, since it was last cut.
fn forbid_cuts(model: &RefCell<Model>, id: ReplicaId, cuts: u32, below: Offset) -> bool {
    let model = &mut *model.borrow_mut();
    if model.replica(id).is_none_or(|replica| replica.cuts != cuts) {
        return false;
    }
    let replicas = model.history.iter_mut().rev().map_while(|(_, replicas)| replicas.get_mut(&id));
    for replica in replicas.take_while(|replica| replica.cuts == cuts && replica.whole_from < below) {
        Rc::make_mut(replica).whole_from = below;
    }
    true
}
