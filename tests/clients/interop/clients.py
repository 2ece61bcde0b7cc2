"""How to call each client. None is given a setting beyond the address, the group and, when asked, the codec."""

import sys
from collections.abc import Sequence

from .processes import BUILT, KAFKA, ROOT, Command, run


class Client:
    """Produces `key:value` lines from standard input. Consumes in a group and prints values, until SIGTERM."""

    def __init__(self, name: str, program: Command) -> None:
        self.name = name
        self.program = program

    def producer(self, address: str, topic: str, codec: str | None) -> Command:
        return [*self.program, "produce", address, topic, *([codec] if codec else [])]

    def consumer(self, address: str, topic: str, group: str) -> Command:
        return [*self.program, "consume", address, topic, group]

    def produce(self, address: str, topic: str, records: Sequence[tuple[str, str]], codec: str | None = None) -> None:
        run(self.producer(address, topic, codec), "".join(f"{key}:{value}\n" for key, value in records))


class Java(Client):
    def producer(self, address: str, topic: str, codec: str | None) -> Command:
        keyed = ["--reader-property", "parse.key=true", "--reader-property", "key.separator=:"]
        compressed = ["--compression-codec", codec] if codec else []
        return [*self.program, "console-producer", "--bootstrap-server", address, "--topic", topic, *keyed, *compressed]

    def consumer(self, address: str, topic: str, group: str) -> Command:
        return [*self.program, "console-consumer", "--bootstrap-server", address, "--topic", topic, "--group", group]


class Kcat(Client):
    def producer(self, address: str, topic: str, codec: str | None) -> Command:
        return [*self.program, "-P", "-b", address, "-t", topic, "-K:", *(["-z", codec] if codec else [])]

    def consumer(self, address: str, topic: str, group: str) -> Command:
        return [*self.program, "-u", "-b", address, "-G", group, topic]

    def reader(self, address: str, topic: str, form: str) -> Command:
        """Prints every record of a topic in `form` and exits, outside any group."""
        return [*self.program, "-C", "-e", "-q", "-X", "check.crcs=true", "-b", address, "-t", topic, "-f", form]


PYTHON = [sys.executable, str(ROOT / "tests/clients/python/client.py")]

JAVA = Java("java", [KAFKA])
FRANZ = Client("franz-go", [BUILT / "franz"])
KCAT = Kcat("kcat", ["kcat"])
CONFLUENT = Client("confluent-kafka", [*PYTHON, "confluent-kafka"])
KAFKA_PYTHON = Client("kafka-python", [*PYTHON, "kafka-python"])

CLIENTS = [JAVA, FRANZ, KCAT, CONFLUENT, KAFKA_PYTHON]
