"""Produces or consumes with confluent-kafka or kafka-python, on their default settings.

client.py LIBRARY produce ADDRESS TOPIC [CODEC]   sends each `key:value` line of standard input
client.py LIBRARY consume ADDRESS TOPIC GROUP     prints each value, and leaves the group on SIGTERM
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator

import confluent_kafka
import kafka

stopping = threading.Event()


def records() -> Iterator[tuple[bytes, bytes]]:
    for line in sys.stdin.buffer:
        key, _, value = line.removesuffix(b"\n").partition(b":")
        yield key, value


def show(value: bytes | None) -> None:
    print((value or b"").decode(), flush=True)


def confluent_produce(address: str, topic: str, codec: str = "none") -> None:
    producer = confluent_kafka.Producer({"bootstrap.servers": address, "compression.type": codec})
    outcomes: list[confluent_kafka.KafkaError | None] = []
    for key, value in records():
        producer.produce(topic, value, key, on_delivery=lambda error, _: outcomes.append(error))
    producer.flush()
    if error := next(filter(None, outcomes), None):
        raise confluent_kafka.KafkaException(error)


def confluent_consume(address: str, topic: str, group: str) -> None:
    consumer = confluent_kafka.Consumer({"bootstrap.servers": address, "group.id": group})
    consumer.subscribe([topic])
    while not stopping.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise confluent_kafka.KafkaException(message.error())
        show(message.value())
    consumer.close()


def kafka_python_produce(address: str, topic: str, codec: str | None = None) -> None:
    producer = kafka.KafkaProducer(bootstrap_servers=address, compression_type=codec)
    for sent in [producer.send(topic, value, key) for key, value in records()]:
        sent.get()
    producer.close()


def kafka_python_consume(address: str, topic: str, group: str) -> None:
    consumer = kafka.KafkaConsumer(topic, bootstrap_servers=address, group_id=group)
    while not stopping.is_set():
        for messages in consumer.poll(timeout_ms=1000).values():
            for message in messages:
                show(message.value)
    consumer.close()


COMMANDS: dict[tuple[str, str], Callable[..., None]] = {
    ("confluent-kafka", "produce"): confluent_produce,
    ("confluent-kafka", "consume"): confluent_consume,
    ("kafka-python", "produce"): kafka_python_produce,
    ("kafka-python", "consume"): kafka_python_consume,
}

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    COMMANDS[sys.argv[1], sys.argv[2]](*sys.argv[3:])
