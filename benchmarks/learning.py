"""Whole runs, watched from outside through the meter. Ours is the `bridge-server` command."""

import contextlib
import json
import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import Failed, cpu_seconds, forked, free_port, launched, module, wait_for

HERTZ = 50
_REAL_TIME_ENVS = 64
_LONGEST_START_S = 120.0
# The server's clock and the client's agree to within this.
_SLACK_S = 0.01

Figures = dict[str, float]


def ours(folder: Path, seed: int, seconds: float, algo: str, task: str, envs: int) -> Figures:
    started = time.monotonic()
    with _server(folder, seed, module("meter", "gym", task, "--num-envs", envs), algo) as alive:
        _await(folder / "run" / "address", alive)
        port = {"port_s": time.monotonic() - started}
        return port | _watch(folder, started, alive, seconds)


def rllink(folder: Path, seed: int, seconds: float) -> Figures:
    port, started = free_port(), time.monotonic()
    with (
        launched(*module("peers", "server", port, seed), log=folder / "log") as server,
        launched(*module("peers", "client", port), log=folder / "log") as client,
    ):
        return _watch(folder, started, lambda: server.poll() is client.poll() is None, seconds)


def in_process(folder: Path, seed: int, seconds: float, peer: str, **options: Any) -> Figures:
    with forked(f"benchmarks.peers:train_{peer}", folder / "log", seed, **options) as result:
        figures = _watch(folder, time.monotonic(), lambda: not result.poll(), seconds)
    del figures["first_action_s"]  # Its imports were done before.
    return figures


def real_time(folder: Path, seed: int, seconds: float, mode: str) -> Figures:
    client = module("simulators", "real-time", mode, HERTZ, _REAL_TIME_ENVS, seconds)
    with _server(folder, seed, client) as alive:
        _await(folder / "finished", alive, _LONGEST_START_S + seconds)
    report = json.loads((folder / "finished").read_text())
    asked, waited, missed = np.array(report["ticks"]).T
    during = np.zeros(len(asked), bool)
    for start, end in _updates(folder / "run" / "metrics.jsonl"):
        during |= (asked + waited > start - _SLACK_S) & (asked < end)
    if not during.any():
        raise Failed("No tick fell in an update. Give it more time.")
    p50, p99 = 1000 * np.percentile(waited[during], [50, 99])
    return {
        "ticks": len(asked),
        "missed": missed.mean(),
        "ticks_in_updates": int(during.sum()),
        "missed_in_updates": missed[during].mean(),
        "p50_ms": p50,
        "p99_ms": p99,
        "longest_ms": 1000 * waited.max(),
        "solved": report["solved"],
        "steps": report["steps"],
    }


@contextlib.contextmanager
def _server(
    folder: Path, seed: int, client: list[str], algo: str = "PPO"
) -> Iterator[Callable[[], bool]]:
    flags = ["--listen", "127.0.0.1:0", "--seed", seed, "--run-dir", folder / "run"]
    command = ["bridge-server", "--algo", algo, *flags, "--sim", shlex.join(client)]
    with launched(*command, log=folder / "log") as server:
        yield lambda: server.poll() is None


def _watch(folder: Path, started: float, alive: Callable[[], bool], seconds: float) -> Figures:
    """A run that is not solved within `seconds` of its first step counts as that long."""
    _await(folder / "stepped", alive)
    first, cpu = json.loads((folder / "stepped").read_text())["at"], cpu_seconds()
    figures = {"first_action_s": first - started, "seconds": seconds, "solved": False}
    if wait_for((folder / "solved").exists, alive, seconds):
        solved = json.loads((folder / "solved").read_text())
        figures |= {"seconds": solved["at"] - first, "steps": solved["steps"], "solved": True}
    return figures | {"cpu_s": cpu_seconds() - cpu}


def _await(path: Path, alive: Callable[[], bool], seconds: float = _LONGEST_START_S) -> None:
    if not wait_for(path.exists, alive, seconds):
        raise Failed(f'"{path.name}" did not happen within {seconds:.0f} s.')


def _updates(metrics: Path) -> Iterator[tuple[float, float]]:
    """When each update ran, by the wall clock. A line of metrics is written as one ends."""
    lines = (
        [json.loads(text) for text in metrics.read_text().splitlines()] if metrics.exists() else []
    )
    former, former_s = np.zeros(3), 0.0
    for line in lines:
        end = metrics.stat().st_mtime - lines[-1]["elapsed_s"] + line["elapsed_s"]
        totals = np.array([line["time_s"][part] for part in ("learner", "simulator", "inference")])
        (learner, simulator, inference), former = totals - former, totals
        # Inference goes on during an update, and is counted apart.
        length = learner * (1 + inference / (learner + simulator))
        yield end - min(length, line["elapsed_s"] - former_s), end
        former_s = line["elapsed_s"]
