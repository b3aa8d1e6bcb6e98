"""One class for each kind of entry in a task file."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from bridge_client.adapters.fmu.model import Model, Variable
from bridge_client.adapters.fmu.task_file import Node
from bridge_client.errors import listed, suggest
from bridge_client.tasks.signals import elements, encoded, minus
from bridge_client.tasks.terms import SHAPES, Threshold, one_or_each, option_range, sin_cos
from bridge_client.wire.signals import Signal

TIME = "time"
_NAMES_SHOWN = 20
_TRUTH = {"true": "1", "false": "0"}
# Gives the present numbers of a variable, of a set point, or of the time.
Read = Callable[[str], list[float]]


class Names:
    """What a task can refer to."""

    def __init__(self, model: Model, set_points: Collection[str]) -> None:
        self.variables = model.variables
        self.set_points = set_points
        #: The names that some entry reads.
        self.used: set[str] = set()

    def is_time(self, name: str) -> bool:
        if name in self.variables:
            return self.variables[name].causality == "independent"
        return name == TIME

    def size(self, node: Node, name: str) -> int:
        """Refuses a name that cannot be read as numbers."""
        self.used.add(name)
        if name not in self.variables and (name in self.set_points or name == TIME):
            return 1
        outputs = [n for n, variable in self.variables.items() if variable.causality == "output"]
        known = [*self.variables, *self.set_points, TIME]
        variable = self._find(node, name, known, f"Its outputs are: {_listed(outputs)}.")
        if not variable.is_number:
            raise node.error(f'"{name}" is a {variable.type}; expected a number or a Boolean.')
        return variable.size

    def signals(self, name: str) -> list[Signal]:
        if (variable := self.variables.get(name)) is None:
            return [Signal(name, "s" if name == TIME else "")]
        return elements(name, variable.size, variable.unit)

    def settable(self, node: Node, name: str, *, between_steps: bool) -> Variable:
        fit = [n for n, v in self.variables.items() if (v.steers if between_steps else v.starts)]
        when = "between steps" if between_steps else "at the start"
        choices = f"What can be set {when}: {_listed(fit)}."
        variable = self._find(node, name, fit, choices)
        if name not in fit:
            raise node.error(f'"{name}" ({variable.causality}) cannot be set {when}. {choices}')
        if not variable.is_number and (between_steps or variable.type != "String"):
            raise node.error(f'"{name}" is a {variable.type}; expected a number or a Boolean.')
        return variable

    def check_used(self, node: Node, name: str) -> None:
        """Refuses a set point that would do nothing, as one named after a misspelt input does."""
        if name not in self.variables and name not in self.used:
            inputs = [n for n, variable in self.variables.items() if variable.steers]
            raise node.error(
                f'nothing reads "{name}", and the unit has no such input.{suggest(name, inputs)} '
                f"What can be set between steps: {_listed(inputs)}."
            )

    def _find(self, node: Node, name: str, known: Collection[str], choices: str) -> Variable:
        if name not in self.variables:
            hint = suggest(name, known) or suggest(name, self.variables)
            raise node.error(f'the unit has no variable "{name}".{hint} {choices}')
        return self.variables[name]


def _listed(names: Sequence[str]) -> str:
    return listed(names, _NAMES_SHOWN) or "nothing"


class Quantity:
    """Some variables, less what the key `origin` gives: a number, or something to read."""

    def __init__(self, node: Node, names: Names, origin: str) -> None:
        self.variables = node.names("variable")
        self.size = sum(names.size(node, name) for name in self.variables)
        self.origin: str | None = None
        self._offsets = [0.0] * self.size
        if origin not in node.attrib:
            return
        if node.words(origin)[0][0] in "+-.0123456789":
            self._offsets = one_or_each(node, origin, self.size)
            return
        self.origin = node.attrib[origin]
        if (size := names.size(node, self.origin)) not in (1, self.size):
            raise node.error(f'{origin}: "{self.origin}" has {size} numbers; expected {self.size}.')

    def __call__(self, read: Read) -> list[float]:
        values = [value for name in self.variables for value in read(name)]
        offsets = self._offsets if self.origin is None else read(self.origin)
        return [value - offsets[index % len(offsets)] for index, value in enumerate(values)]

    def signals(self, names: Names) -> list[Signal]:
        own = [signal for name in self.variables for signal in names.signals(name)]
        origins: Sequence[str | float] = self._offsets
        if self.origin is not None:
            origins = [signal.name for signal in names.signals(self.origin)]
        return [minus(signal, origins[index % len(origins)]) for index, signal in enumerate(own)]


class Observe:
    def __init__(self, node: Node, names: Names) -> None:
        node.allow("variable", "from", "scale", "encode")
        self._quantity = Quantity(node, names, "from")
        self._scale = node.positive("scale", 1.0)
        self._sin_cos = node.choice("encode", ("plain", "sin_cos"), "plain") == "sin_cos"
        measured = self._quantity.signals(names)
        self.signals = encoded(measured, sin_cos=self._sin_cos, scale=self._scale)
        self.size = len(self.signals)

    def __call__(self, read: Read) -> list[float]:
        values = self._quantity(read)
        return [value * self._scale for value in (sin_cos(values) if self._sin_cos else values)]


class Act:
    """One variable that the action sets, with the bounds of each of its numbers."""

    def __init__(self, node: Node, variable: Variable, low: list[float], high: list[float]) -> None:
        self.node, self.variable, self.low, self.high = node, variable, low, high
        name = variable.name
        if not all(map(math.isfinite, (*low, *high))):
            raise node.error(f'"{name}" has no limits of its own, so give a min and a max.')
        if any(least >= most for least, most in zip(low, high, strict=True)):
            raise node.error(f'"{name}": expected min below max, got {low} and {high}.')
        _check_values(node, variable, [*low, *high])
        #: For each number of a variable that is not real, the values to choose from.
        self.choices: list[Sequence[int]] = []
        if not variable.is_real:
            self.choices = [_choices(node, variable, *pair) for pair in zip(low, high, strict=True)]

    @classmethod
    def each(cls, node: Node, names: Names) -> list["Act"]:
        node.allow("variable", "min", "max")
        variables = [names.settable(node, n, between_steps=True) for n in node.names("variable")]
        low = [float(variable.low) for variable in variables for _ in range(variable.size)]
        high = [float(variable.high) for variable in variables for _ in range(variable.size)]
        if "max" in node.attrib:
            high = one_or_each(node, "max", len(high))
            low = [max(least, -most) for least, most in zip(low, high, strict=True)]
        if "min" in node.attrib:
            low = one_or_each(node, "min", len(low))
        lows, highs = iter(low), iter(high)
        return [cls(node, v, [*islice(lows, v.size)], [*islice(highs, v.size)]) for v in variables]


def _check_values(node: Node, variable: Variable, values: Sequence[float]) -> None:
    for value in values:
        if not variable.low <= value <= variable.high:
            raise node.error(
                f'the unit allows "{variable.name}" from {variable.low:g} to {variable.high:g}; '
                f"got {value:g}."
            )
        if not variable.is_real and not value.is_integer():
            raise node.error(f'"{variable.name}" takes whole numbers; got {value:g}.')


def _choices(node: Node, variable: Variable, low: float, high: float) -> Sequence[int]:
    if not (values := variable.whole_values(low, high)):
        raise node.error(
            f'"{variable.name}" has no value from {low:g} to {high:g}. '
            f"It takes: {_listed([str(item) for item in variable.items])}."
        )
    return values


class Draw:
    """A start value or a set point. `variable` is None if the unit does not hear of it."""

    def __init__(self, node: Node, variable: Variable | None, options: Mapping[str, Any]) -> None:
        self.node, self.variable, self.name = node, variable, node.attrib["name"]
        self._text = None
        if variable is not None and not variable.is_number:
            self._text = node.names("value")
            return
        node.set("value", " ".join(_TRUTH.get(word.lower(), word) for word in node.words("value")))
        self._range(options)

    def __call__(self, random: np.random.Generator, options: Mapping[str, Any]) -> list[Any]:
        if self._text is not None:
            return self._text
        low, high = self._range(options)
        size = 1 if self.variable is None else self.variable.size
        if self.variable is None or self.variable.is_real:
            return random.uniform(low, high, size).tolist()
        if not self.variable.items:
            return random.integers(int(low), int(high), size, endpoint=True).tolist()
        values = self.variable.whole_values(low, high)
        return [values[index] for index in random.integers(len(values), size=size)]

    def _range(self, options: Mapping[str, Any]) -> tuple[float, float]:
        bounds = option_range(self.node, "value", options)
        if self.variable is not None:
            _check_values(self.node, self.variable, bounds)
            if self.variable.items:
                _choices(self.node, self.variable, *bounds)
        return bounds


class SetPoint(Draw):
    def __init__(self, node: Node, names: Names, options: Mapping[str, Any]) -> None:
        node.allow("name", "value", "every")
        name, variable = node.attrib["name"], None
        if names.is_time(name):
            raise node.error(f'the name "{name}" is taken by the clock.')
        if name in names.variables:
            variable = names.settable(node, name, between_steps=True)
        super().__init__(node, variable, options)
        self.every = node.positive("every", math.inf)
        if "every" in node.attrib and not self.every.is_integer():
            raise node.error(f"every: expected a whole number of steps, got {self.every:g}.")


class Reward:
    def __init__(self, node: Node, names: Names) -> None:
        self._kind = kind = node.kind(("variable", "action", "constant"))
        self.quantity = None
        if kind == "variable":
            node.allow(kind, "target", "shape", "weight")
            self.quantity = Quantity(node, names, "target")
        else:
            node.allow(kind, *(("weight",) if kind == "action" else ()))
        self._weight = node.number("constant" if kind == "constant" else "weight", 1.0)
        shape = node.choice("action" if kind == "action" else "shape", SHAPES, "linear")
        self._shape = SHAPES[shape]

    def __call__(self, read: Read, action: Sequence[float]) -> float:
        if self._kind == "constant":
            return self._weight
        values = action if self.quantity is None else self.quantity(read)
        return self._weight * sum(map(self._shape, values))


class Ending:
    """A success or a failure."""

    def __init__(self, node: Node, names: Names) -> None:
        node.allow("variable", "from", *Threshold.TESTS, "reward")
        self.node = node
        self._quantity = Quantity(node, names, "from")
        self._is_met = Threshold(node)
        self.reward = node.number("reward", 0.0)

    def __call__(self, read: Read) -> bool:
        return self._is_met(self._quantity(read))
