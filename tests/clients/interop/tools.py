"""Kafka's command-line tools. They often exit with 0 after an error, so every check reads their output."""

import json
import re
from collections.abc import Callable

from .brokers import Broker
from .clients import KCAT
from .processes import KAFKA, CheckError, expect, run


def tool(broker: Broker, line: str, *patterns: str) -> str:
    """Runs a tool's command line, and expects each pattern in its output."""
    name, *arguments = line.split()
    # These take the address before their subcommand, and the others after it.
    at = 0 if name in ("features", "metadata-quorum") else len(arguments)
    output = run([KAFKA, name, *arguments[:at], "--bootstrap-server", broker.address, *arguments[at:]])
    for pattern in patterns:
        expect(re.search(pattern, output, re.MULTILINE), f"{line}: no {pattern!r} in\n{output}")
    return output


def expect_refusal(broker: Broker, line: str, reason: str) -> None:
    try:
        output = tool(broker, line)
    except CheckError as error:
        output = str(error)
    expect(reason in output, f"{line}: no {reason!r} in\n{output}")


def fill(broker: Broker, topic: str) -> None:
    broker.create_topic(topic, 1)
    KCAT.produce(broker.address, topic, [("key", str(number)) for number in range(100)])


def topics(broker: Broker) -> None:
    tool(broker, "topics --create --topic tool.topics --partitions 3 --config retention.ms=86400000", "Created topic")
    expect_refusal(broker, "topics --create --topic tool.topics", "already exists")
    tool(broker, "topics --alter --topic tool.topics --partitions 5")
    described = [
        r"PartitionCount: 5",
        r"retention\.ms=86400000",
        r"Partition: 4\s+Leader: (\d+)\s+Replicas: \1\s+Isr: \1",
    ]
    tool(broker, "topics --describe --topic tool.topics", *described)
    tool(broker, "topics --delete --topic tool.topics")
    broker.create_topic("tool-listed", 1)
    expect("tool.topics" not in tool(broker, "topics --list", "^tool-listed$"), "a deleted topic is listed")


def configs(broker: Broker) -> None:
    broker.create_topic("tool-configs", 1)
    topic = "configs --entity-type topics --entity-name tool-configs"
    tool(broker, f"{topic} --alter --add-config max.message.bytes=2000000,retention.ms=-1", "Completed updating")
    tool(broker, f"{topic} --alter --delete-config retention.ms", "Completed updating")
    expect_refusal(broker, f"{topic} --alter --add-config retention.ms=soon", "InvalidConfigurationException")
    tool(broker, f"{topic} --describe --all", r"max\.message\.bytes=2000000 ", r" retention\.ms=604800000 ")

    cluster = "configs --entity-type brokers --entity-default"
    tool(broker, f"{cluster} --alter --add-config message.max.bytes=3000000", "Completed updating")
    tool(broker, f"{cluster} --describe", r"message\.max\.bytes=3000000 ")
    tool(
        broker, "configs --entity-type brokers --describe --all", r"num\.partitions=1 ", r"message\.max\.bytes=3000000 "
    )


def quotas(broker: Broker) -> None:
    both = "configs --entity-type users --entity-name tool --entity-type clients --entity-default"
    tool(broker, f"{both} --alter --add-config producer_byte_rate=1024,request_percentage=12.5", "Completed updating")
    tool(broker, f"{both} --alter --delete-config request_percentage", "Completed updating")
    expect_refusal(broker, f"{both} --alter --add-config consumer_byte_rate=0.5", "InvalidRequestException")
    tool(broker, f"{both} --describe", r"'tool', the default client-id are producer_byte_rate=1024\.0$")

    address = "configs --entity-type ips --entity-name 127.0.0.9"
    tool(broker, f"{address} --alter --add-config connection_creation_rate=5", "Completed updating")
    tool(broker, "configs --entity-type ips --describe", r"'127\.0\.0\.9' are connection_creation_rate=5\.0$")


def consumer_groups(broker: Broker) -> None:
    fill(broker, "tool-groups")
    tool(
        broker,
        "console-consumer --topic tool-groups --group tool --from-beginning --max-messages 40",
        r"\A0\n",
        r"39\n\Z",
    )
    tool(broker, "consumer-groups --list --state", r"^tool\s+Empty")
    tool(broker, "consumer-groups --describe --group tool", r"^tool\s+tool-groups\s+0\s+40\s+100\s+60\s")
    tool(broker, "consumer-groups --reset-offsets --group tool --all-topics --shift-by 10 --execute", r"\s0\s+50\b")
    tool(broker, "console-consumer --topic tool-groups --group tool --max-messages 1", r"\A50\n\Z")
    tool(broker, "consumer-groups --delete-offsets --group tool --topic tool-groups", r"tool-groups\s+0\s+Successful")
    tool(broker, "consumer-groups --delete --group tool", "was successful")


def offsets(broker: Broker) -> None:
    fill(broker, "tool-offsets")
    plan = broker.home / "delete-records.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "tool-offsets", "partition": 0, "offset": 30}]}))
    tool(broker, f"delete-records --offset-json-file {plan}", "low_watermark: 30")
    tool(broker, "get-offsets --topic tool-offsets --time earliest", "^tool-offsets:0:30$")
    tool(broker, "get-offsets --topic tool-offsets --time latest", "^tool-offsets:0:100$")


def perf(broker: Broker) -> None:
    broker.create_topic("tool-perf", 4)
    load = "--topic tool-perf --num-records 50000"
    tool(broker, f"producer-perf-test {load} --record-size 200 --throughput -1", r"^50000 records sent.*99\.9th")
    tool(broker, f"consumer-perf-test {load} --timeout 60000", r", 50000, ")


def cluster(broker: Broker) -> None:
    tool(broker, "cluster cluster-id", r"^Cluster ID: [\w-]{22}$")
    tool(broker, "broker-api-versions", r"Produce\(0\): 0 to 13", r"Fetch\(1\): 4 to 18")


TOOLS: list[Callable[[Broker], None]] = [topics, configs, quotas, consumer_groups, offsets, perf, cluster]
