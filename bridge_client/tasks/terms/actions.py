"""One agent's action: its space, and its way to the actuators."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from bridge_client.errors import TaskError
from bridge_client.tasks.episodes import MOST_STEPS_BACK, Delay
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Steps
from bridge_client.tasks.terms import actuators
from bridge_client.tasks.terms.quantities import Quantities, Quantity
from bridge_client.wire.signals import Signal

CONTINUOUS, DISCRETE = "continuous", "discrete"


class _Choice(NamedTuple):
    """One discrete action."""

    signal: Signal
    columns: slice
    first: int
    options: int
    table: np.ndarray | None  # None if the action is the value

    def values(self, actions: np.ndarray) -> np.ndarray:
        index = np.clip(np.round(actions) - self.first, 0, self.options - 1).astype(np.int64)
        return index[:, None] + self.first if self.table is None else self.table[index]


class Actions:
    def __init__(self, nodes: Sequence[Node], quantities: Quantities) -> None:
        episodes = quantities.episodes
        self.actuators = [each for node in nodes for each in actuators.bind(node, quantities)]
        self.low = np.array([value for each in self.actuators for value in each.low])
        self.high = np.array([value for each in self.actuators for value in each.high])
        #: Each copy's latest numbers, in the order of the entries. A choice gives its numbers.
        self.latest = np.zeros((episodes.count, len(self.low)))
        signals = [signal for each in self.actuators for signal in each.signals]
        last = [Signal(f"action({name.partition('.pd(')[0]})", unit) for name, unit in signals]
        self.quantity = Quantity(lambda: self.latest, last)
        self._choices: list[_Choice] = []
        self._routes: list[tuple[actuators.Actuator, slice, Delay | None]] = []
        continuous: list[int] = []
        size = 0
        for each in self.actuators:
            columns = slice(size, size := size + len(each.low))
            if choices := _choices(each, columns):
                self._choices += choices
            else:
                continuous += range(columns.start, columns.stop)
            delay = None
            if "delay" in each.node.attrib:
                steps = Steps(each.node, "delay", episodes.spec.options, 0, MOST_STEPS_BACK)
                if episodes.backend.simulated:
                    delay = Delay(steps, episodes, len(each.low))
            self._routes.append((each, columns, delay))
        self._continuous = np.array(continuous, np.int64)
        #: By CONTINUOUS and DISCRETE, for the kinds that it has.
        self.signals: dict[str, list[Signal]] = {}
        if continuous or not self._choices:
            self.signals[CONTINUOUS] = [signals[column] for column in continuous]
        if self._choices:
            self.signals[DISCRETE] = [choice.signal for choice in self._choices]

    def space(self) -> spaces.Space:
        parts: dict[str, spaces.Space] = {}
        if CONTINUOUS in self.signals:
            low, high = (
                each[self._continuous].astype(np.float32) for each in (self.low, self.high)
            )
            parts[CONTINUOUS] = spaces.Box(low, high)
        if self._choices:
            counts = [choice.options for choice in self._choices]
            firsts = [choice.first for choice in self._choices]
            parts[DISCRETE] = spaces.MultiDiscrete(counts, start=firsts)
            if len(counts) == 1:
                parts[DISCRETE] = spaces.Discrete(counts[0], start=firsts[0])
        return spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))

    def at(self, share: Callable[[], float]) -> Any:
        """The action whose numbers each lie a `share` of the way from their min to their max."""
        bounds = zip(self.low[self._continuous], self.high[self._continuous], strict=True)
        parts = {
            CONTINUOUS: [low + share() * (high - low) for low, high in bounds],
            DISCRETE: [
                c.first + min(int(share() * c.options), c.options - 1) for c in self._choices
            ],
        }
        return parts if len(self.signals) > 1 else parts[next(iter(self.signals))]

    def begin(self, copy: int) -> None:
        self.latest[copy] = 0
        for actuator, _, delay in self._routes:
            if delay is not None:
                delay.begin(copy)
            if actuator.begin is not None:
                actuator.begin(copy)

    def note(self, copies: np.ndarray, values: np.ndarray) -> None:
        """Tells the rewards of an action that takes another way, and may have any size."""
        if values.shape[1] != self.latest.shape[1]:
            self.latest = np.zeros((len(self.latest), values.shape[1]))
        self.latest[copies] = values

    def __call__(self, copies: np.ndarray, actions: Any) -> None:
        """Takes an action of the space for each of the copies."""
        # A bound in float32 may lie just outside the simulator's own.
        values = np.minimum(np.maximum(self._numbers(actions), self.low), self.high)
        self.note(copies, values)
        for actuator, columns, delay in self._routes:
            own = values[:, columns]
            actuator.write(copies, own if delay is None else delay(copies, own))

    def _numbers(self, actions: Any) -> np.ndarray:
        if not self._choices:
            return _rows(actions, len(self.low))
        values = np.empty((len(actions), len(self.low)))
        if CONTINUOUS in self.signals:
            continuous = [action[CONTINUOUS] for action in actions]
            values[:, self._continuous] = _rows(continuous, len(self._continuous))
            actions = [action[DISCRETE] for action in actions]
        for choice, chosen in zip(self._choices, _rows(actions, len(self._choices)).T, strict=True):
            values[:, choice.columns] = choice.values(chosen)
        return values


def _rows(actions: Any, size: int) -> np.ndarray:
    values = np.asarray(actions).reshape(len(actions), -1).astype(float)
    if values.shape[1] != size:
        raise TaskError(
            f"the <act> elements take {size} numbers, got {values.shape[1]}. "
            "A Task with its own action_space needs its own act()."
        )
    return values


def _choices(actuator: actuators.Actuator, columns: slice) -> list[_Choice]:
    if (table := actuator.table) is not None:
        names = ", ".join(signal.name for signal in actuator.signals)
        rows = " | ".join(" ".join(f"{value:.9g}" for value in row) for row in table)
        return [_Choice(Signal(f"{names}: {rows}"), columns, 0, len(table), table)]
    choices = []
    for index, values in enumerate(actuator.whole_values):
        own = slice(columns.start + index, columns.start + index + 1)
        # An action is its value, unless the values have gaps. Then the actions count from 0.
        has_gaps = values[-1] - values[0] >= len(values)
        first, table = (0, np.reshape(values, (-1, 1))) if has_gaps else (values[0], None)
        choices.append(_Choice(actuator.signals[index], own, first, len(values), table))
    return choices
