//! Every metric, with its meaning. `docs/monitoring.md` lists them too, and a test compares it with a scrape.

#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
}

const fn family(name: &'static str, help: &'static str) -> Family {
    Family { name, help }
}

pub const READY: Family = family("penstock_ready", "1 if /ready would answer 200");
pub const ACTIVE_CONTROLLER: Family =
    family("penstock_controller_active", "1 on the active controller, and 0 on the other controllers");
pub const BUILD: Family = family("penstock_build_info", "Always 1");
pub const START_TIME: Family = family("process_start_time_seconds", "When the node started, in seconds since 1970");
pub const CPU: Family = family("process_cpu_seconds_total", "CPU time of all threads");
pub const RESIDENT: Family = family("process_resident_memory_bytes", "Resident memory");
pub const OPEN_FILES: Family = family("process_open_fds", "Open descriptors");
pub const OPEN_FILES_MAX: Family = family("process_max_fds", "The limit on open descriptors");

pub const REQUEST_TIME: Family =
    family("penstock_request_seconds", "Time from a request's arrival until its reply is sent");
pub const STAGE_TIME: Family = family("penstock_request_stage_seconds", "Time of a request in each stage");
pub const RECEIVED_BYTES: Family = family("penstock_request_bytes_total", "Bytes of the requests that were answered");
pub const SENT_BYTES: Family = family("penstock_response_bytes_total", "Bytes of their replies");
pub const PRODUCE_ERRORS: Family =
    family("penstock_produce_errors_total", "Partitions that a Produce reply gave an error");
pub const THROTTLE_TIME: Family =
    family("penstock_throttle_seconds_total", "Time for which quotas have held connections");
pub const CLIENT_THROTTLE_TIME: Family =
    family("penstock_client_throttle_seconds_total", "Time for which quotas have held one client's connections");

pub const SHARD_UP: Family = family("penstock_shard_up", "0 if the shard has not answered for a second");
pub const SHARD_CPU: Family = family("penstock_shard_cpu_seconds_total", "CPU time of the shard's thread");
pub const SHARD_REQUESTS: Family = family("penstock_shard_requests_total", "Requests that the shard has answered");
pub const SHARD_CONNECTIONS: Family =
    family("penstock_shard_connections", "Open connections, from clients and brokers");
pub const SHARD_REPLICAS: Family = family("penstock_shard_replicas", "Replicas that the shard owns");
pub const APPENDED_RECORDS: Family =
    family("penstock_appended_records_total", "Records appended as leader, to internal topics too");
pub const APPENDED_BYTES: Family = family("penstock_appended_bytes_total", "Bytes of the batches appended as leader");
pub const POOL_USED: Family = family("penstock_shard_pool_used_bytes", "Memory in use for requests and replies");
pub const POOL_SIZE: Family = family("penstock_shard_pool_size_bytes", "The use at which clients have to wait");

pub const DISK_ONLINE: Family = family("penstock_disk_online", "0 if the directory has failed or hangs");
pub const DISK_FULL: Family =
    family("penstock_disk_full", "1 if a store there refuses writes, for lack of space or of memory for its index");
pub const DISK_SIZE: Family = family("penstock_disk_size_bytes", "Size of the file system");
pub const DISK_FREE: Family =
    family("penstock_disk_free_bytes", "Free space on the file system, which leaves out spare extents");
pub const DISK_WRITTEN: Family =
    family("penstock_disk_written_bytes_total", "Bytes of the log, with padding and without the cleaner's copies");
pub const DISK_COMMIT_TIME: Family =
    family("penstock_disk_commit_seconds", "Time to write a frame, and to sync it unless topics are buffered");
pub const DISK_DAMAGE: Family =
    family("penstock_disk_damaged_ranges", "Ranges of offsets that were found damaged and are not mended yet");

pub const LED: Family = family("penstock_led_partitions", "Partitions that this broker leads");
pub const UNDER_REPLICATED: Family = family(
    "penstock_under_replicated_partitions",
    "Led partitions with fewer replicas in sync than their replication factor",
);
pub const UNDER_MINIMUM: Family =
    family("penstock_under_min_isr_partitions", "Led partitions with fewer replicas in sync than min.insync.replicas");
pub const OUT_OF_SYNC: Family = family("penstock_out_of_sync_replicas", "This broker's replicas that are not in sync");
pub const LEADERLESS: Family =
    family("penstock_leaderless_partitions", "Partitions of the whole cluster that have no leader");
pub const IN_SYNC_SHRINKS: Family =
    family("penstock_isr_shrinks_total", "Times that a follower left the in-sync replicas of a led partition");
pub const IN_SYNC_EXPANSIONS: Family =
    family("penstock_isr_expansions_total", "Times that a follower joined the in-sync replicas of a led partition");

pub const LAG: Family =
    family("penstock_consumer_lag_records", "High watermarks less committed offsets, summed over partitions");
pub const LAG_OMITTED: Family =
    family("penstock_consumer_lag_omitted_offsets", "Committed offsets that the lag leaves out");
pub const LAG_AGE: Family = family("penstock_consumer_lag_age_seconds", "How long ago the lag was measured");
