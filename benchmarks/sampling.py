"""Our sampling, with learning off: the trainer's own runner, asked for batch after batch."""

import contextlib
import json
import math
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchmarks.processes import launched, module
from bridge_server import Trainer, tune_process

_PACED = 8


def rate(sample: Callable[[], Sequence[Any]], seconds: float) -> float:
    """Steps a second that reach the learner's door, in the form that it takes."""
    sample()  # Warms up.
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        steps += sum(map(len, sample()))
    return steps / elapsed


@contextlib.contextmanager
def _trainer() -> Iterator[Trainer]:
    tune_process()  # As bridge-server does.
    with Trainer("PPO", listen="127.0.0.1:0", seed=0) as trainer:
        os.environ["BRIDGE_ADDRESS"] = trainer.address
        yield trainer


def _sampler(trainer: Trainer, batch: int, clients: int = 1) -> Callable[[], Sequence[Any]]:
    """Returns once all the clients are there."""
    runner = trainer.algorithm.env_runner
    while trainer.status()["clients"] < clients:
        runner.gather_batch(64)
    return lambda: runner.gather_batch(batch).chunks


def our_rate(seconds: float, command: list[str], batch: int, clients: int = 1) -> dict[str, float]:
    with _trainer() as trainer, launched(*command):
        return {"rate": rate(_sampler(trainer, batch, clients), seconds)}


def our_round_trip(seconds: float, batch: int) -> dict[str, float]:
    command = module("simulators", "round-trip", seconds)
    with _trainer() as trainer, launched(*command, stdout=subprocess.PIPE) as client:
        sample = _sampler(trainer, batch)
        threading.Thread(target=rate, args=[sample, math.inf], daemon=True).start()
        return json.loads(client.communicate()[0])


def straggler(seconds: float) -> dict[str, float]:
    """The summed rate of seven simulators, before and after the eighth turns slow."""
    with _trainer() as trainer, contextlib.ExitStack() as stack:
        for name in range(_PACED):
            stack.enter_context(launched(*module("simulators", "paced", f"sim-{name}")))
        sample = _sampler(trainer, 256, _PACED)

        def steps() -> dict[str, int]:
            return {own["name"]: own["steps"] for own in trainer.status()["simulators"]}

        def rates() -> tuple[float, float]:
            rate(sample, 0.5)  # An option takes hold at the next episode.
            before, start = steps(), time.perf_counter()
            rate(sample, seconds)
            after, elapsed = steps(), time.perf_counter() - start
            eighth, *others = ((after[name] - before[name]) / elapsed for name in sorted(after))
            return eighth, sum(others)

        _, before = rates()
        trainer.reset_config({"options.slow": "sim-0"})
        eighth, after = rates()
        assert eighth < 10, f"The eighth simulator still takes {eighth:.0f} steps a second."
    return {"before": before, "after": after}


def overlap(_: float) -> dict[str, float]:
    """The rate of a slow simulator over an iteration of CrossQ, without updates and with them."""
    tune_process()
    sim = "bridge-client gym benchmarks.simulators:slow_hopper"
    with Trainer("CrossQ", {"learning_starts": 10**9}, listen="127.0.0.1:0", sim=sim) as trainer:
        trainer.reset_config({"min_sample_timesteps_per_iteration": 16})
        trainer.train()  # Warms up.
        trainer.reset_config({"min_sample_timesteps_per_iteration": 400})
        before = trainer.train()
        trainer.reset_config({"learning_starts": 0})
        after = trainer.train()
    assert after["learner"]
    return {"before": before["steps_per_s"], "after": after["steps_per_s"]}
