"""Compressed batches: every client's framing of every codec, and a large log file across a restart."""

import hashlib
import json
import shutil
from pathlib import Path

from .brokers import Broker
from .clients import FRANZ, KCAT, Client
from .processes import BUILT, background, expect, run

CODECS = ["gzip", "snappy", "lz4", "zstd"]
TRANSFER_SECONDS = 1800


def stored_bytes(broker: Broker, topic: str, codec: str) -> int:
    """The size of a topic's batches as the broker hands them out, which must be in `codec`.

    librdkafka silently stops compressing if it dislikes the broker's version ranges, so a round trip proves too little.
    Clients do leave a batch plain when it is too small to shrink, hence the margin.
    """
    totals = json.loads(run([*FRANZ.program, "survey", broker.address, topic], seconds=TRANSFER_SECONDS))
    records = {name: total["records"] for name, total in totals.items()}
    mostly = records.get(codec, 0) >= 0.9 * sum(records.values())
    expect(mostly and set(records) <= {codec, "none"}, f"{topic} should hold {codec}, but its records are in {records}")
    return sum(total["bytes"] for total in totals.values())


def every_codec(broker: Broker, client: Client) -> str:
    values = [f"record {number} of {client.name}, " * 8 for number in range(2000)]
    for codec in CODECS:
        topic = f"codec-{client.name}-{codec}"
        broker.create_topic(topic, 1)
        client.produce(broker.address, topic, [("key", value) for value in values], codec)
        expect(run(KCAT.reader(broker.address, topic, "%s\n")).splitlines() == values, f"{topic} came back changed")
        stored_bytes(broker, topic, codec)
    return ", ".join(CODECS)


def log_file(broker: Broker, file: Path) -> str:
    """franz-go sends a record per line, the broker restarts, and kcat reads the file back."""
    topics = {codec: f"log-{codec}" for codec in ["none", *CODECS]}
    for codec, topic in topics.items():
        broker.create_topic(topic, 1)
        run([*FRANZ.program, "ship", broker.address, topic, codec, file], seconds=TRANSFER_SECONDS)

    broker.restart()

    original = digest(file)
    sizes = []
    for codec, topic in topics.items():
        with background(KCAT.reader(broker.address, topic, "%s"), broker.home / topic) as copy:
            expect(copy.process.wait(TRANSFER_SECONDS) == 0, f"kcat failed: see {copy.stderr}")
        expect(digest(copy.stdout) == original, f"{copy.stdout} differs from {file}")
        copy.stdout.unlink()
        sizes.append(f"{codec} {stored_bytes(broker, topic, codec) / 1e6:.1f}")
    return f"{file.stat().st_size / 1e6:.1f} MB; stored as {', '.join(sizes)} MB"


def digest(file: Path) -> bytes:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


def kafka_log(home: Path, megabytes: int) -> Path:
    """What Apache Kafka logs at trace level while it serves clients. Made once, and kept in the build directory."""
    file = BUILT / f"kafka-{megabytes}MB.log"
    if not file.exists():
        print(f"Running Apache Kafka until it has logged {megabytes} MB", flush=True)
        with Broker.kafka(home, log_level="trace") as kafka:
            kafka.create_topic("traffic", 8)
            records = "".join(f"{number}:record {number}\n" for number in range(1000))
            while kafka.running.stderr.stat().st_size < megabytes * 1e6:
                run([*KCAT.producer(kafka.address, "traffic", None), "-X", "batch.num.messages=1"], records)
                run([*KCAT.reader(kafka.address, "traffic", "%s"), "-o", "-100"])
        shutil.move(kafka.running.stderr, file)
    return file
