//! Random calls, made on a store and on its model alike.

use super::*;

const REPLICAS_MAX: usize = 5;

pub async fn work(store: Rc<Store>, model: Rc<RefCell<Model>>, mut random: Rng) {
    let buffered_percent = random.choice([0, 0, 50, 100]).unwrap();
    let pause_percent = random.choice([3, 20, 60]).unwrap();
    loop {
        let mut replicas = model.borrow().replicas();
        let id = random.choice(replicas.keys().copied());
        match id {
            Some(id) if random.u8(..100) == 0 => {
                store.delete_replica(id);
                replicas.remove(&id);
            }
            Some(id) if replicas.len() == REPLICAS_MAX || random.u8(..10) > 0 => {
                let buffered = random.u8(..100) < buffered_percent;
                change(&store, id, Rc::make_mut(replicas.get_mut(&id).unwrap()), buffered, &mut random);
            }
            _ => {
                let id = store.state.borrow().next_replica;
                replicas.insert(store.create_replica(key_of(id), 0), Rc::default());
            }
        }
        model.borrow_mut().history.push((store.end(), replicas));
        if let Some(id) = id {
            check(&store, &model, id, &mut random).await;
        }
        if random.u8(..100) < pause_percent {
            match random.u8(..100) {
                0 => runtime::sleep(Duration::from_millis(random.choice([1500, 1500, 59_999]).unwrap())).await,
                1..10 => store.until_durable(store.end()).await,
                10..50 => store.until_written(store.end()).await,
                _ => runtime::sleep(Duration::from_micros(random.u64(..1000))).await,
            }
        }
    }
}

fn change(store: &Store, id: ReplicaId, replica: &mut Replica, buffered: bool, random: &mut Rng) {
    let start = store.log_start(id);
    replica.batches.retain(|header| header.end() > start);
    let cuttable = replica.batches.iter().filter(|header| header.base_offset >= replica.whole_from).count();
    let within = |random: &mut Rng| Offset(random.i64(replica.start.0..=replica.end.0));
    match random.u8(..100) {
        0..5 if cuttable > 0 => {
            let depth = random.choice([3, 10, 1000]).unwrap().min(cuttable);
            let end = replica.batches[replica.batches.len() - random.usize(1..=depth)].base_offset;
            store.truncate(id, end);
            replica.cut(end);
            replica.state.truncated(end);
        }
        5..7 => {
            let start = Offset(random.i64(0..replica.end.0 + 20));
            replica.state = OwnerState(random.u64(..));
            store.restart(id, start, &replica.state.0.to_le_bytes().repeat(random.usize(1..500)));
            (replica.start, replica.batches, replica.whole_from) = (start, Vec::new(), Offset(0));
            replica.cut(start);
        }
        7..11 => {
            replica.start = within(random);
            store.move_log_start(id, replica.start);
        }
        11..16 => {
            replica.committed = replica.start..within(random);
            store.note_committed(id, replica.committed.clone());
        }
        _ => {
            let bytes = if random.u8(..) == 0 { OPTIONS.extent_bytes as usize } else { random.usize(..2500) };
            let mut builder = Builder::default();
            builder.push(random.i64(0..TIME_MAX), Some(&random.u64(..).to_le_bytes()), Some(&vec![7; bytes]));
            builder.push(0, None, None);
            let batch = builder.finish();
            let begins_below = replica.batches.is_empty() && replica.end > Offset(0) && random.bool();
            let header = batch.header_at(Offset(replica.end.0 - i64::from(begins_below)), LeaderEpoch(1));
            store.append(id, &header, batch.bytes(), buffered);
            replica.batches.push(header);
            replica.end = header.end();
            replica.state.appended(&header);
        }
    }
}

async fn check(store: &Rc<Store>, model: &Rc<RefCell<Model>>, id: ReplicaId, random: &mut Rng) {
    let Some(replica) = model.borrow().replica(id) else { return };
    replica.check_marks(store, id);
    match random.u8(..100) {
        0 => replica.check_batches(store, id, model, random).await,
        1..3 if !filter::applies_to(id) => replica.check_times(store, id, random.i64(0..TIME_MAX)).await,
        3..10 => {
            replica.check_retention(store, id, random.i64(0..TIME_MAX), random.u64(1..40_000), &model.borrow().drops)
        }
        10..20 => runtime::spawn(read_meanwhile(store.clone(), model.clone(), id, random.fork())).detach(),
        _ => {}
    }
}

/// The work goes on while this waits for the disk.
async fn read_meanwhile(store: Rc<Store>, model: Rc<RefCell<Model>>, id: ReplicaId, mut random: Rng) {
    let Some(before) = model.borrow().replica(id).filter(|replica| replica.start < replica.end) else { return };
    let from = Offset(random.i64(before.start.0..before.end.0));
    let limit = Limit { bytes: random.usize(..10_000), at_least_one: true };
    let pieces = store.read(id, from..before.end, limit).await.unwrap();
    match model.borrow().replica(id).filter(|after| after.cuts == before.cuts) {
        None => assert!(pieces.is_empty()),
        Some(after) if pieces.is_empty() => assert!(from < after.start),
        Some(_) => _ = before.check_read(from, &pieces, &model.borrow().drops),
    }
}
