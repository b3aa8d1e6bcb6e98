"""Real processes for tests: start them, wait on what they do, and leave none behind."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
INSTALL_S = 1800
PATIENCE_S = 240.0


def wait_until(condition: Callable[[], T], what: str, timeout_s: float = PATIENCE_S) -> T:
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout_s:g} s in vain for {what}."
        time.sleep(0.05)
    return value


def alive(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those that still run. A zombie has ended, even if nobody has collected it."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def free_address() -> str:
    """For a test that must know the address before the server starts. Others use port 0."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    """The whole lines of a run's metrics.jsonl, which may be growing."""
    path = run_dir / "metrics.jsonl"
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Process:
    """A command whose output is kept. Leaving the `with` block kills it and its descendants."""

    def __init__(
        self, *command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in __exit__)
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd or ROOT,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._final_output: str | None = None

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()
        self._final_output = self.output
        self._log.close()

    @property
    def output(self) -> str:
        """Standard output and standard error so far."""
        if self._final_output is not None:
            return self._final_output
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def tree(self) -> list[psutil.Process]:
        """This process and its descendants."""
        if self.popen.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(self.popen.pid)
                return [process, *process.children(recursive=True)]
        return []

    def wait_until(self, condition: Callable[[], T], what: str, timeout_s: float = PATIENCE_S) -> T:
        """Like `wait_until`, but fails at once, with the output, if the process ends first."""

        def holds() -> T:
            status = self.popen.poll()
            value = condition()
            assert value or status is None, f"It exited with {status} before {what}."
            return value

        try:
            return wait_until(holds, what, timeout_s)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.output}") from None

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.output, f"the output {text!r}")

    def wait_for_address(self, run_dir: Path) -> str:
        path = run_dir / "address"
        self.wait_until(path.exists, "the address file")
        return path.read_text().strip()

    def wait(self, timeout_s: float = PATIENCE_S) -> int:
        """The exit status."""
        try:
            return self.popen.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"Still running after {timeout_s:g} s:\n{self.output}") from None


def run(
    *command: object,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    status: int = 0,
    timeout_s: float = PATIENCE_S,
) -> str:
    """Run a command to its end, check its exit status, and return its output."""
    with Process(*command, cwd=cwd, env=env) as process:
        got = process.wait(timeout_s)
    assert got == status, f"Expected exit status {status}, got {got}:\n{process.output}"
    return process.output
