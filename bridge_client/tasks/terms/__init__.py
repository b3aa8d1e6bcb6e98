"""The parts of terms that mean the same in every task language."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bridge_client.errors import suggest
from bridge_client.tasks.nodes import Node

logger = logging.getLogger("bridge_client")

SHAPES: dict[str, Callable[[float], float]] = {
    "linear": float,
    "abs": abs,
    "square": lambda value: value * value,
}


def one_or_each(node: Node, attribute: str, count: int) -> list[float]:
    values = node.numbers(attribute)
    if len(values) not in (1, count):
        wanted = "1 number" if count == 1 else f"1 or {count} numbers"
        raise node.error(f"{attribute}: expected {wanted}, got {len(values)}.")
    return values * count if len(values) == 1 else values


def sin_cos(angles: Iterable[float]) -> list[float]:
    return [f(angle) for angle in angles for f in (math.sin, math.cos)]


def option_range(node: Node, attribute: str, options: Mapping[str, Any]) -> tuple[float, float]:
    """One number, or a low and a high one. $NAME stands for an option's numbers."""
    words = node.words(attribute)
    values: list[float] = []
    for word in words:
        sign, dollar, option = word.partition("$")
        if not dollar or sign not in ("", "-"):
            values += node.to_numbers(attribute, [word])
            continue
        if option not in options:
            raise node.error(
                f'no option "{option}".{suggest(option, options)} '
                f"Give its default: {node.option_example(option)}"
            )
        given = options[option]
        parts = given.split() if isinstance(given, str) else given
        parts = parts if isinstance(parts, list | tuple) else [parts]
        numbers = node.to_numbers(f"options.{option}", parts)
        values += [-number for number in reversed(numbers)] if sign else numbers
    if len(values) not in (1, 2) or values[0] > values[-1]:
        raise node.error(
            f'{attribute}="{" ".join(words)}": expected one number, or a low and a high one; '
            f"got {values}."
        )
    return values[0], values[-1]


def warn_of_unused(given: Mapping, known: Mapping, warned: set[str], noun: str) -> None:
    """Warns once of each option that the task lacks. `noun` speaks of it, and may hold {name}."""
    for name in given.keys() - known.keys() - warned:
        warned.add(name)
        lacking, hint = noun.format(name=name), suggest(name, known)
        logger.warning("options.%s changes nothing: the task has no %s.%s", name, lacking, hint)


class Threshold:
    """The test of a success, which every number must pass, or of a failure, which any may."""

    TESTS = ("below", "above", "within", "outside")

    def __init__(self, node: Node) -> None:
        test = node.kind(self.TESTS)
        self._quantifier = all if node.tag == "success" else any
        self._inside = test == "within"
        if test == "below":
            self._low, self._high = node.number(test), math.inf
        elif test == "above":
            self._low, self._high = -math.inf, node.number(test)
        else:
            self._low, self._high = node.numbers(test, 2)
            if self._low > self._high:
                raise node.error(f"{test}: expected the low number first.")

    def __call__(self, values: Iterable[float]) -> bool:
        return self._quantifier((self._low <= v <= self._high) == self._inside for v in values)
