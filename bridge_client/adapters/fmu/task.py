"""A task file, checked against its unit: what is observed, done, drawn and rewarded."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.fmu import task_file, terms
from bridge_client.adapters.fmu.model import Model, Variable
from bridge_client.adapters.fmu.task_file import Node
from bridge_client.errors import TaskError
from bridge_client.tasks.signals import declarable

_REQUIRED = {
    "step": "step: 0.1",
    "horizon": "horizon: 200",
    "act": "act: [{variable: NAME, min: 0, max: 1}]",
    "observe": "observe: [NAME]",
    "reward": "reward: [{variable: NAME, target: 1, shape: abs, weight: -1}]",
}
CONTINUOUS, DISCRETE = "continuous", "discrete"


class Task:
    """It keeps no state, so instances can share it."""

    def __init__(self, path: Path, model: Model) -> None:
        found = task_file.read(path)
        pays = any("reward" in node.attrib for node in found["success"] + found["failure"])
        for key, example in _REQUIRED.items():
            if not found[key] and not (key == "reward" and pays):
                raise TaskError(f'{path}: a task needs "{key}", such as `{example}`.')
        self._read_settings(found, model)
        self.options: dict[str, Any] = {}
        for node in found["option"]:
            node.allow("name", "value")
            self.options[node.attrib["name"]] = node.numbers("value")
        self.names = names = terms.Names(model, [n.attrib["name"] for n in found["set_point"]])
        self.set_points = [terms.SetPoint(node, names, self.options) for node in found["set_point"]]
        self.resets = [self._reset(node) for node in found["reset"]]
        acts = [act for node in found["act"] for act in terms.Act.each(node, names)]
        _refuse_double_setting([*acts, *self.set_points])
        _refuse_double_setting([*self.resets, *self.set_points])
        self._continuous = [act for act in acts if act.variable.is_real]
        self._discrete = [act for act in acts if not act.variable.is_real]
        self.observes = [terms.Observe(node, names) for node in found["observe"]]
        self.rewards = [terms.Reward(node, names) for node in found["reward"]]
        self.successes = [terms.Ending(node, names) for node in found["success"]]
        self.failures = [terms.Ending(node, names) for node in found["failure"]]
        for term in self.set_points:
            names.check_used(term.node, term.name)

    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (sum(term.size for term in self.observes),), np.float32)

    def action_space(self) -> spaces.Space:
        parts: dict[str, spaces.Space] = {}
        if self._continuous:
            low = [value for act in self._continuous for value in act.low]
            high = [value for act in self._continuous for value in act.high]
            parts[CONTINUOUS] = spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
        if choices := [values for act in self._discrete for values in act.choices]:
            counts, starts = list(map(len, choices)), list(map(_first_action, choices))
            parts[DISCRETE] = spaces.MultiDiscrete(counts, start=starts)
            if len(choices) == 1:
                parts[DISCRETE] = spaces.Discrete(counts[0], start=starts[0])
        return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))

    def metadata(self) -> dict[str, Any]:
        """Its signals and period, as an environment declares them."""
        commanded = {
            key: declarable(s for act in acts for s in self.names.signals(act.variable.name))
            for key, acts in ((CONTINUOUS, self._continuous), (DISCRETE, self._discrete))
            if acts
        }
        return {
            "observation_signals": declarable(s for term in self.observes for s in term.signals),
            "action_signals": commanded if len(commanded) > 1 else next(iter(commanded.values())),
            "period_s": self.step_s,
        }

    def inputs(self, action: Any) -> dict[Variable, list[float]]:
        """What an action sets each variable to."""
        inputs = {}
        for key, acts in ((CONTINUOUS, self._continuous), (DISCRETE, self._discrete)):
            part = action[key] if self._continuous and self._discrete else action
            values = iter(np.ravel(part).tolist())
            for act in acts:
                if act.choices:
                    inputs[act.variable] = [_chosen(each, next(values)) for each in act.choices]
                    continue
                # A bound in float32 may lie just outside the unit's own.
                bounds = zip(act.low, act.high, strict=True)
                inputs[act.variable] = [min(max(next(values), low), high) for low, high in bounds]
        return inputs

    def inputs_at(self, share: Callable[[], float]) -> dict[Variable, list[float]]:
        """Inputs whose numbers each lie a `share` of the way from their min to their max."""
        inputs: dict[Variable, list[float]] = {}
        for act in self._continuous:
            bounds = zip(act.low, act.high, strict=True)
            inputs[act.variable] = [min(low + share() * (high - low), high) for low, high in bounds]
        for act in self._discrete:
            inputs[act.variable] = [c[min(int(share() * len(c)), len(c) - 1)] for c in act.choices]
        return inputs

    def step_error(self, message: str) -> TaskError:
        return self._step_node.error(message)

    def _read_settings(self, found: dict[str, list[Node]], model: Model) -> None:
        self._step_node = found["step"][0]
        self.step_s = self._step_node.positive(None)
        self.horizon = found["horizon"][0].whole()
        self.substeps = 1
        for node in found["communication_step"]:
            ratio = self.step_s / node.positive(None)
            if not (_is_whole(ratio) and ratio < 1e9):
                raise node.error(f"step must be a whole number of these; it is {ratio:g} of them.")
            self.substeps = round(ratio)
        for node in found["step"] + found["communication_step"]:
            if model.fixed_step_s and not _is_whole(node.positive(None) / model.fixed_step_s):
                raise node.error(
                    f"the unit has a fixed step of {model.fixed_step_s:g} s, so give a whole "
                    f"number of those; got {node.text}."
                )
        self.new_instance = False
        for node in found["new_instance"]:
            if (word := node.word(None).lower()) not in ("true", "false", "yes", "no"):
                raise node.error(f'expected true or false, got "{node.text}".')
            self.new_instance = word in ("true", "yes")

    def _reset(self, node: Node) -> terms.Draw:
        node.allow("name", "value")
        name, variable = node.attrib["name"], None
        if not self.names.is_time(name):
            variable = self.names.settable(node, name, between_steps=False)
        return terms.Draw(node, variable, self.options)


def _is_whole(ratio: float) -> bool:
    return 0.5 < ratio < math.inf and math.isclose(ratio, round(ratio))


def _first_action(choices: Sequence[int]) -> int:
    """An action is its value, unless the values have gaps. Then the actions count from 0."""
    return choices[0] if choices[-1] - choices[0] < len(choices) else 0


def _chosen(choices: Sequence[int], action: float) -> float:
    return choices[min(max(round(action) - _first_action(choices), 0), len(choices) - 1)]


def _refuse_double_setting(setters: list[terms.Act | terms.Draw]) -> None:
    """Of two entries that set one variable, one would be lost."""
    first: dict[Variable, Node] = {}
    for setter in setters:
        if setter.variable in first:
            other = first[setter.variable]
            raise setter.node.error(
                f'"{setter.variable.name}" is set already, by {other.tag} at {other.where}.'
            )
        if setter.variable is not None:
            first[setter.variable] = setter.node
