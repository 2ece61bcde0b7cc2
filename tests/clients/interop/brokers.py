"""The broker under test: Penstock, or Apache Kafka to show that the checks themselves are right."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .processes import KAFKA, Background, Command, background, expect, wait_until


class Broker:
    """Runs while its `with` block does. Its address survives a restart."""

    def __init__(self, home: Path) -> None:
        home.mkdir(parents=True)
        self.home = home
        self.address = f"127.0.0.1:{free_port()}"
        self.settings = {"listeners": f"PLAINTEXT://{self.address}", "log.dirs": str(home / "data")}
        self.settings["log.cleaner.backoff.ms"] = "500"
        self.program: Command = []
        self.environment = dict(os.environ)
        self.clean_exit = 0
        self.running: Background
        self._stack = ExitStack()

    @classmethod
    def penstock(cls, home: Path, binary: Path) -> Self:
        broker = cls(home)
        broker.program = [binary]
        return broker

    @classmethod
    def kafka(cls, home: Path, log_level: str = "warn") -> Self:
        broker = cls(home)
        controller = f"127.0.0.1:{free_port()}"
        broker.program = [KAFKA]
        broker.environment |= {"KAFKA_HEAP": "512m", "KAFKA_LOG": log_level}
        broker.clean_exit = 143
        broker.settings |= {
            "node.id": "1",
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{broker.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "offsets.topic.replication.factor": "1",
        }
        return broker

    def __enter__(self) -> Self:
        file = self.home / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        with ExitStack() as stack:
            command = [*self.program, "serve", file]
            self.running = stack.enter_context(background(command, self.home / "broker", self.environment))
            wait_until("the broker to listen", self._listens)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def restart(self) -> None:
        status = self.running.stop()
        expect(status == self.clean_exit, f"the broker stopped with {status}")
        self.__exit__()
        self.__enter__()

    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.address, "log_level": 4})

    def create_topic(self, name: str, partitions: int, config: dict[str, str] | None = None) -> None:
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
        wait_until(f"topic {name}", lambda: name in admin.list_topics().topics)

    def _listens(self) -> bool:
        self.running.expect_running()
        host, port = self.address.split(":")
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) == 0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
