"""A unit and its task as a Gymnasium environment."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from bridge_client.adapters.fmu.episode import Episode, shown
from bridge_client.adapters.fmu.model import Model, UnitFailed, Variable
from bridge_client.adapters.fmu.probe import Baseline, Probe
from bridge_client.adapters.fmu.task import Task
from bridge_client.adapters.fmu.unit import Unit
from bridge_client.errors import TaskError
from bridge_client.tasks.failures import failure_reward
from bridge_client.tasks.terms import warn_of_unused
from bridge_client.wire.values import FLOAT32_MAX

logger = logging.getLogger("bridge_client")

# So many episodes in a row are a fault, if nothing shows that a policy could avoid their failures.
_FAILURES_IN_A_ROW = 10


class UnitEnv(gymnasium.Env):
    """Copies can share a `probe`. With `strict`, the first step that fails is an error."""

    _episode: Episode

    def __init__(
        self, model: Model, task: Task, probe: Probe | None = None, *, strict: bool = False
    ) -> None:
        self.observation_space = task.observation_space()
        self.action_space = task.action_space()
        self.metadata = {**self.metadata, **task.metadata()}
        self._task = task
        self._probe = probe or Probe(model, task)
        self._unit = Unit(model, self._probe.isolation)
        self._strict = strict
        self._failures = 0
        self._has_failed = False
        self._warned: set[str] = set()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        task, options = self._task, options or {}
        warn_of_unused(options, task.options, self._warned, "such option")
        self._episode = Episode(self._unit, task, self.np_random, {**task.options, **options})
        return self._episode.observation, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task, episode, inputs = self._task, self._episode, self._task.inputs(action)
        try:
            reward = episode.step(inputs)
        except UnitFailed as failure:
            self._tolerate(failure, inputs)
            reward = self._failure_reward()
            # A learner adds the last observation's value after a truncation, and nothing after a
            # termination. Among costs the first is lower, whatever its gamma; else the second is.
            costs = reward < 0
            return episode.observation, reward, not costs, costs, self._last_info(broke=True)
        if not episode.terminated and episode.steps < task.horizon:
            return episode.observation, reward, False, False, {}
        if episode.succeeded:
            reward += sum(term.reward for term in task.successes)
        elif episode.failures or (episode.unit_ended and task.successes):
            reward = max(reward + self._failure_reward(), -FLOAT32_MAX)
        self._failures = 0
        terminated = episode.terminated
        return episode.observation, reward, terminated, not terminated, self._last_info()

    def close(self) -> None:
        self._unit.close()

    @functools.cached_property
    def _baseline(self) -> Baseline:
        """For an episode that has ended. A lone copy's unit may not bear a second instance."""
        self._unit.close()
        return self._probe.baseline

    def _failure_reward(self) -> float:
        return failure_reward(
            self._episode.failures,
            mean_reward=self._episode.mean_reward,
            usual_cost=self._baseline.usual_cost,
            steps_left=self._task.horizon - self._episode.steps,
        )

    def _last_info(self, *, broke: bool = False) -> dict[str, Any]:
        stats = {**self._episode.mean_errors(), "solver_failure": broke}
        if self._task.successes:
            stats["success"] = self._episode.succeeded
        if self._task.failures:
            stats["failure"] = bool(self._episode.failures)
        return {"stats": stats}

    def _tolerate(self, failure: UnitFailed, inputs: Mapping[Variable, Sequence[float]]) -> None:
        """Lets a failed step cut its episode short, unless there is no hope of learning from it."""
        stops = failure.fatal or self._strict
        avoidable = not stops and self._episode.steps and self._baseline.can_finish
        self._failures = 0 if avoidable else self._failures + 1
        path, time = self._unit.model.path, self._episode.time
        message = f"{path} failed at {time:g} s, with {shown(inputs)}: {failure}"
        if stops or self._failures >= _FAILURES_IN_A_ROW:
            again = f" So ended {self._failures} episodes in a row." if self._failures > 1 else ""
            raise TaskError(
                f"{message}{again} Narrow the ranges under act and reset, add a failure that comes "
                "first, or give a shorter communication_step."
            ) from None
        if not self._has_failed:
            logger.warning("%s Such episodes are cut short, and count in solver_failure.", message)
        self._has_failed = True
