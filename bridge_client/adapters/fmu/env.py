"""A unit and its task as a Gymnasium environment."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from bridge_client.adapters.fmu.model import Model, Variable
from bridge_client.adapters.fmu.task import Task
from bridge_client.adapters.fmu.unit import Unit, UnitFailed
from bridge_client.errors import TaskError
from bridge_client.tasks.terms import warn_of_unused
from bridge_client.wire.values import FLOAT32_MAX

logger = logging.getLogger("bridge_client")

# A solver may fail now and then on what a policy tries. This many episodes in a row is a fault.
_FAILURES_IN_A_ROW = 10


class UnitEnv(gymnasium.Env):
    """With `strict`, the first step that fails is an error."""

    def __init__(self, model: Model, task: Task, *, strict: bool = False) -> None:
        self.observation_space = task.observation_space()
        self.action_space = task.action_space()
        self._model, self._task = model, task
        self._unit = Unit(model, new_instance=task.new_instance)
        self._patience = 1 if strict else _FAILURES_IN_A_ROW
        self._failures = 0
        self._has_failed = False
        self._options: dict[str, Any] = {}
        self._warned: set[str] = set()
        self._start_time = 0.0
        self._steps = self._substeps = 0
        self._set_points: dict[str, list[float]] = {}
        self._errors: defaultdict[str, float] = defaultdict(float)
        self._readings: dict[str, list[float]] = {}
        self._observation = np.empty(0, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        task = self._task
        warn_of_unused(options or {}, task.options, self._warned, "such option")
        self._options = {**task.options, **(options or {})}
        self._start_time, self._steps, self._substeps = self._model.start_time, 0, 0
        self._errors.clear()
        self._readings.clear()
        values = {}
        for term in (*task.resets, *task.set_points):
            drawn = term(self.np_random, self._options)
            if term.variable is not None:
                values[term.variable] = drawn
            if term in task.set_points:
                self._set_points[term.name] = drawn
            elif term.variable is None:
                self._start_time = drawn[0]
        try:
            self._unit.start(self._start_time, values)
            return self._observe(), {}
        except UnitFailed as failure:
            raise TaskError(
                f"{self._model.path} could not start, with {_shown(values)}: {failure}"
            ) from None

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task, inputs = self._task, self._task.inputs(action)
        try:
            ended = self._advance(inputs)
            numbers = [value for values in inputs.values() for value in values]
            reward = sum(term(self._read, numbers) for term in task.rewards)
            _check_size("the reward", [reward])
            failed = [term for term in task.failures if term(self._read)]
            succeeded = not failed and all(term(self._read) for term in task.successes)
            met = failed or (task.successes if succeeded else [])
            errors = self._tracking_errors()
            self._move_set_points()
            observation = self._observe()
        except UnitFailed as failure:
            self._tolerate(failure, inputs)
            return self._observation, 0.0, False, True, self._last_info(broke=True)
        for name, error in errors.items():
            self._errors[name] += error
        terminated = bool(met) or ended
        truncated = not terminated and self._steps >= task.horizon
        info = {}
        if terminated or truncated:
            self._failures = 0
            info = self._last_info(succeeded=succeeded, failed=bool(failed))
        return observation, reward + sum(term.reward for term in met), terminated, truncated, info

    def close(self) -> None:
        self._unit.close()

    def _time(self) -> float:
        # A product, because a sum of steps would drift from the unit's own clock.
        return self._start_time + self._substeps * self._task.step_s / self._task.substeps

    def _advance(self, inputs: Mapping[Variable, Sequence[float]]) -> bool:
        self._readings.clear()
        self._steps += 1
        for variable, values in inputs.items():
            self._unit.set(variable, values)
        # Only now, because FMI allows no reading between a setting and the next step.
        for term in self._task.set_points:
            if term.variable is not None:
                self._unit.set(term.variable, self._set_points[term.name])
        for _ in range(self._task.substeps):
            ended = self._unit.advance(self._time(), self._task.step_s / self._task.substeps)
            self._substeps += 1
            if ended:
                return True
        return False

    def _read(self, name: str) -> list[float]:
        if name in self._set_points:
            return self._set_points[name]
        if self._task.names.is_time(name):
            return [self._time()]
        if name not in self._readings:
            self._readings[name] = self._unit.get(self._model.variables[name])
        return self._readings[name]

    def _observe(self) -> np.ndarray:
        values = [value for term in self._task.observes for value in term(self._read)]
        _check_size("the observation", values)
        self._observation = np.array(values, np.float32)
        return self._observation

    def _move_set_points(self) -> None:
        """After the reward, which is for the set points that the policy had seen."""
        for term in self._task.set_points:
            if self._steps % term.every == 0:
                self._set_points[term.name] = term(self.np_random, self._options)

    def _tracking_errors(self) -> dict[str, float]:
        quantities = (term.quantity for term in self._task.rewards if term.quantity is not None)
        tracking = {q.origin: q for q in quantities if q.origin in self._set_points}
        return {f"{n}_error": sum(map(abs, q(self._read))) / q.size for n, q in tracking.items()}

    def _last_info(
        self, *, succeeded: bool = False, failed: bool = False, broke: bool = False
    ) -> dict[str, Any]:
        stats = {name: total / (self._steps - broke or 1) for name, total in self._errors.items()}
        stats["solver_failure"] = broke
        if self._task.successes:
            stats["success"] = succeeded
        if self._task.failures:
            stats["failure"] = failed
        return {"stats": stats}

    def _tolerate(self, failure: UnitFailed, inputs: Mapping[Variable, Sequence[float]]) -> None:
        """Lets a failed step cut its episode short, unless that has become the rule."""
        self._failures += 1
        message = (
            f"{self._model.path} failed at {self._time():g} s, with {_shown(inputs)}: {failure}"
        )
        if failure.fatal or self._failures >= self._patience:
            again = f" So ended {self._failures} episodes in a row." if self._failures > 1 else ""
            raise TaskError(
                f"{message}{again} Narrow the ranges under act and reset, add a failure that comes "
                "first, or give a shorter communication_step."
            ) from None
        if not self._has_failed:
            logger.warning("%s Such episodes are cut short, and count in solver_failure.", message)
        self._has_failed = True


def _check_size(name: str, values: Sequence[float]) -> None:
    """A model that diverges passes through numbers that are finite, yet too large to send."""
    for value in values:
        if not abs(value) <= FLOAT32_MAX:
            raise UnitFailed(f"{name}: expected a number that fits float32, got {value:g}.")


def _shown(values: Mapping[Variable, Sequence[Any]]) -> str:
    pairs = (f"{variable.name}={' '.join(map(str, each))}" for variable, each in values.items())
    return ", ".join(pairs) or "its own start values"
