"""The model's own variables: what a task may do with each, and drawing their values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bridge_client.errors import listed
from bridge_client.tasks.backend import Backend, Use, Variable
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Options, Range


def find(node: Node, backend: Backend, name: str, use: Use, own: Sequence[str] = ()) -> Variable:
    """`own` has the task's other names that would do here."""
    known = backend.variables(use)
    if name not in known:
        raise node.error(backend.explain_variable(name, use, own))
    return known[name]


def check_values(node: Node, name: str, variable: Variable, values: Iterable[float]) -> None:
    for value in map(float, values):
        if not variable.low <= value <= variable.high:
            raise node.error(
                f'the unit allows "{name}" from {variable.low:g} to {variable.high:g}; '
                f"got {value:g}."
            )
        if variable.kind == "whole" and not value.is_integer():
            raise node.error(f'"{name}" takes whole numbers; got {value:g}.')


def choices(node: Node, name: str, variable: Variable, low: float, high: float) -> Sequence[int]:
    if not (values := variable.whole_values(low, high)):
        raise node.error(
            f'"{name}" has no value from {low:g} to {high:g}. '
            f"It takes: {listed([str(item) for item in variable.items], 20)}."
        )
    return values


def refuse_double_setting(setters: Iterable[tuple[Node, str, object]]) -> None:
    """Takes each entry, a name that it sets, and what that is. Of two, one would be lost."""
    first: dict[object, Node] = {}
    for node, name, target in setters:
        if target in first:
            other = first[target]
            raise node.error(f'"{name}" is set already, by {other.tag} at {other.where}.')
        first[target] = node


class Draw:
    """A start value or a set point."""

    def __init__(self, node: Node, name: str, variable: Variable, defaults: Options) -> None:
        self._variable = variable
        self._text = node.names("value") if variable.kind == "text" else None

        def check(low: float, high: float) -> None:
            check_values(node, name, variable, (low, high))
            if variable.items:
                choices(node, name, variable, low, high)

        if self._text is None:
            self.range = Range(node, node.value_key, defaults, check)

    def __call__(self, random: np.random.Generator, options: Options) -> list[Any]:
        if self._text is not None:
            return self._text
        variable, (low, high) = self._variable, self.range.bounds(options)
        if variable.kind == "real":
            return [low + (high - low) * random.random() for _ in range(variable.size)]
        if not variable.items:
            return random.integers(int(low), int(high), variable.size, endpoint=True).tolist()
        values = variable.whole_values(low, high)
        return [values[index] for index in random.integers(len(values), size=variable.size)]
