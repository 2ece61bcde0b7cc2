//! A consumer of some partitions, with or without a fetch session, that now and then seeks.
//! It reads from one broker at a time, which may be a follower.

use crate::{
    caller::Caller,
    dice::{self, magnitude, one_in, pick, within},
    run::{Run, succeeded},
    truth::AsOf,
};
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest,
        fetch_request::{FetchPartition, FetchTopic, ForgottenTopic},
        fetch_response::PartitionData,
    },
};
use penstock::{
    client::{ClientError, Connection},
    runtime,
    types::{BrokerId, PartitionKey},
};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// The first version with topic ids, which tell a topic's lives apart.
pub const VERSION_MIN: i16 = 13;

type Positions = BTreeMap<PartitionKey, i64>;

pub fn rack(number: i64) -> String {
    format!("rack-{number}")
}

pub async fn consume(run: Rc<Run>) {
    let (caller, mut positions) = (&mut Caller::new(&run), Positions::new());
    while run.goes_on().await {
        dice::pause(run.think_time).await;
        seek(&run, &mut positions);
        let keys: Vec<_> = positions.keys().copied().collect();
        if !keys.is_empty() && !visit(caller, pick(&keys), &mut positions).await {
            caller.back_off().await;
        }
    }
}

/// Reads for a while from a replica of `key`. False if that failed.
async fn visit(caller: &mut Caller, key: PartitionKey, positions: &mut Positions) -> bool {
    let Some(route) = caller.turn_to_leader(key).await else { return false };
    if one_in(3) {
        caller.broker = pick(&route.replicas);
    }
    let Some(connection) = caller.connection().await else { return false };
    let conversed = converse(caller, &connection, positions).await;
    let outcome = conversed.inspect_err(|error| assert!(error.is_retriable(), "protocol: {error}"));
    outcome.inspect(|_| caller.keep(connection)).unwrap_or(false)
}

/// False if it ends with an error for some partition.
async fn converse(caller: &mut Caller, connection: &Connection, all: &mut Positions) -> Result<bool, ClientError> {
    let (run, broker) = (&caller.run.clone(), caller.broker);
    let version = within(VERSION_MIN.into()..=connection.version::<FetchRequest>()?.into()) as i16;
    let (bytes_max, first_epoch) = (pick(&[1, 5000, 100_000, 1 << 20]), pick(&[-1, 0, 0]));
    let rack = if run.is_cluster() && one_in(3) { rack(within(0..=2)) } else { String::new() };
    let (mut id, mut epoch, mut in_session) = (0, first_epoch, Positions::new());
    for _ in 0..if run.is_cluster() { magnitude(16) } else { i64::MAX } {
        if !run.goes_on().await {
            break;
        }
        dice::pause(run.think_time * 2).await;
        seek(run, all);
        let mut positions = all.clone();
        positions.retain(|key, _| caller.route(*key).is_some_and(|route| route.replicas.contains(&broker)));
        let leader_epoch = |key| caller.route(key).map_or(-1, |route| route.epoch);
        let forgotten = in_session.keys().filter(|key| !positions.contains_key(key));
        let forgotten = forgotten
            .map(|key| ForgottenTopic::default().with_topic_id(key.topic.into()).with_partitions(vec![key.index]));
        let moved = positions.iter().filter(|(key, position)| in_session.get(key) != Some(position));
        let request = request(moved.map(|(key, position)| (*key, leader_epoch(*key), *position)), bytes_max)
            .with_rack_id(rack.clone().into())
            .with_forgotten_topics_data(forgotten.collect())
            .with_max_wait_ms(magnitude(100) as i32)
            .with_min_bytes(pick(&[0, 1, 1, 1, 10_000]))
            .with_session_id(id)
            .with_session_epoch(epoch);
        let asked: BTreeMap<_, _> =
            positions.keys().map(|&key| (key, run.as_of(key, broker, leader_epoch(key)))).collect();
        let response = connection.send_version(&request, version)?.await?;
        run.count(if id == 0 { "full fetches" } else { "incremental fetches" }, 1);
        (id, epoch, in_session) = match response.session_id {
            id if succeeded("Fetch", response.error_code) && id != 0 => (id, epoch + 1, positions),
            _ => (0, first_epoch, Positions::new()),
        };
        let mut is_served = true;
        for topic in &response.responses {
            for data in &topic.partitions {
                let key = PartitionKey { topic: topic.topic_id.into(), index: data.partition_index };
                let asked = *asked.get(&key).unwrap_or_else(|| panic!("protocol: {key} was not asked for"));
                let position = all.get_mut(&key).expect("it was asked for");
                let before = *position;
                if data.preferred_read_replica.0 >= 0 {
                    assert!(
                        run.broker_ids().contains(&BrokerId(data.preferred_read_replica.0)),
                        "protocol: no such replica"
                    );
                    run.count("fetches sent to another rack", 1);
                } else if !take_in(run, key, position, data, asked) {
                    caller.hinted(key, data.current_leader.leader_id.0, data.current_leader.leader_epoch);
                    is_served = false;
                } else if *position > before && caller.route(key).is_some_and(|route| route.leader != broker) {
                    run.count("reads from followers", 1);
                }
            }
        }
        if is_served {
            caller.progressed();
        } else if run.is_cluster() {
            return Ok(false);
        } else {
            runtime::sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(true)
}

/// Drops deleted partitions, and at times adds, drops or moves one.
fn seek(run: &Run, positions: &mut Positions) {
    let mut history = run.history.borrow_mut();
    let live = history.live_partitions();
    positions.retain(|key, _| live.contains(key) && !one_in(30));
    if !live.is_empty() && (positions.len() < 2 || one_in(4)) {
        let partition = history.partition(pick(&live));
        positions.insert(partition.key, within(0..=partition.high_watermark.known()));
    }
}

/// Each position comes with the leader epoch to insist on. They must be in order.
pub fn request(positions: impl Iterator<Item = (PartitionKey, i32, i64)>, bytes_max: i32) -> FetchRequest {
    let positions: Vec<_> = positions.collect();
    let topics = positions.chunk_by(|one, next| one.0.topic == next.0.topic).map(|positions| {
        let partition = |&(key, epoch, offset): &(PartitionKey, i32, i64)| {
            FetchPartition::default()
                .with_partition(key.index)
                .with_current_leader_epoch(epoch)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(bytes_max)
        };
        FetchTopic::default()
            .with_topic_id(positions[0].0.topic.into())
            .with_partitions(positions.iter().map(partition).collect())
    });
    FetchRequest::default().with_max_bytes(bytes_max * 3).with_topics(topics.collect())
}

/// Checks one partition's part of an answer, and moves `position` on. False if it is an error.
pub fn take_in(run: &Run, key: PartitionKey, position: &mut i64, data: &PartitionData, asked: AsOf) -> bool {
    let mut history = run.history.borrow_mut();
    let doomed = history.topics[&key.topic].doomed;
    let partition = history.partition(key);
    match ResponseError::try_from_code(data.error_code) {
        None => {
            let (start, stable, end) = (data.log_start_offset, data.last_stable_offset, data.high_watermark);
            assert!(start <= stable && stable <= end, "marks: {key} has {start}, {stable} and {end}");
            // As in Kafka, only ListOffsets waits for a new leader's marks.
            let asked = asked.filter(|_| !run.is_cluster());
            partition.told_high_watermark(end, asked);
            partition.told_log_start(start, asked, run.clock_peak_ms());
            let records = data.records.as_deref().unwrap_or_default();
            *position = partition.read(*position, records, end, run.clock_peak_ms());
            run.count("bytes read", records.len() as u64);
        }
        Some(ResponseError::OffsetOutOfRange) if doomed || asked.is_none() => return !run.is_cluster(),
        // No position is above a watermark that was once reported, so this one is below the log start.
        Some(ResponseError::OffsetOutOfRange) => {
            partition.told_gone_before(*position + 1, run.clock_peak_ms());
            *position = partition.log_start.known();
            run.count("fetches below the log start", 1);
        }
        Some(_) => return succeeded("Fetch", data.error_code),
    }
    true
}
