//! Topic keys, and the broker keys that give them their defaults.

use super::{Class, Key, Kind::*, LONG_MAX, Range, ignored, key, refused};

pub(super) const NO_SEGMENTS: &str = "Partitions share one log of extents, so there are no segment files to tune";
pub(super) const NO_TIERS: &str = "There is no remote storage";
pub(super) const NO_GROUP_KINDS: &str = "Only classic consumer groups are served";

#[rustfmt::skip]
pub(super) fn keys() -> Vec<Key> {
    let honoured = vec![
        key("cleanup.policy", List).or("delete").one_of(&["compact", "delete"])
            .inherits(&["log.cleanup.policy"]).vital()
            .does("With `delete`, retention applies. With `compact`, records need keys, and only the newest of \
                   each key has to stay. Empty keeps everything."),
        key("delete.retention.ms", Long).or("86400000").min(0).inherits(&["log.cleaner.delete.retention.ms"]).vital()
            .does("How long a tombstone stays after the first compaction that kept it."),
        key("min.compaction.lag.ms", Long).or("0").min(0).inherits(&["log.cleaner.min.compaction.lag.ms"]).vital()
            .does("Younger records are not compacted, and supersede nothing yet."),
        key("max.compaction.lag.ms", Long).or(LONG_MAX).min(1).inherits(&["log.cleaner.max.compaction.lag.ms"]).vital()
            .does("A record of this age makes its partition due for compaction, whatever the dirty ratio."),
        key("min.cleanable.dirty.ratio", Double).or("0.5").between(0, 1).inherits(&["log.cleaner.min.cleanable.ratio"])
            .does("A partition is compacted when more than this share of its bytes has not been yet."),
        key("segment.bytes", Int).or("1073741824").min(1048576).inherits(&["log.segment.bytes"])
            .does("Compaction waits for no more new bytes than this. It has no other effect."),
        key("segment.ms", Long).or("604800000").min(1).inherits(&["log.roll.ms", "log.roll.hours"])
            .does("Compaction waits no longer than this for the current extent to fill. It has no other effect."),
        key("retention.ms", Long).or("604800000").min(-1)
            .inherits(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"]).vital()
            .does("How long records are kept, by their timestamps. -1 is for ever."),
        key("retention.bytes", Long).or("-1").inherits(&["log.retention.bytes"]).vital()
            .does("The size above which a partition's oldest records go. -1 is no limit."),
        key("max.message.bytes", Int).or("1048588").min(0).inherits(&["message.max.bytes"])
            .does("The largest batch accepted, as it was sent."),
        key("max.decompressed.message.bytes", Int).or("2147483639").between(1, 2147483639)
            .inherits(&["max.decompressed.message.bytes"])
            .does("The most that compressed records may expand to."),
        key("message.timestamp.type", String).or("CreateTime").one_of(&["CreateTime", "LogAppendTime"])
            .inherits(&["log.message.timestamp.type"])
            .does("Whether records carry the producer's time or the broker's."),
        key("message.timestamp.before.max.ms", Long).or(LONG_MAX).min(0)
            .inherits(&["log.message.timestamp.before.max.ms"])
            .does("How far a producer's timestamp may lie behind the broker's clock."),
        key("message.timestamp.after.max.ms", Long).or("3600000").min(0)
            .inherits(&["log.message.timestamp.after.max.ms"])
            .does("How far a producer's timestamp may lie ahead of the broker's clock."),
        key("durability", String).or("synced").one_of(&["synced", "buffered"]).inherits(&["durability"]).vital()
            .does("With `synced`, a replica counts once it has synced the batch. With `buffered` it counts once \
                   its write has completed, and `acks=1` means the leader alone. Internal topics are always synced."),
        key("flush.messages", Long).or(LONG_MAX).min(1).inherits(&["log.flush.interval.messages"])
            .does("Always met: any limit makes the topic `synced`, whatever `durability` says."),
        key("flush.ms", Long).or(LONG_MAX).min(0)
            .inherits(&["log.flush.interval.ms", "log.flush.scheduler.interval.ms"])
            .does("Always met, as `flush.messages` is."),
        key("min.insync.replicas", Int).min(1).inherits(&["min.insync.replicas"]).vital()
            .does("With fewer replicas in sync, writes are refused. It counts for no more than the partition's \
                   replicas. By default 2 with three or more replicas, else 1."),
        key("unclean.leader.election.enable", Boolean).or("false").inherits(&["unclean.leader.election.enable"])
            .does("Whether a partition with no safe candidate takes the best log that is left, which can lose \
                   acknowledged records."),
        key("leader.replication.throttled.replicas", List).or("").range(Range::Replicas)
            .does("The leaders that `leader.replication.throttled.rate` applies to."),
        key("follower.replication.throttled.replicas", List).or("").range(Range::Replicas)
            .does("The followers that `follower.replication.throttled.rate` applies to."),
    ];
    let all = [
        honoured,
        ignored(
            NO_SEGMENTS,
            &[
                key("segment.jitter.ms", Long)
                    .or("0")
                    .min(0)
                    .inherits(&["log.roll.jitter.ms", "log.roll.jitter.hours"]),
                key("segment.index.bytes", Int).or("10485760").min(4).inherits(&["log.index.size.max.bytes"]),
                key("index.interval.bytes", Int).or("4096").min(0).inherits(&["log.index.interval.bytes"]),
                key("file.delete.delay.ms", Long).or("60000").min(0).inherits(&["log.segment.delete.delay.ms"]),
                key("preallocate", Boolean).or("false").inherits(&["log.preallocate"]),
                key("internal.segment.bytes", Int).hidden(),
            ],
        ),
        ignored(
            "The broker compresses nothing itself",
            &[
                key("compression.gzip.level", Int)
                    .or("-1")
                    .range(Range::BetweenOrUnset(1, 9))
                    .inherits(&["compression.gzip.level"]),
                key("compression.lz4.level", Int).or("9").between(1, 17).inherits(&["compression.lz4.level"]),
                key("compression.zstd.level", Int).or("3").between(-131072, 22).inherits(&["compression.zstd.level"]),
            ],
        ),
        ignored(
            NO_TIERS,
            &[
                key("local.retention.ms", Long).or("-2").min(-2).inherits(&["log.local.retention.ms"]),
                key("local.retention.bytes", Long).or("-2").min(-2).inherits(&["log.local.retention.bytes"]),
                key("remote.copy.lag.ms", Long).or("0").min(-1).inherits(&["log.remote.copy.lag.ms"]),
                key("remote.copy.lag.bytes", Long).or("-1").min(-1).inherits(&["log.remote.copy.lag.bytes"]),
                key("remote.log.copy.disable", Boolean).or("false"),
                key("remote.log.delete.on.disable", Boolean).or("false"),
            ],
        ),
        ignored(NO_GROUP_KINDS, &[key("errors.deadletterqueue.group.enable", Boolean).or("false")]),
        refused(
            "batches are stored as the producer compressed them, so set the codec on the producer",
            &[key("compression.type", String)
                .or("producer")
                .one_of(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"])
                .inherits(&["compression.type"])],
        ),
        refused(super::refused::NO_REMOTE_STORAGE, &[key("remote.storage.enable", Boolean).or("false")]),
    ];
    all.concat().into_iter().map(Key::dynamic).collect()
}

/// A topic key's first synonym is its twin on the broker. Further ones cannot be changed at run time, and the last
/// of them holds the default.
pub(super) fn broker_keys() -> Vec<Key> {
    const MINUTE: i64 = 60_000;
    const HOUR: i64 = 60 * MINUTE;
    let fallbacks = [
        Key { scale: MINUTE, ..key("log.retention.minutes", Int) },
        Key { scale: HOUR, ..key("log.retention.hours", Int).or("168") },
        Key { scale: HOUR, ..key("log.roll.hours", Int).or("168").min(1) },
        Key { scale: HOUR, ..key("log.roll.jitter.hours", Int).or("0").min(0) },
        key("log.flush.scheduler.interval.ms", Long).or(LONG_MAX),
    ];
    let mut rows = Vec::new();
    for topic in keys() {
        let Some((&name, others)) = topic.synonyms.split_first() else { continue };
        let class = match topic.class {
            Class::Honoured(_) => Class::Honoured("The default for topics."),
            class => class,
        };
        rows.push(Key { name, class, default: topic.default.filter(|_| others.is_empty()), ..topic });
        let others = fallbacks.iter().filter(|key| others.contains(&key.name));
        rows.extend(others.map(|key| Key { class, vital: topic.vital, synonyms: topic.synonyms, ..*key }));
    }
    rows
}
