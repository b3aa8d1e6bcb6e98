"""One episode of a task on a unit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.fmu.model import UnitFailed, Variable
from bridge_client.adapters.fmu.task import Task
from bridge_client.adapters.fmu.terms import Ending
from bridge_client.adapters.fmu.unit import Unit
from bridge_client.wire.values import FLOAT32_MAX


class Episode:
    """It starts when it is made. That and `step` raise UnitFailed, which ends it."""

    def __init__(
        self, unit: Unit, task: Task, random: np.random.Generator, options: Mapping[str, Any]
    ) -> None:
        self._unit, self._task, self._random, self._options = unit, task, random, options
        #: The steps that went well.
        self.steps = 0
        #: What the task has read from the unit since the latest step, by name.
        self.readings: dict[str, list[float]] = {}
        self.failures: list[Ending] = []
        self.succeeded = self.unit_ended = False
        self._substeps = 0
        self._earned = 0.0
        self._errors: defaultdict[str, float] = defaultdict(float)
        self._set_points: dict[str, list[float]] = {}
        self._start_time = unit.model.start_time
        values = {}
        for term in (*task.resets, *task.set_points):
            drawn = term(random, options)
            if term.variable is not None:
                values[term.variable] = drawn
            if term in task.set_points:
                self._set_points[term.name] = drawn
            elif term.variable is None:
                self._start_time = drawn[0]
        try:
            unit.start(self._start_time, values)
            self.observation = self._observe()
        except UnitFailed as failure:
            message = f"{unit.model.path} could not start, with {shown(values)}: {failure}"
            raise UnitFailed(message, fatal=failure.fatal) from None

    @property
    def terminated(self) -> bool:
        return bool(self.failures) or self.succeeded or self.unit_ended

    @property
    def time(self) -> float:
        # A product, because a sum of steps would drift from the unit's own clock.
        return self._start_time + self._substeps * self._task.step_s / self._task.substeps

    @property
    def mean_reward(self) -> float:
        return self._earned / (self.steps or 1)

    def mean_errors(self) -> dict[str, float]:
        return {name: total / self.steps for name, total in self._errors.items()}

    def step(self, inputs: Mapping[Variable, Sequence[float]]) -> float:
        """Returns the step's reward, without that of an ending."""
        task = self._task
        ended = self._advance(inputs)
        numbers = [value for values in inputs.values() for value in values]
        reward = sum(term(self._read, numbers) for term in task.rewards)
        _check_size("the reward", [reward])
        failures = [term for term in task.failures if term(self._read)]
        succeeded = bool(task.successes) and all(term(self._read) for term in task.successes)
        errors = self._tracking_errors()
        self._move_set_points(self.steps + 1)
        self.observation = self._observe()
        # Nothing can fail from here on, so a step counts whole or not at all.
        self.steps += 1
        self._earned += reward
        self.failures, self.succeeded, self.unit_ended = failures, succeeded and not failures, ended
        for name, error in errors.items():
            self._errors[name] += error
        return reward

    def _advance(self, inputs: Mapping[Variable, Sequence[float]]) -> bool:
        task = self._task
        self.readings = {}
        # The set points only now, because FMI allows no reading between a setting and its step.
        values = dict(inputs)
        for term in task.set_points:
            if term.variable is not None:
                values[term.variable] = self._set_points[term.name]
        for _ in range(task.substeps):
            ended = self._unit.advance(self.time, task.step_s / task.substeps, values)
            self._substeps += 1
            if ended:
                return True
            values = {}
        return False

    def _read(self, name: str) -> list[float]:
        if name in self._set_points:
            return self._set_points[name]
        if self._task.names.is_time(name):
            return [self.time]
        if name not in self.readings:
            self.readings[name] = self._unit.get(self._unit.model.variables[name])
        return self.readings[name]

    def _observe(self) -> np.ndarray:
        values = [value for term in self._task.observes for value in term(self._read)]
        _check_size("the observation", values)
        return np.array(values, np.float32)

    def _move_set_points(self, steps: int) -> None:
        """After the reward, which is for the set points that the policy had seen."""
        for term in self._task.set_points:
            if steps % term.every == 0:
                self._set_points[term.name] = term(self._random, self._options)

    def _tracking_errors(self) -> dict[str, float]:
        quantities = (term.quantity for term in self._task.rewards if term.quantity is not None)
        tracking = {q.origin: q for q in quantities if q.origin in self._set_points}
        return {f"{n}_error": sum(map(abs, q(self._read))) / q.size for n, q in tracking.items()}


def _check_size(name: str, values: Sequence[float]) -> None:
    """A model that diverges passes through numbers that are finite, yet too large to send."""
    for value in values:
        if not abs(value) <= FLOAT32_MAX:
            raise UnitFailed(f"{name}: expected a number that fits float32, got {value:g}.")


def shown(values: Mapping[Variable, Sequence[Any]]) -> str:
    pairs = (f"{variable.name}={' '.join(map(str, each))}" for variable, each in values.items())
    return ", ".join(pairs) or "its own start values"
