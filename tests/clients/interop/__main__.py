"""Runs stock Kafka clients, on their default settings, against a broker and a cluster that it starts on loopback."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import cluster, compaction, compression, groups, quotas
from .brokers import Broker
from .clients import CLIENTS, CONFLUENT, FRANZ, JAVA, KAFKA_PYTHON, KCAT, Client
from .processes import ROOT, CheckError, expect, run
from .tools import TOOLS

Check = Callable[[Broker], str | None]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/interop", description=__doc__)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("binary", nargs="?", type=Path, help="the penstock binary")
    target.add_argument(
        "--kafka", action="store_true", help="test Apache Kafka instead, to check the checks (no cluster)"
    )
    parser.add_argument("--quick", action="store_true", help="a 10 MB log, and fewer of the slow checks")
    parser.add_argument("--log-file", type=Path, help="the file to send (default: a trace log of Apache Kafka)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks whose name contains TEXT")
    return parser.parse_args()


def new_topic(broker: Broker, client: Client) -> None:
    topic = f"new-{client.name}"
    client.produce(broker.address, topic, [("key", "first")])
    expect(run(KCAT.reader(broker.address, topic, "%k:%s")) == "key:first", f"{topic} does not hold its record")


def side_by_side(quick: bool) -> dict[str, Check]:
    """The checks that can share a running broker."""
    # franz-go is in no mixed group, because its default assignor is not among the others' defaults.
    mixed = [] if quick else [(JAVA, KCAT), (CONFLUENT, KAFKA_PYTHON), (KAFKA_PYTHON, JAVA)]
    checks: dict[str, Check] = {}
    for stays, visits in [(client, client) for client in CLIENTS] + mixed:
        checks[f"group/{stays.name}+{visits.name}"] = partial(groups.rebalance, stays=stays, visits=visits)
    # franz-go does not ask for topics to be created, by default.
    checks |= {f"new-topic/{each.name}": partial(new_topic, client=each) for each in CLIENTS if each is not FRANZ}
    checks |= {f"tools/{check.__name__}": check for check in TOOLS}
    for name, keeps in {"tombstones-kept": True, "tombstones-gone": False}.items():
        checks[f"compacted/{name}"] = partial(compaction.read_to_the_end, keeps_tombstones=keeps)
    return checks | {f"codecs/{client.name}": partial(compression.every_codec, client=client) for client in CLIENTS}


def passes(broker: Broker, name: str, check: Callable[[], str | None]) -> bool:
    started = time.monotonic()
    try:
        broker.running.expect_running()
        passed, note = True, check() or ""
    except CheckError as error:
        passed, note = False, str(error)
    except Exception:  # noqa: BLE001 - each client library has errors of its own, and any of them fails the check
        passed, note = False, traceback.format_exc()
    print(f"{'ok  ' if passed else 'FAIL'} {name:40} {time.monotonic() - started:4.0f} s  {note}", flush=True)
    return passed


def cluster_passes(home: Path, arguments: argparse.Namespace) -> list[bool]:
    named = {f"cluster/{check.__name__}": check for check in cluster.checks(arguments.quick)}
    checks = {name: check for name, check in named.items() if arguments.only in name}
    if arguments.kafka or not checks:
        return []
    nodes = cluster.Cluster(home, arguments.binary)
    with nodes.running():
        return [passes(nodes.entry, name, partial(check, nodes)) for name, check in checks.items()]


def quota_passes(home: Path, arguments: argparse.Namespace) -> list[bool]:
    if arguments.kafka or arguments.quick or arguments.only not in "shared-quota":
        return []
    broker = Broker.penstock(home / "quota", arguments.binary)
    broker.settings["shards"] = "4"
    with broker:
        return [passes(broker, "shared-quota", partial(quotas.shared_rate, broker))]


def main() -> int:
    arguments = parse_arguments()
    # Under the build directory, because /tmp may be a file system without direct I/O.
    (ROOT / "target/tmp").mkdir(parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(prefix="interop-", dir=ROOT / "target/tmp"))

    def log_file(broker: Broker) -> str:
        file = arguments.log_file or compression.kafka_log(home / "logger", 10 if arguments.quick else 100)
        return compression.log_file(broker, file)

    broker = Broker.kafka(home / "broker") if arguments.kafka else Broker.penstock(home / "broker", arguments.binary)
    checks = {name: check for name, check in side_by_side(arguments.quick).items() if arguments.only in name}
    with broker:
        # Groups spend most of their time waiting for heartbeats.
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda name: passes(broker, name, partial(checks[name], broker)), checks))
        if arguments.only in "log-file":
            results.append(passes(broker, "log-file", partial(log_file, broker)))
    results += quota_passes(home, arguments)
    results += cluster_passes(home, arguments)

    print(f"interop: {results.count(True)} passed, {results.count(False)} failed")
    if not all(results):
        print(f"The logs of the brokers and the clients are in {home}")
        return 1
    shutil.rmtree(home)
    return 0 if results else 1


if __name__ == "__main__":
    sys.exit(main())
