"""The stopwatch for learning. It sits in the environment, so that every side is timed alike.

The copies of a task in one process share one window of returns. `python -m benchmarks.meter`
is `bridge-client` with the stopwatch.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium

FOLDER = "BENCH_METER"
# For each task, the mean return at which it is solved, and of how many episodes.
BARS = {"CartPole-v1": (450, 100), "Pendulum-v1": (-250, 5)}


def note(name: str, **figures: Any) -> None:
    """Writes the time of an event where the benchmark looks for it."""
    draft = Path(os.environ[FOLDER], f"{name}.draft")
    draft.write_text(json.dumps({"at": time.monotonic(), **figures}))
    draft.replace(draft.with_name(name))


class Score:
    def __init__(self) -> None:
        self.steps = 0
        self.solved = False
        self._returns: list[float] = []

    def add(self, total_reward: float, task: str) -> None:
        self._returns.append(total_reward)
        bar, window = BARS[task]
        del self._returns[:-window]
        if not self.solved and len(self._returns) == window and sum(self._returns) >= bar * window:
            self.solved = True
            note("solved", steps=self.steps)


score = Score()


class Metered(gymnasium.Wrapper):
    def reset(self, **options: Any) -> Any:
        self._return = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        if not score.steps:
            note("stepped")
        score.steps += 1
        result = self.env.step(action)
        self._return += float(result[1])
        if result[2] or result[3]:
            score.add(self._return, self.unwrapped.spec.id)
        return result


def install() -> None:
    """Wraps each of those tasks that this process makes from now on."""
    wrapper = gymnasium.envs.registration.WrapperSpec("Metered", "benchmarks.meter:Metered", {})
    for task in BARS:
        gymnasium.spec(task).additional_wrappers = (wrapper,)


if __name__ == "__main__":
    from bridge_client.cli import main

    install()
    sys.exit(main())
