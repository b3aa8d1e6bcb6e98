"""What a server says of itself, in the metrics and in the status."""

import contextlib
import dataclasses
import math
import numbers
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from bridge_server.sampling.metrics import MOST_STATS, Metrics
from bridge_server.sampling.sampler import Sampler
from bridge_server.training.curriculum import Curriculum

_IDLE_S = 5.0
_STEPS_WITHOUT_AN_END = 2000
_BOOKKEEPING = ("num_", "weights_seq_no", "module_train_batch", "diff_num_grad", "last_target")
_RUNNERS_OWN = ("num_env_", "num_agent_", "num_episodes", "episode_return_mean", "episode_len_mean")


class Activity:
    """What the algorithm is doing, and the lock that keeps other threads off it meanwhile."""

    def __init__(self) -> None:
        self.state = "waiting"
        # Held while the algorithm is in use, except while it waits for simulators.
        self.busy = threading.RLock()

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        """Lets settings change during a wait for simulators, which may be long."""
        try:
            self.busy.release()
            held = True
        except RuntimeError:  # The user called the algorithm directly.
            held = False
        self.state = "sampling"
        try:
            yield
        finally:
            self.state = "updating"
            if held:
                self.busy.acquire()


class Progress:
    """How far a run has got. Callers pause the sampler, which counts into the metrics."""

    def __init__(self, return_window: int) -> None:
        self.iteration = 0
        self.metrics = Metrics(return_window)
        self.curriculum = Curriculum()
        self._evaluation: dict[str, Any] = {}

    def note_evaluation(self, means: Mapping[str, Any]) -> None:
        """Takes the result of one of the trainer's own, whose episodes join no running mean."""
        self._evaluation = {**means, "iteration": self.iteration}
        self.metrics.evaluation.clear()

    def describe(self, sampler: Sampler, periodic: bool) -> dict[str, Any]:
        """Clients' own evaluation episodes are shown only if the run has no `periodic` ones."""
        status = {
            "iteration": self.iteration,
            **describe(sampler),
            "episodes_in_window": self.curriculum.episodes_in_window(self.metrics),
        }
        if periodic and not self._evaluation:
            status["evaluation"] = {}
        elif status["evaluation"] and (periodic or not self.metrics.evaluation):
            status["evaluation"] |= self._evaluation
        return status

    def get_state(self) -> dict[str, Any]:
        return {
            "counters": {"iteration": self.iteration, **self.metrics.get_state()},
            "curriculum": dataclasses.asdict(self.curriculum),
            "return_window": self.metrics.window,
        }

    def set_state(self, content: Mapping[str, Any]) -> None:
        self.metrics.set_state(content["counters"])
        self.iteration = content["counters"]["iteration"]
        self.curriculum = Curriculum(**content.get("curriculum", {}))


def describe(sampler: Sampler) -> dict[str, Any]:
    with sampler.paused():
        status, rate = sampler.status(), sampler.metrics.steps_per_s()
    simulators = status["simulators"]
    notes = [
        f"{simulator['name']} has sent nothing for {simulator['idle_s']:.0f} s."
        for simulator in simulators
        if simulator["idle_s"] > _IDLE_S
    ]
    if not status["episodes"] and status["env_steps"] >= _STEPS_WITHOUT_AN_END:
        notes.append("No episode has ended yet, so there is no mean return. Training goes on.")
    if left_out := status.get("stats_left_out") or status["evaluation"].get("stats_left_out"):
        notes.append(
            f"Statistics left out: {left_out:,}. The limit is {MOST_STATS} names, and those that "
            "the most episodes gave are kept."
        )
    return status | {
        "steps_per_s": round(rate, 3) if simulators else 0.0,
        "departed": sampler.hub.departures.describe(),
        "policy_lag": max((simulator["policy_lag"] for simulator in simulators), default=0),
        "clients": len(simulators),
        "notes": notes + status.get("notes", []),
    }


def learner_figures(results: Mapping[str, Any]) -> dict[str, Any]:
    """Each policy's losses and coefficients, from RLlib's learner results."""
    return {
        policy.strip("_"): _figures(figures, _BOOKKEEPING)
        for policy, figures in results.items()
        if policy != "__all_modules__" and isinstance(figures, Mapping)
    }


def custom_figures(results: Mapping[str, Any]) -> dict[str, Any]:
    """What a user's callbacks have logged, from RLlib's runner results."""
    return _figures(results, _RUNNERS_OWN)


def _figures(results: Mapping[str, Any], skipped: tuple[str, ...]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, value in results.items():
        if str(name).startswith(skipped):
            continue
        if isinstance(value, numbers.Real) and math.isfinite(value):
            figures[str(name)] = float(value)
        elif isinstance(value, Mapping) and (inner := _figures(value, ())):
            figures[str(name)] = inner
    return figures
