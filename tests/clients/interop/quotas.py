"""Eight stock clients with one id share a byte rate. These checks time the broker, so they run alone."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from .brokers import Broker
from .processes import expect
from .tools import tool

TOPIC = "quota"
CLIENTS = 8
RATE = 10_000_000
RECORD = bytes(10_000)
# Up to eight requests of 1 MB are served ahead of the rate, and that lead varies.
WINDOW_SECONDS = 20


class Flood:
    """What the clients have moved, when, and what went wrong."""

    def __init__(self, broker: Broker) -> None:
        self.errors: list[KafkaError] = []
        self.arrivals: list[float] = []
        self.stopping = threading.Event()
        self.settings = {"bootstrap.servers": broker.address, "client.id": "flood", "error_cb": self.errors.append}

    def note(self, error: KafkaError | None, *_: object) -> None:
        if error:
            self.errors.append(error)
        else:
            self.arrivals.append(time.monotonic())

    def expect_rate(self, rate: int, after_seconds: int) -> str:
        start = time.monotonic() + after_seconds
        time.sleep(after_seconds + WINDOW_SECONDS)
        seen = sum(start <= at < start + WINDOW_SECONDS for at in self.arrivals) * len(RECORD) / WINDOW_SECONDS
        note = f"{seen / 1e6:.2f} of {rate / 1e6:.0f} MB/s"
        expect(not self.errors, f"the clients saw {self.errors[:3]}")
        expect(abs(seen / rate - 1) < 0.05, note)
        return note


def produce(flood: Flood, partition: int) -> None:
    producer = Producer(flood.settings)
    while not flood.stopping.is_set():
        # Enough for several full requests, without the gigabyte that the library would queue.
        while len(producer) < 500:
            producer.produce(TOPIC, RECORD, partition=partition, on_delivery=flood.note)
        producer.poll(0.1)
    producer.flush()


def consume(flood: Flood, partition: int) -> None:
    consumer = Consumer(flood.settings | {"group.id": "flood"})
    consumer.assign([TopicPartition(TOPIC, partition, 0)])
    while not flood.stopping.is_set():
        if (message := consumer.poll(0.1)) is not None:
            flood.note(message.error())
    consumer.close()


@contextmanager
def flooding(broker: Broker, client: Callable[[Flood, int], None]) -> Iterator[Flood]:
    flood = Flood(broker)
    threads = [threading.Thread(target=client, args=(flood, number)) for number in range(CLIENTS)]
    for thread in threads:
        thread.start()
    try:
        yield flood
    finally:
        flood.stopping.set()
        for thread in threads:
            thread.join()


def shared_rate(broker: Broker) -> str:
    """Each rate is doubled under load. A second later, it must hold."""
    broker.create_topic(TOPIC, CLIENTS)
    notes = []
    for key, client in [("producer_byte_rate", produce), ("consumer_byte_rate", consume)]:
        change = f"configs --alter --entity-type clients --entity-name flood --add-config {key}="
        tool(broker, f"{change}{RATE}")
        with flooding(broker, client) as flood:
            first = flood.expect_rate(RATE, after_seconds=2)
            tool(broker, f"{change}{2 * RATE}")
            notes.append(f"{client.__name__} {first}, then {flood.expect_rate(2 * RATE, after_seconds=1)}")
            # The consumers must not run out of records.
            time.sleep(5 if client is produce else 0)
    return "; ".join(notes)
