"""Instances of a unit, as the task layer's copies."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.fmu.model import Model, UnitFailed, Variable
from bridge_client.adapters.fmu.unit import Unit, Values
from bridge_client.errors import listed, suggest
from bridge_client.tasks.backend import Backend, Reader, Start, Stop, Use, Writer
from bridge_client.tasks.spec import Spec

_NAMES_SHOWN = 20
_WHEN = {"write": "between steps", "start": "at the start"}


class UnitBackend(Backend):
    """A unit that fails raises UnitFailed. Before the first reset, it needs its `units`."""

    name = "An FMU"
    may_break = True

    def __init__(self, model: Model, spec: Spec, count: int) -> None:
        self.model, self.count, self.start_time_s = model, count, model.start_time
        self.units: list[Unit] = []
        clocks = [name for name, own in model.variables.items() if own.causality == "independent"]
        self.time_names = clocks if "time" in model.variables else [*clocks, "time"]
        self._step_s, self._substeps = spec.step_s, _substeps(spec, model)
        #: What the task reads, by name.
        self.readings: dict[str, np.ndarray] = {}
        self._time = np.zeros((count, 1))
        self._starts = [Start() for _ in range(count)]
        self._inputs: list[dict[Variable, list[float]]] = [{} for _ in range(count)]
        # The calls of its solver that each episode has made.
        self._calls = [0] * count

    def reset(self, copy: int, start: Start) -> None:
        self._starts[copy], self._inputs[copy], self._calls[copy] = start, {}, 0
        self._time[copy] = start.time_s
        try:
            self.units[copy].start(start.time_s, self._start_values(copy))
            # What only a reward reads may have no value yet.
            self._read(copy, finite=False)
        except UnitFailed as failure:
            raise self._cannot_start(copy, failure) from None

    def step(self, acting: np.ndarray, starting: np.ndarray) -> Mapping[int, Stop]:
        stops = {}
        for copy in acting.tolist():
            try:
                if self._advance(copy):
                    stops[copy] = Stop.ENDED
                self._read(copy, finite=True)
            except UnitFailed as failure:
                self.failed(copy, failure)
                stops[copy] = Stop.BROKE
        return stops

    def diverged(self, copy: int, message: str) -> None:
        if not self._calls[copy]:
            raise self._cannot_start(copy, UnitFailed(message))
        self.failed(copy, UnitFailed(message))

    def failed(self, copy: int, failure: UnitFailed) -> None:
        """If it returns, the step only cuts its episode short."""
        raise failure

    def in_first_step(self, copy: int) -> bool:
        return self._calls[copy] <= self._substeps

    def describe(self, copy: int) -> str:
        """Where its latest step stands."""
        return f"at {self._time[copy, 0]:g} s, with {_shown(self._inputs[copy])}"

    def close(self) -> None:
        for unit in self.units:
            unit.close()

    def variables(self, use: Use) -> Mapping[str, Variable]:
        return self._by_use[use]

    def explain_variable(self, name: str, use: Use, own: Sequence[str]) -> str:
        everything, fit = self.model.variables, list(self.variables(use))
        if use == "read":
            outputs = [n for n, variable in everything.items() if variable.causality == "output"]
            choices = f"Its outputs are: {listed(outputs, _NAMES_SHOWN) or 'nothing'}."
        else:
            choices = f"What can be set {_WHEN[use]}: {listed(fit, _NAMES_SHOWN) or 'nothing'}."
        if (variable := everything.get(name)) is None:
            hint = suggest(name, [*fit, *own]) or suggest(name, everything)
            return f'the unit has no variable "{name}".{hint} {choices}'
        if use != "read" and not (variable.steers if use == "write" else variable.starts):
            return f'"{name}" ({variable.causality}) cannot be set {_WHEN[use]}. {choices}'
        return f'"{name}" is a {variable.type}; expected a number or a Boolean.'

    def values(self, variable: str) -> Reader:
        size = self.model.variables[variable].size
        values = self.readings.setdefault(variable, np.zeros((self.count, size)))
        return lambda: values

    def time(self) -> Reader:
        return lambda: self._time

    def inputs(self, variable: str) -> Writer:
        own = self.model.variables[variable]

        # They are set only with the step, because FMI allows no reading in between.
        def write(copies: np.ndarray, values: np.ndarray) -> None:
            for copy, row in zip(copies.tolist(), values.tolist(), strict=True):
                self._inputs[copy][own] = row

        return write

    @functools.cached_property
    def _by_use(self) -> dict[str, dict[str, Variable]]:
        named = self.model.variables.items()
        return {
            "read": {name: own for name, own in named if own.kind != "text"},
            "write": {name: own for name, own in named if own.kind != "text" and own.steers},
            "start": {
                name: own
                for name, own in named
                if own.starts and (own.kind != "text" or own.type == "String")
            },
        }

    def _advance(self, copy: int) -> bool:
        """Returns whether the model has ended its simulation."""
        unit, inputs, start = self.units[copy], self._inputs[copy], self._starts[copy].time_s
        for _ in range(self._substeps):
            # Products, because a sum of steps would drift from the unit's own clock.
            now = start + self._calls[copy] * self._step_s / self._substeps
            self._calls[copy] += 1
            ended = unit.advance(now, self._step_s / self._substeps, inputs)
            self._time[copy, 0] = start + self._calls[copy] * self._step_s / self._substeps
            if ended:
                return True
            inputs = {}
        return False

    def _read(self, copy: int, *, finite: bool) -> None:
        unit, variables = self.units[copy], self.model.variables
        for name, values in self.readings.items():
            values[copy] = unit.get(variables[name], finite=finite)

    def _start_values(self, copy: int) -> dict[Variable, list[Any]]:
        drawn = self._starts[copy].variables
        return {self.model.variables[name]: values for name, values in drawn.items()}

    def _cannot_start(self, copy: int, failure: UnitFailed) -> UnitFailed:
        values = _shown(self._start_values(copy))
        message = f"{self.model.path} could not start, with {values}: {failure}"
        return UnitFailed(message, fatal=failure.fatal)


def _shown(values: Values) -> str:
    pairs = (f"{variable.name}={' '.join(map(str, each))}" for variable, each in values.items())
    return ", ".join(pairs) or "its own start values"


def _substeps(spec: Spec, model: Model) -> int:
    """The calls of the unit's solver in a step."""
    lengths, substeps = [(spec.step_node, spec.step_s)], 1
    if (node := spec.setting("communication_step")) is not None:
        ratio = spec.step_s / node.positive(None)
        if not (_is_whole(ratio) and ratio < 1e9):
            raise node.error(f"step must be a whole number of these; it is {ratio:g} of them.")
        substeps = round(ratio)
        lengths.append((node, node.positive(None)))
    for own, seconds in lengths:
        if model.fixed_step_s and not _is_whole(seconds / model.fixed_step_s):
            raise own.error(
                f"the unit has a fixed step of {model.fixed_step_s:g} s, so give a whole "
                f"number of those; got {seconds:g}."
            )
    return substeps


def _is_whole(ratio: float) -> bool:
    return 0.5 < ratio < math.inf and math.isclose(ratio, round(ratio))
