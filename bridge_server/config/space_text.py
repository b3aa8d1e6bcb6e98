"""Read a space as Gymnasium prints it, or as Python code writes it. Nothing is evaluated."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.errors import InvalidData, suggest
from bridge_client.wire.spaces import encode_space

MAX_DEPTH = 64
MAX_VALUES = 2**26

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<gap>\.\.\.)
      | (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)
      | (?P<name>[-+]?[a-z_][\w.]*)
      | '(?P<text>[^']*)' | "(?P<text2>[^"]*)"
      | (?P<mark>\S)
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CONSTANTS = {"inf": math.inf, "pi": math.pi, "True": True, "False": False}
_TYPOGRAPHY = str.maketrans("\u2212\u2018\u2019\u201c\u201d", "-''\"\"")
_DTYPES = ("bool", "float16", "float32", "float64", *(
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
))  # fmt: skip


class NotASpace(ValueError):
    """The message says what is wrong with the text."""


def parse_space(text: str) -> spaces.Space:
    reader = _Reader(text.translate(_TYPOGRAPHY))
    space = reader.value(0)
    if reader.token != ("end", ""):
        raise reader.unexpected("the end")
    if not isinstance(space, spaces.Space):
        raise NotASpace(f"it starts with none of {', '.join(_MAKERS)}")
    try:
        encode_space(space, "the space")
    except InvalidData as error:
        raise NotASpace(str(error).rstrip(".")) from None
    return space


class _Reader:
    def __init__(self, text: str) -> None:
        self._matches = _TOKEN.finditer(text.rstrip())
        self._values_left = MAX_VALUES
        self.token = ("", "")
        self._advance()

    def _advance(self) -> tuple[str, str]:
        former, match = self.token, next(self._matches, None)
        kind = match.lastgroup if match else None
        self.token = (kind.rstrip("2"), match[kind]) if match and kind else ("end", "")
        return former

    def _take(self, *marks: str) -> bool:
        found = self.token[0] == "mark" and self.token[1] in marks
        if found:
            self._advance()
        return found

    def unexpected(self, due: str) -> NotASpace:
        found = "the text ends" if self.token[0] == "end" else f'"{self.token[1][:40]}" stands'
        return NotASpace(f"{found} where {due} is due")

    def value(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise NotASpace(f"it is nested more than {MAX_DEPTH} levels deep")
        kind, word = self.token
        if kind == "gap":
            raise NotASpace('NumPy has left bounds out at "...". Give one number for them all')
        if kind == "end" or (kind == "mark" and word not in _CLOSERS):
            raise self.unexpected("a value")
        self._advance()
        if kind == "number":
            return int(word) if re.fullmatch(r"[-+]?\d{1,40}", word) else float(word)
        if kind == "text":
            return word
        if kind == "mark":
            items, named = self._items(_CLOSERS[word], depth)
            if items and named:
                raise NotASpace("some values in one pair of brackets have keys, and some do not")
            return named or items
        name = word.rpartition(".")[2].lstrip("+-")  # Whatever module it is written with.
        if self._take("("):
            made = self._call(name, *self._items(")", depth))
        else:
            made = _CONSTANTS.get(name, name)
        if word.startswith("-") and not isinstance(made, float):
            raise NotASpace(f'"{word[:40]}" is not a number')
        return -made if word.startswith("-") else made

    def _items(self, closer: str, depth: int) -> tuple[list[Any], dict[str, Any]]:
        items: list[Any] = []
        named: dict[str, Any] = {}
        while not self._take(closer):
            kind, word = self.token
            if kind == "end":
                raise self.unexpected(f'"{closer}"')
            item = self.value(depth + 1)
            if kind in ("name", "text") and self._take(":", "="):
                if word in named:
                    raise NotASpace(f'"{word[:40]}" is given twice')
                named[word] = self.value(depth + 1)
            else:
                items.append(item)
            self._take(",")  # NumPy prints arrays with none.
        return items, named

    def _call(self, name: str, items: list[Any], named: dict[str, Any]) -> Any:
        if name in ("array", "float") and items:  # As in np.array([...]) and float("inf").
            return float(items[0]) if items[0] in ("inf", "+inf", "-inf") else items[0]
        if name not in _MAKERS:
            hint = suggest(name, _MAKERS)
            raise NotASpace(f'"{name[:40]}" is none of {", ".join(_MAKERS)}.{hint}'.rstrip("."))
        maker, example = _MAKERS[name]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Gymnasium remarks on every cast of a bound.
                return maker(self._count, *items, **named)
        except NotASpace:
            raise
        except (ArithmeticError, AssertionError, TypeError, ValueError) as error:
            reason = re.sub(r"^_\w+\(\) ", "", " ".join(str(error).split()))[:200]
            reason = f" ({reason.rstrip('.')})" if reason and "positional" not in reason else ""
            raise NotASpace(f"its {name} is wrong{reason}. An example is {example}") from None

    def _count(self, shape: Any) -> tuple[int, ...]:
        """Checks a shape before anything of its size is made."""
        sizes = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
        if not all(type(size) is int and size > 0 for size in sizes):
            raise ValueError("a shape holds whole numbers above 0")
        self._values_left -= math.prod(sizes)
        if self._values_left < 0:
            raise NotASpace(f"it holds more than {MAX_VALUES:,} values")
        return sizes


_Count = Callable[[Any], tuple[int, ...]]


def _numbers(value: Any, kinds: str, what: str) -> np.ndarray:
    leaves = [value]
    for leaf in leaves:
        if isinstance(leaf, list):
            leaves.extend(leaf)
        elif not isinstance(leaf, int | float):  # NumPy would look inside a space.
            raise ValueError(f"expected {what}")
    array = np.array(value)
    if array.dtype.kind not in kinds:
        raise ValueError(f"expected {what}")
    return array


def _whole(value: Any) -> np.ndarray:
    return _numbers(value, "i", "whole numbers")


def _box(count: _Count, /, low: Any, high: Any, shape: Any = None, dtype: Any = "float32") -> Any:
    if dtype not in _DTYPES:
        raise ValueError(f"the dtype is one of {', '.join(_DTYPES)}")
    bounds = [_numbers(bound, "biuf", "numbers as bounds") for bound in (low, high)]
    if shape is None and not any(bound.ndim for bound in bounds):
        raise ValueError("it needs a shape")
    shape = count(np.broadcast_shapes(*(b.shape for b in bounds)) if shape is None else shape)
    if dtype == "bool":
        bounds = [np.broadcast_to(bound.astype(bool), shape) for bound in bounds]
    elif dtype.startswith("float"):
        # The largest float32 is printed rounded up, which Gymnasium would refuse.
        bounds = [np.broadcast_to(bound.astype(dtype), shape) for bound in bounds]
    low, high = (bound if bound.shape == shape or bound.ndim else bound.item() for bound in bounds)
    return spaces.Box(low, high, shape, np.dtype(dtype).type)


def _discrete(_: _Count, /, n: Any, *, start: Any = 0, dtype: Any = None) -> Any:
    if type(n) is not int or type(start) is not int:
        raise ValueError("expected whole numbers")
    return spaces.Discrete(n, start=start)


def _multi_discrete(_: _Count, /, nvec: Any, *, start: Any = None, dtype: Any = None) -> Any:
    return spaces.MultiDiscrete(_whole(nvec), start=None if start is None else _whole(start))


def _multi_binary(count: _Count, /, n: Any) -> Any:
    shape = count(n)
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)


def _only_spaces(values: Any) -> None:
    if not all(isinstance(value, spaces.Space) for value in values):
        raise ValueError("it holds spaces only")


def _dict(_: _Count, entries: Any = (), /, **named: Any) -> Any:
    entries = {**dict(entries), **named}
    _only_spaces(entries.values())
    return spaces.Dict(list(entries.items()))


def _tuple(_: _Count, /, *parts: Any) -> Any:
    parts = tuple(parts[0]) if len(parts) == 1 and isinstance(parts[0], list) else parts
    _only_spaces(parts)
    return spaces.Tuple(parts)


_MAKERS: dict[str, tuple[Callable[..., spaces.Space], str]] = {
    "Box": (_box, "Box(-1.0, 1.0, (3,), float32)"),
    "Discrete": (_discrete, "Discrete(2)"),
    "MultiDiscrete": (_multi_discrete, "MultiDiscrete([3 2])"),
    "MultiBinary": (_multi_binary, "MultiBinary(4)"),
    "Dict": (_dict, "Dict('gear': Discrete(3), 'lights': MultiBinary(2))"),
    "Tuple": (_tuple, "Tuple(Discrete(3), MultiBinary(2))"),
}
