"""What `compare` and `compare-cold` share: their common options, a broker on a core of its own, and its CPU time."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
START_SECONDS_MAX = 600  # Kafka's first start downloads its jars.
IDLE_SHARE = 0.1
IDLE_SECONDS_MAX = 60
KTHREADD = "2"


class Failure(Exception):
    """Ends the comparison with a message."""


@dataclass(frozen=True)
class Setup:
    penstock: Path
    kafka: Path
    brokers: list[str]
    data: Path
    broker_core: int
    load_core: int


class Broker:
    """Runs `program serve FILE` over `directory`. Both brokers get the same file."""

    def __init__(self, program: Path, core: int, directory: Path) -> None:
        self.port, controller_port = free_ports(2)
        self.address, self.data, self.log = f"127.0.0.1:{self.port}", directory / "data", directory / "log"
        lines = [
            "node.id=1",
            "process.roles=broker,controller",
            f"controller.quorum.voters=1@127.0.0.1:{controller_port}",
            "controller.listener.names=CONTROLLER",
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller_port}",
            f"log.dirs={self.data}",
            "# The kernel sizes the socket buffers, and a deleted topic frees its space at once.",
            "socket.send.buffer.bytes=-1",
            "socket.receive.buffer.bytes=-1",
            "log.segment.delete.delay.ms=0",
            "log.initial.task.delay.ms=0",
        ]
        settings = directory / "server.properties"
        settings.write_text("\n".join(lines) + "\n")
        self.program, self.command = program, ["taskset", "-c", str(core), str(program), "serve", str(settings)]
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def start(self) -> None:
        with self.log.open("a") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS_MAX
        while not is_listening(self.port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{self.program} did not start")
            time.sleep(0.1)

    def stop(self, how: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait()


@dataclass(frozen=True)
class Usage:
    """CPU-seconds so far. Kernel threads write back the page cache and finish direct writes, so they count too."""

    broker: float
    compiler: float
    kernel_threads: dict[Path, float]

    def work_since(self, before: "Usage") -> float:
        kernel = sum(now - before.kernel_threads.get(path, 0) for path, now in self.kernel_threads.items())
        return self.broker - before.broker - (self.compiler - before.compiler) + kernel


def tasks(directory: str, pattern: str) -> Iterator[tuple[Path, str, str, float]]:
    """The path, name, parent and CPU-seconds of each matching stat file of /proc."""
    for path in Path(directory).glob(pattern):
        try:
            head, _, tail = path.read_text().rpartition(") ")
        except OSError:
            continue  # The task has ended.
        fields = tail.split()
        yield path, head.partition(" (")[2], fields[1], (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def usage(pid: int) -> Usage:
    return Usage(
        broker=sum(seconds for *_, seconds in tasks(f"/proc/{pid}", "stat")),
        compiler=sum(seconds for _, name, _, seconds in tasks(f"/proc/{pid}/task", "*/stat") if "CompilerThre" in name),
        kernel_threads={
            path: seconds for path, _, parent, seconds in tasks("/proc", "[0-9]*/stat") if parent == KTHREADD
        },
    )


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serve(name: str, setup: Setup) -> Iterator[Broker]:
    """Runs Kafka or Penstock over a fresh directory."""
    with tempfile.TemporaryDirectory(prefix="compare-", dir=setup.data) as directory:
        broker = Broker(setup.kafka if name == "kafka" else setup.penstock, setup.broker_core, Path(directory))
        try:
            broker.start()
            yield broker
        except Failure as failure:
            raise Failure(f"{failure}\nThe end of the broker's log:\n{broker.log.read_text()[-2000:]}") from None
        finally:
            broker.stop(signal.SIGKILL)


def wait_until_idle(broker: Broker) -> None:
    """So that a load is not charged for the broker's start, or for deleting the topic of the load before it."""
    for _ in range(IDLE_SECONDS_MAX):
        before = usage(broker.pid)
        time.sleep(1)
        if usage(broker.pid).work_since(before) < IDLE_SHARE:
            return


def print_rows(rows: list[list[str]], text_columns: int) -> None:
    """As a Markdown table, whose first row is its head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = [row[at].ljust(width) if at < text_columns else row[at].rjust(width) for at, width in enumerate(widths)]
        print(f"| {' | '.join(cells)} |")


def parse_with_setup(parser: argparse.ArgumentParser) -> dict[str, Any]:
    """The values of the parser's own options, and the fields of a `Setup`."""
    cores = sorted(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--penstock", type=Path, default=ROOT / "target/release/penstock", help="the broker and the load")
    add("--kafka", type=Path, default=ROOT / "scripts/kafka", help="a program that takes `serve FILE`")
    add("--only", choices=["kafka", "penstock"], help="leave the other broker out")
    add("--data", type=Path, default=ROOT / "target", help="a directory on the disk to test")
    add("--broker-core", type=int, default=cores[-1], choices=cores, metavar="CORE", help="where the broker runs")
    add("--load-core", type=int, default=cores[0], choices=cores, metavar="CORE", help="where the load runs")
    given = vars(parser.parse_args())
    only = given.pop("only")
    for path in ("penstock", "kafka", "data"):
        given[path] = given[path].resolve()
    if given["broker_core"] == given["load_core"]:
        parser.error("the broker and the load need a core each")
    if not given["penstock"].is_file():
        parser.error(f"{given['penstock']} does not exist: run `cargo build --release`")
    if not given["data"].is_dir():
        parser.error(f"{given['data']} is not a directory")
    return given | {"brokers": [only] if only else ["kafka", "penstock"]}


@contextmanager
def comparing(setup: Setup) -> Iterator[None]:
    """Moves this process to the load's core, and ends it with a message after a failure."""
    os.sched_setaffinity(0, {setup.load_core})
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the broker is stopped and its data removed.
    try:
        yield
    except Failure as failure:
        sys.exit(f"{Path(sys.argv[0]).name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(f"{Path(sys.argv[0]).name}: interrupted")
