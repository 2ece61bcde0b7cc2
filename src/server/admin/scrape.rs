//! Turns the threads' reports into the series of one scrape.

use super::{
    Admin,
    catalog::*,
    lag::Lag,
    page::Page,
    reports::{DirectoryReport, NodeReport, ShardReport},
};
use crate::{
    host::Usage,
    metrics::{HoldTotals, Latencies, Requests, STAGES, Tally},
    runtime::fs::Space,
    store::Figures,
};
use futures_util::future::join3;
use kafka_protocol::ResponseError;
use std::{collections::BTreeMap, time::Duration};

/// Two buckets for each doubling, and one.
const FINE: usize = 1;
const COARSE: usize = 2;

pub(super) async fn take(admin: &Admin) -> Page {
    let mut page = Page::default();
    add_process(&mut page, admin.started_at_ms);
    let Some(reports) = admin.reports.get() else {
        page.add(READY, &[], 0.0);
        return page;
    };
    let (survey, spaces, lag) = join3(reports.survey(), reports.spaces(), reports.lag()).await;
    page.add(READY, &[], survey.obstacle().is_none().into());
    for (number, reading) in survey.shards.iter().enumerate() {
        let number = number.to_string();
        page.add(SHARD_UP, &[("shard", &number)], (!reading.is_late).into());
        reading.answer.iter().for_each(|shard| add_shard(&mut page, &number, shard));
    }
    // A stuck shard counts with its last report, so that no sum falls.
    let shards = Vec::from_iter(survey.shards.iter().filter_map(|reading| reading.answer.as_deref()));
    if !shards.is_empty() {
        let tallies = Vec::from_iter(shards.iter().map(|shard| &shard.tally));
        add_requests(&mut page, &tallies);
        add_events(&mut page, &tallies);
    }
    add_holds(&mut page, &reports.holds.borrow());
    if let Some(node) = survey.node() {
        add_roles(&mut page, node);
        for directory in &node.directories {
            let space = spaces.iter().find(|(path, _)| *path == directory.path).map(|(_, space)| *space);
            add_directory(&mut page, directory, space, &shards);
        }
    }
    if let Some((age, lag)) = lag {
        add_lag(&mut page, age, &lag);
    }
    page
}

fn add_process(page: &mut Page, started_at_ms: i64) {
    let Usage { cpu_time, resident_bytes, open_files, open_files_max } = Usage::read();
    page.add(BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.add(START_TIME, &[], started_at_ms as f64 / 1e3);
    page.add(CPU, &[], cpu_time.as_secs_f64());
    for (family, value) in [(RESIDENT, resident_bytes), (OPEN_FILES, open_files), (OPEN_FILES_MAX, open_files_max)] {
        value.into_iter().for_each(|value| page.add(family, &[], value as f64));
    }
}

fn add_shard(page: &mut Page, number: &str, shard: &ShardReport) {
    let labels = [("shard", number)];
    page.add(SHARD_CPU, &labels, shard.cpu_time.as_secs_f64());
    page.add(SHARD_REQUESTS, &labels, shard.tally.requests().map(|it| it.total.count()).sum::<u64>() as f64);
    page.add(SHARD_CONNECTIONS, &labels, shard.connections as f64);
    page.add(SHARD_REPLICAS, &labels, shard.replicas as f64);
    page.add(APPENDED_RECORDS, &labels, shard.tally.appended_records as f64);
    page.add(APPENDED_BYTES, &labels, shard.tally.appended_bytes as f64);
    for (pool, used, total) in shard.pools {
        let labels = [("shard", number), ("pool", pool)];
        page.add(POOL_USED, &labels, used as f64);
        page.add(POOL_SIZE, &labels, total as f64);
    }
}

fn add_requests(page: &mut Page, tallies: &[&Tally]) {
    let mut by_key = BTreeMap::new();
    for requests in tallies.iter().flat_map(|tally| tally.requests()) {
        by_key.entry(requests.api as i16).or_insert_with(|| Requests::new(requests.api)).add(requests);
    }
    for requests in by_key.values() {
        let name = format!("{:?}", requests.api);
        let api = ("api", name.as_str());
        page.add(RECEIVED_BYTES, &[api], requests.received_bytes as f64);
        page.add(SENT_BYTES, &[api], requests.sent_bytes as f64);
        page.add_histogram(REQUEST_TIME, &[api], &requests.total, FINE);
        for (stage, latencies) in STAGES.into_iter().zip(&requests.stages) {
            page.add_histogram(STAGE_TIME, &[api, ("stage", stage)], latencies, COARSE);
        }
    }
}

fn add_events(page: &mut Page, tallies: &[&Tally]) {
    page.add(IN_SYNC_SHRINKS, &[], tallies.iter().map(|tally| tally.in_sync_shrinks as f64).sum());
    page.add(IN_SYNC_EXPANSIONS, &[], tallies.iter().map(|tally| tally.in_sync_expansions as f64).sum());
    page.add(THROTTLE_TIME, &[], tallies.iter().map(|tally| tally.held.as_secs_f64()).sum());
    let mut errors = BTreeMap::<i16, u64>::new();
    for (code, count) in tallies.iter().flat_map(|tally| &tally.produce_errors) {
        *errors.entry(*code).or_default() += count;
    }
    for (code, count) in errors {
        let name = ResponseError::try_from_code(code).map(|error| format!("{error:?}")).unwrap_or_default();
        page.add(PRODUCE_ERRORS, &[("error", &name)], count as f64);
    }
}

fn add_holds(page: &mut Page, holds: &HoldTotals) {
    for (client, time) in holds.iter() {
        page.add(CLIENT_THROTTLE_TIME, &[("user", &client.user), ("client_id", &client.id)], time.as_secs_f64());
    }
}

fn add_roles(page: &mut Page, node: &NodeReport) {
    if let Some(is_active) = node.is_active_controller {
        page.add(ACTIVE_CONTROLLER, &[], is_active.into());
    }
    if let Some(counts) = &node.partitions {
        page.add(LED, &[], counts.led as f64);
        page.add(UNDER_REPLICATED, &[], counts.under_replicated as f64);
        page.add(UNDER_MINIMUM, &[], counts.under_minimum as f64);
        page.add(OUT_OF_SYNC, &[], counts.out_of_sync as f64);
        page.add(LEADERLESS, &[], counts.leaderless as f64);
    }
}

fn add_directory(page: &mut Page, directory: &DirectoryReport, space: Option<Space>, shards: &[&ShardReport]) {
    let path = directory.path.to_string_lossy();
    let labels = [("dir", &*path)];
    page.add(DISK_ONLINE, &labels, directory.is_online.into());
    // Where a disk is not mounted, these would be another's.
    if let Some(space) = space.filter(|_| directory.is_online) {
        page.add(DISK_SIZE, &labels, space.total_bytes as f64);
        page.add(DISK_FREE, &labels, space.free_bytes as f64);
    }
    let stores = shards.iter().flat_map(|shard| &shard.stores).filter(|(id, _)| Some(*id) == directory.id);
    let stores: Vec<&Figures> = stores.map(|(_, figures)| figures).collect();
    if stores.is_empty() {
        return;
    }
    page.add(DISK_FULL, &labels, stores.iter().any(|store| store.is_full).into());
    page.add(DISK_WRITTEN, &labels, stores.iter().map(|store| store.written_bytes as f64).sum());
    page.add(DISK_DAMAGE, &labels, stores.iter().map(|store| store.damaged_spots as f64).sum());
    let mut commits = Latencies::default();
    stores.iter().flat_map(|store| &store.commit_times).for_each(|times| commits.add(times));
    page.add_histogram(DISK_COMMIT_TIME, &labels, &commits, FINE);
}

fn add_lag(page: &mut Page, age: Duration, lag: &Lag) {
    page.add(LAG_AGE, &[], age.as_secs_f64());
    page.add(LAG_OMITTED, &[], lag.omitted as f64);
    for ((group, topic), behind) in &lag.series {
        page.add(LAG, &[("group", group), ("topic", topic)], behind.records as f64);
    }
}
