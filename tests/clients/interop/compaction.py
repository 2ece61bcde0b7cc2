"""Every client reads a compacted topic to its end: over gaps, thinned batches in each codec, and empty batches."""

import time
from contextlib import ExitStack
from functools import partial

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from .brokers import Broker
from .clients import CLIENTS, JAVA, KCAT
from .compression import CODECS
from .processes import background, expect, run, wait_until

KEYS = 400
FILLER = "filler"
# How the clients print a tombstone.
NULLS = ("", "null")


def write(broker: Broker, topic: str) -> dict[str, str]:
    """Each codec overwrites or deletes some keys of those before it. Gives the last line that kcat prints for each."""
    lines: dict[str, str] = {}
    offset, timestamp = 0, int(time.time() * 1000) - 60_000
    for step, codec in enumerate(["none", *CODECS], start=1):
        producer = Producer(
            {"bootstrap.servers": broker.address, "compression.type": codec, "enable.idempotence": step % 2 == 0}
        )
        for number in [*range(0, KEYS, step)] * 2:
            key, value = f"key{number}", None if number % 7 == step else f"{codec} {offset} " * 20
            producer.produce(topic, value, key, timestamp=timestamp + offset, headers={"at": str(offset)})
            lines.pop(key, None)
            lines[key] = f"{key}|{offset}|{timestamp + offset}|at={offset}|{value or ''}"
            offset += 1
        expect(producer.flush(60) == 0, f"{topic} did not take its records")
    return lines


def rewinds(group: Consumer, topic: str) -> bool:
    """Most clients would start at the end. Kafka refuses the commit while it creates the groups' topic."""
    try:
        group.commit(offsets=[TopicPartition(topic, 0, 0)], asynchronous=False)
    except KafkaException:
        return False
    return True


def read_to_the_end(broker: Broker, keeps_tombstones: bool) -> str:
    topic = "compacted-kept" if keeps_tombstones else "compacted-gone"
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    broker.create_topic(topic, 1, config | {"delete.retention.ms": "3600000" if keeps_tombstones else "0"})
    expected = [line for line in write(broker, topic).values() if keeps_tombstones or not line.endswith("|")]
    filler = Producer({"bootstrap.servers": broker.address})

    def is_compacted() -> bool:
        # Kafka ends a segment only when a record comes.
        filler.produce(topic, None, FILLER)
        filler.flush()
        lines = run(KCAT.reader(broker.address, topic, "%k|%o|%T|%h|%s\n")).splitlines()
        return [line for line in lines if not line.startswith(FILLER)] == expected

    wait_until(f"{topic} to be compacted", is_compacted)
    values = [line.split("|")[-1] for line in expected if not line.endswith("|")]

    with ExitStack() as stack:
        groups, consumers = {}, []
        for client in CLIENTS:
            group = f"{topic}-{client.name}"
            groups[client] = Consumer({"bootstrap.servers": broker.address, "group.id": group})
            stack.callback(groups[client].close)
            wait_until("a coordinator", partial(rewinds, groups[client], topic))
            command = client.consumer(broker.address, topic, group)
            consumers.append(stack.enter_context(background(command, broker.home / group)))

        def all_have_read() -> bool:
            for consumer in consumers:
                consumer.expect_running()
            return all([line for line in each.lines() if line not in NULLS] == values for each in consumers)

        wait_until(f"every client to read {topic}", all_have_read)
        # Streams and Connect wait for this position, which may lie past an empty batch.
        partition = TopicPartition(topic, 0)
        end = groups[JAVA].get_watermark_offsets(partition)[1]
        wait_until("Java to reach the end", lambda: groups[JAVA].committed([partition])[0].offset == end)
        run(KCAT.reader(broker.address, topic, ""))
        KCAT.produce(broker.address, topic, [("last", "last")])
        values.append("last")
        wait_until(f"every client to go on in {topic}", all_have_read)
    return f"{len(expected)} records of {end}"
