//! Broker keys that take effect, other than the defaults for topics. All but the dynamic ones are read at start.

use super::{INT_MAX, Key, Kind::*, LONG_MAX, key};

#[rustfmt::skip]
pub(super) fn keys() -> Vec<Key> {
    vec![
        key("node.id", Int).or("1").min(0).vital()
            .does("This node's id, which is required in a cluster. A data directory keeps the id it was made with."),
        key("broker.id", Int).or("-1").min(-1).vital().does("The older name of `node.id`."),
        key("broker.rack", String).does("Replicas are spread over racks, and consumers can read from their own."),
        key("process.roles", List).or("broker,controller").one_of(&["broker", "controller"]).vital()
            .does("A broker stores partitions and serves clients. A controller keeps the cluster's metadata."),
        key("controller.quorum.voters", List).or("").vital()
            .does("The controllers that found the cluster, as `id@host:port`. A controller must be among them."),
        key("controller.quorum.bootstrap.servers", List).or("").vital()
            .does("The same as `host:port`, used when `controller.quorum.voters` is not set. A controller that is \
                   not among them only joins."),
        key("log.dirs", List).vital()
            .does("The data directories, one for each disk, created if they are missing. See [disks.md](disks.md)."),
        key("log.dir", List).or("data").vital().does("Used when `log.dirs` is not set."),
        key("metadata.log.dir", String).vital().does("Where the metadata log is kept, if not in one of `log.dirs`."),
        key("listeners", List).or("PLAINTEXT://127.0.0.1:9092").vital()
            .does("Where to listen, as `NAME://host:port`. No host means every interface, and port 0 a free \
                   port. With only `advertised.listeners` set, the default is `PLAINTEXT://:9092`."),
        key("advertised.listeners", List).vital()
            .does("The addresses that clients are told to use. By default a listener's own, or the host's name \
                   if it listens on every interface."),
        key("listener.security.protocol.map", String)
            .or("SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT").vital()
            .does("Each listener's protocol, as `NAME:PROTOCOL`. Every listener in use must be `PLAINTEXT`."),
        key("controller.listener.names", List).vital()
            .does("The listeners that are not for clients. A controller opens the first, for the quorum and for \
                   brokers' sessions."),
        key("inter.broker.listener.name", String).vital()
            .does("The listener that other brokers replicate to. By default `PLAINTEXT`, or else the first."),
        key("admin.listener", String)
            .does("Where to serve [metrics and health checks](monitoring.md) over HTTP, as `host:port`, or `off`. By \
                   default on loopback, 808 above the first listener's port."),
        key("controller.quorum.election.timeout.ms", Int).or("1000").min(10)
            .does("About how long the voters wait for a silent active controller before they elect another."),
        key("broker.session.timeout.ms", Int).or("3000").min(2)
            .does("How long the controller waits for a silent broker before it moves that broker's leaders."),
        key("broker.heartbeat.interval.ms", Int).or("500").min(1).does("How often a broker reports to the controller."),
        key("log.dir.failure.timeout.ms", Long).or("30000").min(1)
            .does("How long a broker tries to tell the controller of an offline directory. Then it exits, if it \
                   leads partitions there that another broker could take."),
        key("cordoned.log.dirs", List).or("").dynamic().vital()
            .does("The entries of `log.dirs` that take no new replicas, or `*` for all. It can be changed at run \
                   time, for one broker at a time."),
        key("controlled.shutdown.enable", Boolean).or("true")
            .does("Whether a broker hands its partitions to other leaders before it stops."),
        key("auto.leader.rebalance.enable", Boolean).or("true")
            .does("Whether the controller moves leadership back to each partition's first replica."),
        key("leader.imbalance.check.interval.seconds", Long).or("300").min(1).does("How often it does so."),
        key("replica.lag.time.max.ms", Long).or("30000").min(1)
            .does("How long a follower may stay behind before it leaves the in-sync replicas."),
        key("replica.stall.time.max.ms", Long).or("2000").min(1)
            .does("The same for a follower that makes no progress at all, if `min.insync.replicas` remain without it."),
        key("replica.high.watermark.checkpoint.interval.ms", Long).or("5000").min(1)
            .does("How often a replica notes its high watermark on disk."),
        key("replica.socket.zero.copy", Boolean).or("false")
            .does("Whether batches go to followers with io_uring's zero-copy send. It saves nothing on loopback."),
        key("replica.selector.class", String)
            .does("With `org.apache.kafka.common.replica.RackAwareReplicaSelector`, a consumer that sets \
                   `client.rack` reads from an in-sync replica in that rack."),
        key("leader.replication.throttled.rate", Long).or(LONG_MAX).min(0).dynamic().hidden()
            .does("The bytes a second that throttled leaders send to replicas that are not in sync. It can be \
                   changed at run time."),
        key("follower.replication.throttled.rate", Long).or(LONG_MAX).min(0).dynamic().hidden()
            .does("The bytes a second that throttled followers receive while they are not in sync. It can be \
                   changed at run time."),
        key("replica.alter.log.dirs.io.max.bytes.per.second", Long).or(LONG_MAX).min(0).dynamic().hidden()
            .does("The bytes a second that all moves between this broker's directories and stores may copy. It can \
                   be changed at run time."),
        key("feature.level.max", Short).min(1)
            .does("Makes the node behave as a release that knows no higher feature level, to rehearse an upgrade."),
        key("config.providers", List).or("").does("Names for the providers that `${name:path:key}` may use."),
        key("shards", Int).between(1, 256)
            .does("How many threads serve clients and store data. By default one for each core that the CPU \
                   mask and the cgroup allow."),
        key("memory.bytes", Long).min(1)
            .does("The memory budget of the whole process, at least 32 MiB a shard. By default a quarter of the \
                   host's or cgroup's memory, and at most 1 GiB a shard."),
        key("store.extent.bytes", Int).or("67108864").between(65536, 1 << 30)
            .does("The size of a store's files, which is the unit in which space is reused. A multiple of 4096."),
        key("store.spare.extents", Int).or("4").min(2).does("How many empty extents a store keeps for reuse."),
        key("store.rotational", String).or("auto").one_of(&["auto", "true", "false"])
            .does("Whether the data disks rotate. With `auto` the kernel says, and a virtual disk counts as flash."),
        key("store.padding.bytes.per.second", Long).or("67108864").min(4096)
            .does("How much padding small commits may write to a disk before they are spaced out to spare it."),
        key("store.balance.enable", Boolean).or("true")
            .does("Whether replicas move by themselves off a store that is much hotter or fuller than another."),
        key("store.balance.interval.ms", Int).or("60000").min(1)
            .does("How often the stores are compared. An imbalance must last for eleven intervals."),
        key("store.balance.hot.bytes.per.second", Long).or("16777216").min(1)
            .does("A shard or disk that writes less is never too hot."),
        key("store.scrub.interval.ms", Long).or("604800000").between(0, 1 << 40)
            .does("How often every stored batch is read and checked, with spare bandwidth. 0 turns that off."),
        key("socket.request.max.bytes", Int).or("104857600").min(1)
            .does("The largest request. A larger one closes its connection."),
        key("fetch.max.bytes", Int).or("57671680").min(1024)
            .does("The most record bytes in one fetch reply, unless its first batch is larger."),
        key("socket.send.buffer.bytes", Int).or("-1")
            .does("Each connection's send buffer. -1 lets the kernel size it."),
        key("socket.receive.buffer.bytes", Int).or("-1")
            .does("Each connection's receive buffer. -1 lets the kernel size it."),
        key("connections.max.idle.ms", Long).or("600000")
            .does("How long a silent connection stays open. Negative is for ever."),
        key("max.connections", Int).or(INT_MAX).min(0).does("The most client connections."),
        key("max.connections.per.ip", Int).or(INT_MAX).min(0).vital().does("The most connections from one address."),
        key("max.connections.per.ip.overrides", String).or("").vital()
            .does("Other limits for some addresses, as a list of `address:count`. Host names are not looked up."),
        key("max.connection.creation.rate", Int).or(INT_MAX).min(1).dynamic()
            .does("The new client connections a second that the broker serves. It can be changed at run time."),
        key("quota.producer.default", Long).or(LONG_MAX).min(1).dynamic().hidden()
            .does("The bytes a second that each client id may produce, if no other [quota](quotas.md) applies. It \
                   can be changed at run time."),
        key("quota.consumer.default", Long).or(LONG_MAX).min(1).dynamic().hidden().does("The same for fetching."),
        key("quota.window.size.seconds", Int).or("1").min(1)
            .does("How many seconds of an unused quota a client may save up. It is also the longest delay for \
                   `request_percentage`."),
        key("controller.quota.window.num", Int).or("11").min(1)
            .does("How many windows of an unused `controller_mutation_rate` a client may save up."),
        key("controller.quota.window.size.seconds", Int).or("1").min(1).does("The length of such a window."),
        key("auto.create.topics.enable", Boolean).or("true")
            .does("Whether asking for an unknown topic's metadata may create it."),
        key("delete.topic.enable", Boolean).or("true").vital().does("Whether topics may be deleted."),
        key("num.partitions", Int).or("1").min(1).does("The partitions of a topic that is created without a count."),
        key("default.replication.factor", Int).between(1, 32767).vital()
            .does("The replicas of a topic that is created without a count. By default 3, or the number of \
                   brokers if that is smaller."),
        key("log.retention.check.interval.ms", Long).or("300000").min(1).does("How often retention is applied."),
        key("log.cleaner.backoff.ms", Long).or("15000").min(0).dynamic()
            .does("How often compaction looks at the partitions that have new records."),
        key("log.cleaner.enable", Boolean).or("true").vital()
            .does("With `false`, nothing is compacted, and `__consumer_offsets` grows for ever."),
        key("log.cleaner.threads", Int).or("1").min(0).dynamic()
            .does("0 turns compaction off too. Any other number means that each shard compacts its own partitions."),
        key("producer.id.expiration.ms", Int).or("86400000").min(1)
            .does("How long a partition remembers a silent idempotent producer."),
        key("offsets.topic.num.partitions", Int).or("50").min(1)
            .does("The partitions of `__consumer_offsets`, when it is first created."),
        key("offsets.topic.replication.factor", Short).min(1).vital()
            .does("Its replicas. If set, groups wait until there are that many brokers. By default 3, or the \
                   number of brokers if that is smaller."),
        key("offsets.retention.minutes", Int).or("10080").min(1).vital()
            .does("How long the offsets of an empty group are kept."),
        key("offsets.retention.check.interval.ms", Long).or("600000").min(1)
            .does("How often expired offsets are removed."),
        key("offset.metadata.max.bytes", Int).or("4096").min(0)
            .does("The longest text that may be committed with an offset."),
        key("group.initial.rebalance.delay.ms", Int).or("3000").min(0)
            .does("How long a new group waits for more members."),
        key("group.min.session.timeout.ms", Int).or("6000").min(0)
            .does("The shortest session timeout that a member may ask for."),
        key("group.max.session.timeout.ms", Int).or("1800000").min(0)
            .does("The longest session timeout that a member may ask for."),
        key("group.max.size", Int).or(INT_MAX).min(1).does("The most members in one group."),
    ]
}
