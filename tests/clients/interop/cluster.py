"""Kafka's tools for running a cluster, against three nodes and a fourth that comes and goes."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka.admin._metadata import PartitionMetadata
from confluent_kafka.cimpl import NewTopic

from .brokers import Broker, free_port
from .clients import JAVA, KCAT
from .processes import background, expect, run, wait_until
from .tools import expect_refusal, tool

FOUNDERS = (1, 2, 3)
NEWCOMER = 4
FEATURE = "penstock.metadata.version"


class Cluster:
    """Node `n` has both roles and is in `rack-n`. Tools talk to node 3, which no check stops for long."""

    def __init__(self, home: Path, binary: Path) -> None:
        self.nodes = {number: Broker.penstock(home / f"node-{number}", binary) for number in (*FOUNDERS, NEWCOMER)}
        self.entry = self.nodes[3]
        controllers = {number: f"127.0.0.1:{free_port()}" for number in self.nodes}
        for number, node in self.nodes.items():
            node.settings |= {
                "node.id": str(number),
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{node.address},CONTROLLER://{controllers[number]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.bootstrap.servers": ",".join(controllers[each] for each in FOUNDERS),
                "broker.rack": f"rack-{number}",
                "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
                "auto.leader.rebalance.enable": "false",
                "shards": "1",
                "memory.bytes": str(256 << 20),
                "feature.level.max": "1",
            }

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            for number in FOUNDERS:
                stack.enter_context(self.nodes[number])
            self.await_brokers(FOUNDERS)
            yield

    def await_brokers(self, numbers: tuple[int, ...]) -> None:
        admin = self.entry.admin()
        wait_until(f"brokers {numbers}", lambda: set(admin.list_topics().brokers) == set(numbers))

    def create_topic(self, name: str, replicas: list[int]) -> None:
        admin = self.entry.admin()
        admin.create_topics([NewTopic(name, 1, replica_assignment=[replicas])])[name].result()
        self.await_partition(name, lambda partition: len(partition.isrs) == len(replicas))

    def await_partition(self, topic: str, holds: Callable[[PartitionMetadata], bool]) -> None:
        admin = self.entry.admin()

        def is_there() -> bool:
            found = admin.list_topics().topics.get(topic)
            return found is not None and holds(found.partitions[0])

        wait_until(f"the partition of {topic} to change", is_there)


def quorum(cluster: Cluster) -> None:
    voters = r'^CurrentVoters:.*"id": 1,.*"id": 2,.*"id": 3,'
    tool(cluster.entry, "metadata-quorum describe --status", r"^LeaderId:\s+[123]$", voters)
    tool(cluster.entry, "metadata-quorum describe --replication", r"\sLeader\s*$", r"\sFollower\s*$")


def election(cluster: Cluster) -> None:
    cluster.create_topic("elected", [1, 2, 3])
    cluster.nodes[1].restart()
    cluster.await_partition("elected", lambda partition: partition.leader != 1 and len(partition.isrs) == 3)
    elect = "leader-election --election-type preferred --topic elected --partition 0"
    tool(cluster.entry, elect, r"Successfully completed leader election \(PREFERRED\) for partitions elected-0")
    cluster.await_partition("elected", lambda partition: partition.leader == 1)
    tool(cluster.entry, elect, "Valid replica already elected")


def reassignment(cluster: Cluster) -> None:
    cluster.create_topic("moved", [1])
    records = [("key", f"{number:1000}") for number in range(3000)]
    KCAT.produce(cluster.entry.address, "moved", records)
    plan = cluster.entry.home / "reassignment.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "moved", "partition": 0, "replicas": [2, 3]}]}))
    reassign = f"reassign-partitions --reassignment-json-file {plan}"

    tool(cluster.entry, f"{reassign} --execute --throttle 1000", "Successfully started")
    tool(cluster.entry, f"{reassign} --verify", "moved-0 is still in progress")
    tool(cluster.entry, "reassign-partitions --list", r"moved-0: replicas: .*adding: 2,3\. removing: 1\.")
    tool(cluster.entry, f"{reassign} --cancel", "Successfully cancelled partition reassignment for: moved-0")
    cluster.await_partition("moved", lambda partition: partition.replicas == [1])

    tool(cluster.entry, f"{reassign} --execute --throttle 2000000", "Successfully started")
    cluster.await_partition("moved", lambda partition: partition.replicas == [2, 3])
    tool(cluster.entry, f"{reassign} --verify", "moved-0 is completed", "Clearing broker-level throttles")
    copy = run(KCAT.reader(cluster.entry.address, "moved", "%s\n"))
    expect(copy.splitlines() == [value for _, value in records], "the records changed as they moved")


def rack(cluster: Cluster) -> None:
    cluster.create_topic("near", [1, 2, 3])
    KCAT.produce(cluster.entry.address, "near", [("key", str(number)) for number in range(100)])
    options = ["--from-beginning", "--max-messages", "100", "--command-property", "client.rack=rack-2"]
    command = [*JAVA.consumer(cluster.entry.address, "near", "near"), *options]
    environment = cluster.entry.environment | {"KAFKA_LOG": "debug"}
    with background(command, cluster.entry.home / "near", environment) as consumer:
        wait_until("the consumer to end", lambda: consumer.process.poll() is not None)
    expect(consumer.lines() == [str(number) for number in range(100)], f"it read {consumer.lines()}")
    from_follower = rf"fetch request for partition near-0 .*offset=0,.* to node {cluster.nodes[2].address} "
    expect(re.search(from_follower, consumer.stderr.read_text()), "it did not fetch from the follower in its rack")


def features(cluster: Cluster) -> None:
    upgrade = f"features upgrade --feature {FEATURE}=3"
    tool(cluster.entry, "features describe", rf"{FEATURE}\s.*SupportedMaxVersion: 1\s+FinalizedVersionLevel: 1")
    expect_refusal(cluster.entry, upgrade, "Could not upgrade")
    for number, node in cluster.nodes.items():
        del node.settings["feature.level.max"]
        if number in FOUNDERS:
            node.restart()
            cluster.await_brokers(FOUNDERS)
    tool(cluster.entry, upgrade, f"{FEATURE} was upgraded to 3")
    tool(cluster.entry, "features describe", rf"{FEATURE}\s.*SupportedMaxVersion: 3\s+FinalizedVersionLevel: 3")


def membership(cluster: Cluster) -> None:
    def voters() -> dict[int, str]:
        status = tool(cluster.entry, "metadata-quorum describe --status", "^CurrentVoters:")
        listed = json.loads(status.split("CurrentVoters:")[1].splitlines()[0])
        return {voter["id"]: voter["directoryId"] for voter in listed}

    with cluster.nodes[NEWCOMER] as node:
        cluster.await_brokers((*FOUNDERS, NEWCOMER))
        expect(NEWCOMER not in voters(), "a node votes before it was added")
        file = node.home / "server.properties"
        tool(cluster.entry, f"metadata-quorum --command-config {file} add-controller", f"Added controller {NEWCOMER}")
        identity = f"--controller-id {NEWCOMER} --controller-directory-id {voters()[NEWCOMER]}"
        tool(cluster.entry, f"metadata-quorum remove-controller {identity}", "Removed +KRaft controller")
        expect(tuple(voters()) == FOUNDERS, "the voters are not the founders again")
        expect(node.running.stop() == 0, "the node did not stop cleanly")
    cluster.await_brokers(FOUNDERS)
    endpoints = "cluster list-endpoints --include-fenced-brokers"
    tool(cluster.entry, endpoints, rf"^{NEWCOMER}\s.*\sfenced")
    tool(cluster.entry, f"cluster unregister --id {NEWCOMER}", "is no longer registered")
    expect(f"rack-{NEWCOMER}" not in tool(cluster.entry, endpoints, "rack-1"), "the broker is still listed")


def checks(quick: bool) -> list[Callable[[Cluster], None]]:
    """They run one after another, and each leaves the three founders running."""
    return [quorum, election, rack] if quick else [quorum, election, rack, reassignment, features, membership]
