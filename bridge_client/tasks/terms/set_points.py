"""The numbers that a task chooses: commands, targets and disturbances."""

import numpy as np

from bridge_client.errors import listed, suggest
from bridge_client.tasks.backend import Start, Variable
from bridge_client.tasks.episodes import NEVER, Episodes
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Steps
from bridge_client.tasks.terms import variables


class SetPoint:
    def __init__(self, node: Node, name: str, episodes: Episodes) -> None:
        self.node, self.name, self._episodes = node, name, episodes
        backend, defaults = episodes.backend, episodes.spec.options
        if name in backend.time_names:
            raise node.error(f'the name "{name}" is taken by the clock.')
        self.is_input = name in backend.variables("read") or name in backend.variables("start")
        self.variable = Variable()
        if self.is_input:
            self.variable = variables.find(node, backend, name, "write")
            self._write = backend.inputs(name)
        self.values = np.zeros((episodes.count, self.variable.size))
        self._series, self._every = episodes.spec.series.get(name), None
        if self._series is None:
            node.allow("name", "value", "every", text=True)
            self._draw = variables.Draw(node, name, self.variable, defaults)
            low, high = self._draw.range.default
            if "every" in node.attrib:
                self._every = Steps(node, "every", defaults, 1, 10**18)
        else:
            low, high = self._series.values.min(), self._series.values.max()
            self._check_series()
        self._due = np.full(episodes.count, NEVER)
        self._operator = backend.set_point(name, low, high)

    def begin(self, copy: int, start: Start) -> None:
        if self._series is None:
            self._choose(copy)
        else:
            self.values[copy] = self._series.at(np.array(start.time_s))
        if self.is_input:
            start.variables[self.name] = self.values[copy].tolist()

    def apply(self, acting: np.ndarray) -> None:
        if self.is_input:
            self._write(acting, self.values[acting])

    def move(self) -> None:
        """After the reward, which is for the set points that the policy had seen."""
        if self._operator is not None:
            self.values[:] = self._operator()
        elif self._series is not None:
            self.values[:] = self._series.at(self._episodes.time())[:, None]
        elif self._every is not None:
            for copy in (self._episodes.steps >= self._due).nonzero()[0].tolist():
                self._choose(copy)

    def check_starts(self, low: float, high: float) -> None:
        """Refuses a range of start times that the series does not cover."""
        if self._series is not None:
            first, last = self._series.times[[0, -1]]
            if low < first or high > last:
                raise self.node.error(
                    f"the series runs from {first:g} to {last:g} s, but an episode can start at "
                    f"{low if low < first else high:g} s. Choose the start with a reset of time."
                )

    def refuse_as_unread(self) -> None:
        """One that is named after a misspelt input would do nothing."""
        inputs = list(self._episodes.backend.variables("write"))
        message = f'nothing reads "{self.name}".'
        if inputs:
            message = (
                f"{message[:-1]}, and the unit has no such input.{suggest(self.name, inputs)} "
                f"What can be set between steps: {listed(inputs, 20)}."
            )
        raise self.node.error(message)

    def _choose(self, copy: int) -> None:
        episodes = self._episodes
        random, options = episodes.random[copy], episodes.options[copy]
        self.values[copy] = self._draw(random, options)
        if self._every is not None:
            self._due[copy] = episodes.steps[copy] + self._every.draw(random, options)

    def _check_series(self) -> None:
        assert self._series is not None
        values = np.unique(self._series.values)
        whole = self.variable.kind == "whole"
        if whole and self._series.linear:
            raise self.node.error(f'between: "{self.name}" takes whole numbers, so expected hold.')
        checked = values if whole else values[[0, -1]]
        variables.check_values(self.node, self.name, self.variable, checked)
        for value in values if self.variable.items else ():
            variables.choices(self.node, self.name, self.variable, value, value)
