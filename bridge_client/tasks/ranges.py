"""Ranges to draw from, in which $NAME stands for an option's numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bridge_client.errors import suggest
from bridge_client.tasks.nodes import Node

Options = Mapping[str, Any]
_TRUTH = {"true": "1", "false": "0"}


def numbers(node: Node, key: str | None, options: Options) -> list[float]:
    values: list[float] = []
    for word in node.words(key):
        sign, dollar, option = word.partition("$")
        if not dollar or sign not in ("", "-"):
            values += node.to_numbers(key, [_TRUTH.get(word.lower(), word)])
            continue
        if option not in options:
            raise node.error(
                f'no option "{option}".{suggest(option, options)} '
                f"Give its default: {node.option_example(option)}"
            )
        given = options[option]
        parts = given.split() if isinstance(given, str) else given
        parts = parts if isinstance(parts, list | tuple) else [parts]
        own = node.to_numbers(f"options.{option}", parts)
        values += [-number for number in reversed(own)] if sign else own
    return values


class Range:
    """One number, or a low and a high one. `check` may refuse the two."""

    def __init__(
        self,
        node: Node,
        key: str | None,
        defaults: Options,
        check: Callable[[float, float], None] | None = None,
    ) -> None:
        self._node, self._key, self._check = node, key, check
        self.follows_options = any("$" in word for word in node.words(key))
        #: With the options' defaults.
        self.default = self._read(defaults)

    def bounds(self, options: Options) -> tuple[float, float]:
        return self._read(options) if self.follows_options else self.default

    def draw(self, random: np.random.Generator, options: Options, size: int | None = None) -> Any:
        low, high = self.bounds(options)
        return low + (high - low) * random.random(size)

    def _read(self, options: Options) -> tuple[float, float]:
        values = numbers(self._node, self._key, options)
        if len(values) not in (1, 2) or values[0] > values[-1]:
            raise self._node.error(
                f'{self._key or "value"}="{" ".join(self._node.words(self._key))}": '
                f"expected one number, or a low and a high one; got {values}."
            )
        if self._check is not None:
            self._check(values[0], values[-1])
        return values[0], values[-1]


class Steps:
    """A range of whole numbers of steps."""

    def __init__(self, node: Node, key: str, defaults: Options, least: int, most: int) -> None:
        def check(*bounds: float) -> None:
            for value in bounds:
                if not (value.is_integer() and least <= value <= most):
                    raise node.error(
                        f"{key}: expected a whole number of steps from {least} to {most:,}, "
                        f"got {value:g}."
                    )

        self._range = Range(node, key, defaults, check)
        #: No draw is above this.
        self.most = most if self._range.follows_options else int(self._range.default[1])

    def draw(self, random: np.random.Generator, options: Options) -> int:
        """A single number takes nothing from the generator."""
        low, high = map(int, self._range.bounds(options))
        return low if low == high else int(random.integers(low, high, endpoint=True))
