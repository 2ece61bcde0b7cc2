//! A consumer of some partitions, with or without a fetch session, that now and then seeks.

use crate::{
    dice::{self, magnitude, one_in, pick, within},
    run::{Run, succeeded},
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
    runtime::{self, Instant},
    types::PartitionKey,
};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// The first version with topic ids, which tell a topic's lives apart.
pub const VERSION_MIN: i16 = 13;

type Positions = BTreeMap<PartitionKey, i64>;

pub async fn consume(run: Rc<Run>) {
    let mut positions = Positions::new();
    while run.goes_on().await {
        if let Err(error) = converse(&run, &run.connect().await, &mut positions).await {
            assert!(error.is_retriable(), "protocol: {error}");
        }
    }
}

async fn converse(run: &Run, connection: &Connection, positions: &mut Positions) -> Result<(), ClientError> {
    let version = within(VERSION_MIN.into()..=connection.version::<FetchRequest>()?.into()) as i16;
    let (bytes_max, first_epoch) = (pick(&[1, 5000, 100_000, 1 << 20]), pick(&[-1, 0, 0]));
    let (mut id, mut epoch, mut in_session) = (0, first_epoch, Positions::new());
    while run.goes_on().await {
        dice::pause(run.think_time * 2).await;
        seek(run, positions);
        let forgotten = in_session.keys().filter(|key| !positions.contains_key(key));
        let forgotten = forgotten
            .map(|key| ForgottenTopic::default().with_topic_id(key.topic.into()).with_partitions(vec![key.index]));
        let moved = positions.iter().filter(|(key, position)| in_session.get(key) != Some(position));
        let request = request(moved.map(|(key, position)| (*key, *position)), bytes_max)
            .with_forgotten_topics_data(forgotten.collect())
            .with_max_wait_ms(magnitude(100) as i32)
            .with_min_bytes(pick(&[0, 1, 1, 1, 10_000]))
            .with_session_id(id)
            .with_session_epoch(epoch);
        let asked = runtime::now();
        let response = connection.send_version(&request, version)?.await?;
        run.count(if id == 0 { "full fetches" } else { "incremental fetches" }, 1);
        (id, epoch, in_session) = match response.session_id {
            id if succeeded("Fetch", response.error_code) && id != 0 => (id, epoch + 1, positions.clone()),
            _ => (0, first_epoch, Positions::new()),
        };
        for topic in &response.responses {
            for data in &topic.partitions {
                let key = PartitionKey { topic: topic.topic_id.into(), index: data.partition_index };
                let position = positions.get_mut(&key).unwrap_or_else(|| panic!("protocol: {key} was not asked for"));
                if !take_in(run, key, position, data, asked) {
                    succeeded("Fetch", data.error_code);
                    runtime::sleep(Duration::from_millis(5)).await;
                }
            }
        }
    }
    Ok(())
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

/// The positions must be in order.
pub fn request(positions: impl Iterator<Item = (PartitionKey, i64)>, bytes_max: i32) -> FetchRequest {
    let positions: Vec<_> = positions.collect();
    let topics = positions.chunk_by(|one, next| one.0.topic == next.0.topic).map(|positions| {
        let partition = |&(key, offset): &(PartitionKey, i64)| {
            FetchPartition::default()
                .with_partition(key.index)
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
pub fn take_in(run: &Run, key: PartitionKey, position: &mut i64, data: &PartitionData, asked: Instant) -> bool {
    let mut history = run.history.borrow_mut();
    let doomed = history.topics[&key.topic].doomed;
    let partition = history.partition(key);
    match ResponseError::try_from_code(data.error_code) {
        None => {
            let (start, stable, end) = (data.log_start_offset, data.last_stable_offset, data.high_watermark);
            assert!(start <= stable && stable <= end, "marks: {key} has {start}, {stable} and {end}");
            partition.told_high_watermark(end, asked);
            partition.told_log_start(start, asked, run.clock_peak_ms());
            let records = data.records.as_deref().unwrap_or_default();
            *position = partition.read(*position, records, end);
            run.count("bytes read", records.len() as u64);
        }
        // No position is above a watermark that was once reported, so this one is below the log start.
        Some(ResponseError::OffsetOutOfRange) if !doomed => {
            partition.told_gone_before(*position + 1, run.clock_peak_ms());
            *position = partition.log_start.known();
            run.count("fetches below the log start", 1);
        }
        Some(ResponseError::OffsetOutOfRange) => {}
        Some(_) => return false,
    }
    true
}
