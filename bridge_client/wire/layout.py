"""Values of a space to and from columns: one array for each leaf, with a row for each value."""

import functools
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.errors import InvalidData, suggest
from bridge_client.wire.signals import Signal, Signals
from bridge_client.wire.spaces import Path, label, walk
from bridge_client.wire.values import FLOAT32_MAX

Columns = list[np.ndarray]
_FLOAT32 = np.dtype(np.float32)
# What a sensor may have measured, unlike an action.
_MEASURED = ("observation", "state")


class Leaf:
    """Converts and checks the values of one leaf."""

    def __init__(
        self, name: str, path: Path, space: spaces.Space, signals: tuple[Signal, ...] = ()
    ) -> None:
        self.path = path
        #: One for each number in C order, or none.
        self.signals = signals
        self.label = label(name, path)
        self.space = space
        self.shape = tuple(int(size) for size in space.shape or ())
        self.size = math.prod(self.shape)
        self.is_box = isinstance(space, spaces.Box)
        #: Returns each row of a column as a value of its own, as a user takes it.
        self.values: Callable[[np.ndarray], list[Any]] = functools.partial(_arrays, space.dtype)
        self.dtype: np.dtype = np.dtype(np.int64)
        self.low: Any = 0
        self.high: Any = 1
        if isinstance(space, spaces.Box):
            self.dtype, self.low, self.high = np.dtype(space.dtype), space.low, space.high
        elif isinstance(space, spaces.Discrete):
            self.low, self.high = int(space.start), int(space.start) + int(space.n) - 1
            self.values = np.ndarray.tolist
        elif isinstance(space, spaces.MultiDiscrete):
            self.low = space.start.astype(np.int64)
            self.high = self.low + space.nvec.astype(np.int64) - 1
        else:
            self.dtype = np.dtype(np.int8)
        #: Whether some of its numbers may be infinite, as a range sensor's are with no echo.
        self.takes_infinity = name.startswith(_MEASURED) and bool(
            np.isinf(self.low).any() or np.isinf(self.high).any()
        )

    def pack(self, values: Sequence[Any]) -> np.ndarray:
        """Returns a checked copy of the values, as one column."""
        try:
            column = np.array(values)
        except (ValueError, TypeError, RuntimeError):
            column = np.empty(0)
        usual = column.dtype is _FLOAT32 is self.dtype and column.shape[1:] == self.shape
        if usual and 0 not in np.isfinite(column).tobytes():
            return column
        if column.shape != (len(values), *self.shape) or column.dtype.kind not in "biuf":
            column = np.stack([self._one(value) for value in values])
        if column.dtype != self.dtype:
            column = self._cast(column)
        self.check(column)
        return column

    def unpack(self, packed: bytes, rows: int) -> np.ndarray:
        """Returns a read-only column over the bytes."""
        expected = rows * self.size * self.dtype.itemsize
        if len(packed) != expected:
            raise InvalidData(
                f"{self.label}: expected {expected:,} bytes ({rows} x shape {self.shape} of "
                f"{self.dtype}), got {len(packed):,}."
            )
        return np.ndarray((rows, *self.shape), self.dtype, packed)

    def check(self, column: np.ndarray) -> None:
        """Refuses NaN, infinity where it is no bound, and a category that does not exist."""
        if self.dtype.kind == "f":
            self._require_or_infinite(np.isfinite(column), column, "a finite number")
            if self.dtype.itemsize == 8:
                fits = np.abs(column) <= FLOAT32_MAX
                self._require_or_infinite(fits, column, "a number that fits float32")
        elif self.dtype.kind == "b":
            self._require(column.view(np.uint8) <= 1, column.view(np.uint8), "0 or 1")
        elif not self.is_box:
            self.check_bounds(column)

    def check_bounds(self, column: np.ndarray) -> None:
        self._require((column >= self.low) & (column <= self.high), column, self.space)

    def nearest_to_zero(self) -> np.ndarray:
        return np.zeros(self.shape, self.dtype).clip(self.low, self.high)

    def place(self, index: Iterable[int]) -> str:
        """What messages call one number."""
        axes = tuple(int(axis) for axis in index)
        if not self.signals:
            return label(self.label, axes)
        signal = self.signals[np.ravel_multi_index(axes, self.shape) if axes else 0]
        return f"{label(self.label, axes)} ({signal})"

    def _one(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise InvalidData(
                f"{self.label}: expected numbers of shape {self.shape}, got {reprlib.repr(value)}."
            )
        if array.shape == self.shape or (array.size == self.size == 1 and array.ndim <= 1):
            return array.reshape(self.shape)
        cure = ""
        if array.ndim == 3 and (*array.shape[1:], array.shape[0]) == self.shape:
            cure = " Move the channels last."
        elif array.ndim == 3 and (array.shape[2], *array.shape[:2]) == self.shape:
            cure = " Move the channels first."
        raise InvalidData(f"{self.label}: expected shape {self.shape}, got {array.shape}.{cure}")

    def _cast(self, column: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            cast = column.astype(self.dtype)
        if self.dtype.kind == "f":
            self._require_or_infinite(np.isfinite(cast), column, f"a finite {self.dtype}")
        else:
            expected = f"a whole number that fits {self.dtype}" if self.is_box else self.space
            self._require(cast == column, column, expected)
        return cast

    def _require_or_infinite(self, good: np.ndarray, column: np.ndarray, expected: str) -> None:
        if 0 in good.tobytes():
            if self.takes_infinity:
                good = good | (np.isinf(column) & ((column == self.low) | (column == self.high)))
            self._require(good, column, expected)

    def _require(self, good: np.ndarray, column: np.ndarray, expected: object) -> None:
        if 0 in good.tobytes():  # For a small array, `all` takes ten times as long.
            index = tuple(np.argwhere(~good)[0])
            if isinstance(expected, spaces.Space):
                expected = f"a value of {expected}"
            raise InvalidData(f"{self.place(index[1:])}: expected {expected}, got {column[index]}.")


class Layout:
    """The leaves of a space, in order. `name` is what errors call its values."""

    def __init__(self, space: spaces.Space, name: str, signals: Signals | None = None) -> None:
        self.space = space
        self.name = name
        named = signals or {}
        self.leaves = [Leaf(name, path, leaf, named.get(path, ())) for path, leaf in walk(space)]
        self.row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves)
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self._is_discrete = isinstance(space, spaces.Discrete)

    def pack(self, values: Sequence[Any]) -> Columns:
        """Returns checked columns for values as a user gives them."""
        if not self._nested:
            return [self.leaves[0].pack(values)]
        by_leaf = zip(*(self.split(value) for value in values), strict=True)
        return [leaf.pack(raw) for leaf, raw in zip(self.leaves, by_leaf, strict=True)]

    def unpack(self, packed: Sequence[bytes], rows: int) -> Columns:
        """Returns read-only columns over bytes from the wire. Their values are not checked."""
        if len(packed) != len(self.leaves):
            raise InvalidData(
                f"{self.name}: expected {len(self.leaves)} columns, one for each leaf, "
                f"got {len(packed)}."
            )
        return [leaf.unpack(data, rows) for leaf, data in zip(self.leaves, packed, strict=True)]

    def values(self, columns: Columns) -> list[Any]:
        """Returns each row as a value of its own, as a user takes it."""
        if not self._nested:
            return self.leaves[0].values(columns[0])
        by_leaf = [leaf.values(column) for leaf, column in zip(self.leaves, columns, strict=True)]
        return [self.join(row) for row in zip(*by_leaf, strict=True)]

    def read(self, packed: Sequence[bytes], rows: int) -> list[Any]:
        """Unpacks values as a user takes them."""
        if self._is_discrete and len(packed) == 1 and len(packed[0]) == 8 * rows:
            return memoryview(packed[0]).cast("q").tolist()
        return self.values(self.unpack(packed, rows))

    def split(self, value: Any) -> list[Any]:
        """Returns what a nested value holds at each leaf."""
        return list(self._split(self.space, value, ())) if self._nested else [value]

    def join(self, parts: Sequence[Any]) -> Any:
        """Nests one part for each leaf as the space is nested."""
        return _nest(self.space, iter(parts)) if self._nested else parts[0]

    def join_spaces(self, leaves: Sequence[spaces.Space]) -> spaces.Space:
        """Returns a space that is nested as this one is, with other leaves."""
        return _to_space(self.join(leaves))

    def _split(self, space: spaces.Space, value: Any, path: Path) -> Iterator[Any]:
        if isinstance(space, spaces.Dict):
            if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
                value = _with_declared_keys(space, value, label(self.name, path))
            for key, child in space.spaces.items():
                yield from self._split(child, value[key], (*path, key))
        elif isinstance(space, spaces.Tuple):
            ordered = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
            if not ordered or len(value) != len(space):
                raise InvalidData(
                    f"{label(self.name, path)}: expected a tuple of {len(space)}, "
                    f"got {reprlib.repr(value)}."
                )
            for index, child in enumerate(space.spaces):
                yield from self._split(child, value[index], (*path, index))
        else:
            yield value


def _arrays(dtype: Any, column: np.ndarray) -> list[np.ndarray]:
    return [np.array(row, dtype) for row in column]


def _with_declared_keys(space: spaces.Dict, value: Any, where: str) -> Mapping[str, Any]:
    """So that a saved policy takes the observations whose spaces an adapter has mended."""
    if isinstance(value, Mapping):
        value = {
            str(key): part
            for key, part in value.items()
            if str(key) in space.spaces or not isinstance(part, str)
        }
        if value.keys() == space.spaces.keys():
            return value
    raise InvalidData(f"{where}: {_key_fault(space, value)}")


def _key_fault(space: spaces.Dict, value: Any) -> str:
    keys = list(space.spaces)
    if not isinstance(value, Mapping):
        return f"expected a mapping with the keys {keys}, got {reprlib.repr(value)}."
    missing = [key for key in keys if key not in value]
    unknown = [key for key in value if key not in space.spaces]
    if unknown:
        return f'the key "{unknown[0]}" is not among {keys}.{suggest(unknown[0], missing)}'
    return f'the key "{missing[0]}" is missing. Expected {keys}.'


def _nest(space: spaces.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(child, parts) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(child, parts) for child in space.spaces)
    return next(parts)


def _to_space(nested: Any) -> spaces.Space:
    if isinstance(nested, dict):
        return spaces.Dict([(key, _to_space(child)) for key, child in nested.items()])
    if isinstance(nested, tuple):
        return spaces.Tuple([_to_space(child) for child in nested])
    return nested
