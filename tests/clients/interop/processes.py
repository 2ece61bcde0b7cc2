"""Runs other programs, and waits for conditions."""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILT = ROOT / "target/clients"
KAFKA = ROOT / "scripts/kafka"

# Only turns a hang into a failure.
PATIENCE_SECONDS = 120

Command = Sequence[str | Path]


class CheckError(Exception):
    """The broker or a client did the wrong thing."""


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise CheckError(problem)


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        expect(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.1)


def run(command: Command, stdin: str = "", seconds: int = PATIENCE_SECONDS) -> str:
    """Runs a command to its end, and gives its output."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=seconds, check=False)
    expect(done.returncode == 0, f"{' '.join(map(str, command))}: exit {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass
class Background:
    """A running program whose output goes to two files."""

    process: subprocess.Popen[bytes]
    stdout: Path
    stderr: Path

    def lines(self) -> list[str]:
        """The whole lines printed so far."""
        return self.stdout.read_text().split("\n")[:-1]

    def expect_running(self) -> None:
        if self.process.poll() is not None:
            raise CheckError(
                f"{self.stdout.stem} exited with {self.process.returncode}\n{self.stderr.read_text()[-4000:]}"
            )

    def stop(self) -> int:
        self.expect_running()
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)


@contextmanager
def background(command: Command, name: Path, env: dict[str, str] | None = None) -> Iterator[Background]:
    """Runs a command with its output in `name`.out and `name`.err, and kills it if it outlives the block."""
    stdout, stderr = Path(f"{name}.out"), Path(f"{name}.err")
    with stdout.open("wb") as out, stderr.open("ab") as err:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env)
    try:
        yield Background(process, stdout, stderr)
    finally:
        process.kill()
        process.wait()
