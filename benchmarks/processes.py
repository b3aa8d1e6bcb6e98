"""Runs each measurement in a process of its own, and leaves nothing behind."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from bridge_client.loading import load_callable

ROOT = Path(__file__).resolve().parent.parent
# Imported once, by a process that measurements are forked from. It starts no gRPC thread.
_PRELOADED = [
    "bridge_server.rllib.engine",
    "ray.rllib.algorithms.ppo",
    "stable_baselines3",
    "torch._dynamo",
]
_POLL_S = 0.02
# So that a command ends even when the benchmark is killed outright.
_TIED = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []


class Failed(Exception):
    pass


def prepare(scratch: Path) -> None:
    """Gives every side one math thread, and keeps Ray on loopback and its files in `scratch`."""
    os.environ.pop("RAY_ADDRESS", None)
    os.environ |= {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": str(ROOT),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "RAY_TMPDIR": str(scratch),
        "RAY_AUTH_TOKEN": os.urandom(32).hex(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    multiprocessing.set_forkserver_preload(_PRELOADED)


@contextlib.contextmanager
def forked(name: str, log: Path, *arguments: Any, **keywords: Any) -> Iterator[Connection]:
    """Calls "module:function" in a new process. Its result can be read from what is yielded."""
    context = multiprocessing.get_context("forkserver")
    result, sender = context.Pipe(duplex=False)
    process = context.Process(
        target=_call, args=(sender, log, dict(os.environ), name, arguments, keywords)
    )
    process.start()
    sender.close()
    try:
        yield result
    finally:
        if process.is_alive():
            _end(process.pid)
        process.join()
        result.close()


@contextlib.contextmanager
def launched(*words: Any, log: Path | None = None, **options: Any) -> Iterator[subprocess.Popen]:
    with contextlib.ExitStack() as stack:
        if log is not None:
            output = stack.enter_context(log.open("a"))
            options = {"stdout": output, "stderr": output, **options}
        command = [*_TIED, *map(str, words)]
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, **options))
        stack.callback(lambda: process.poll() is None and _end(process.pid))
        yield process


def module(name: str, *arguments: Any) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]


def wait_for(done: Callable[[], Any], alive: Callable[[], bool], seconds: float) -> bool:
    """Returns whether it was done in time."""
    limit = time.monotonic() + seconds
    while not done():
        if time.monotonic() > limit:
            return False
        if not alive() and not done():
            raise Failed("Its process ended early.")
        time.sleep(_POLL_S)
    return True


def cpu_seconds() -> float:
    """The CPU time of all that this process has started, and that still runs."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _call(
    sender: Connection, log: Path, variables: Any, name: str, arguments: Any, keywords: Any
) -> None:
    os.environ |= variables
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with log.open("a") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    sender.send(load_callable(name)(*arguments, **keywords))
    time.sleep(60)  # What it has started can be found and ended only while it lives.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


def _end(pid: int | None) -> None:
    """Kills a process that was started here, and all that it has started."""
    with contextlib.suppress(psutil.Error):
        first = psutil.Process(pid)
        first.suspend()  # So that it starts nothing more.
        for process in [*first.children(recursive=True), first]:
            with contextlib.suppress(psutil.Error):
                process.kill()
