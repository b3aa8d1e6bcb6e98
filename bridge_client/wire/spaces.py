"""Gymnasium spaces to and from their messages."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.limits import Limits

Path = tuple[str | int, ...]

_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
_DTYPES = {
    number: np.dtype(name.lower()) for name, number in messages.DataType.items() if number != 0
}
# Protobuf parsers stop at 100 nested messages, and a Dict level takes three.
_DEEPEST = 30
_MAX_DIMENSIONS = 16


def label(name: str, path: Path) -> str:
    """Spells a place as the user would index it: observation["arm"][0]."""
    return name + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)


def walk(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """Yields each leaf with its path, depth first."""
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from walk(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from walk(child, (*path, index))
    else:
        yield path, space


def sort_keys(space: spaces.Space) -> spaces.Space:
    """Returns the space with the keys of each Dict in sorted order."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, sort_keys(space[key])) for key in sorted(space.spaces)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([sort_keys(child) for child in space.spaces])
    return space


def difference(name: str, expected: spaces.Space | None, found: spaces.Space | None) -> str:
    """Names the first place where two spaces differ, or returns nothing."""
    ours = {} if expected is None else dict(walk(expected))
    theirs = {} if found is None else dict(walk(found))
    for path in {**ours, **theirs}:
        if path not in ours or path not in theirs or not _same_leaf(ours[path], theirs[path]):
            return _contrast(label(name, path), ours.get(path), theirs.get(path))
    return ""


def _contrast(where: str, one: spaces.Space | None, other: spaces.Space | None) -> str:
    boxes: Any = [space for space in (one, other) if isinstance(space, spaces.Box)]
    if len(boxes) == 2 and len({(box.shape, box.dtype) for box in boxes}) == 1:
        # A printed Box hides most of its bounds, or buries the one that differs.
        differs = (boxes[0].low != boxes[1].low) | (boxes[0].high != boxes[1].high)
        if not differs.all():
            index = tuple(int(axis) for axis in np.argwhere(differs)[0])
            expected, got = (f"[{box.low[index]!s}, {box.high[index]!s}]" for box in boxes)
            return f"{label(where, index)}: expected the bounds {expected}, got {got}"
    expected, got = ("nothing" if space is None else str(space) for space in (one, other))
    return f"{where}: expected {expected}, got {got}"


def _same_leaf(one: spaces.Space, other: spaces.Space) -> bool:
    # Gymnasium tells MultiBinary(2) from MultiBinary([2]), and compares bounds only roughly.
    return encode_space(one, "") == encode_space(other, "")


def encode_space(space: spaces.Space, name: str, path: Path = ()) -> messages.Space:
    """Returns the message for a space. `name` says which one it is, in errors."""
    where = label(name, path)
    message = messages.Space()
    if len(path) > _DEEPEST:
        raise InvalidData(f"{name}: more than {_DEEPEST} levels deep. Flatten it.")
    if isinstance(space, spaces.Dict | spaces.Tuple) and not len(space):
        raise InvalidData(f"{where}: an empty {type(space).__name__} holds nothing. Remove it.")
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            if not isinstance(key, str):
                raise InvalidData(f"{where}: expected keys that are text, got {key!r}.")
            message.dict.entries.add(key=key, space=encode_space(child, name, (*path, key)))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            message.tuple.spaces.append(encode_space(child, name, (*path, index)))
    elif isinstance(space, spaces.Box):
        message.box.CopyFrom(_encode_box(space, where))
    elif isinstance(space, spaces.Discrete):
        message.discrete.n, message.discrete.start = int(space.n), int(space.start)
    elif isinstance(space, spaces.MultiDiscrete):
        message.multi_discrete.shape.extend(space.shape)
        message.multi_discrete.nvec.extend(space.nvec.ravel().tolist())
        message.multi_discrete.start.extend(space.start.ravel().tolist())
    elif isinstance(space, spaces.MultiBinary):
        message.multi_binary.shape.extend(int(size) for size in space.shape)
    else:
        raise InvalidData(
            f"{where}: {type(space).__name__} is not supported. Use Gymnasium's {_SUPPORTED}."
        )
    return message


def _encode_box(space: spaces.Box, where: str) -> messages.Box:
    dtype = np.dtype(space.dtype)
    if dtype not in _DTYPES.values():
        raise InvalidData(f"{where}: a Box of {dtype} is not supported. Use float32 or float64.")

    def pack(bound: np.ndarray) -> bytes:
        flat = bound.astype(dtype).ravel()
        if dtype.kind == "f":
            flat += 0  # Turns -0.0 into 0.0, so that equal bounds are equal bytes.
        return (flat[:1] if (flat == flat[:1]).all() else flat).tobytes()

    return messages.Box(
        dtype=messages.DataType.Value(dtype.name.upper()),
        shape=space.shape,
        low=pack(space.low),
        high=pack(space.high),
    )


class SpaceDecoder:
    """Its spaces share one limit on their size, since a few bytes can declare huge bounds."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._name = ""
        self._leaves = 0
        self._bytes = 0

    def decode(self, message: messages.Space, name: str) -> spaces.Space:
        """Returns the space of an untrusted message, with its keys in the order declared."""
        self._name, self._leaves = name, 0
        return self._decode(message, ())

    def _decode(self, message: messages.Space, path: Path) -> spaces.Space:
        where = label(self._name, path)
        self._check_limit(len(path), self._limits.space_depth, "levels", "--max-space-depth")
        kind = message.WhichOneof("kind")
        if kind == "dict":
            entries = message.dict.entries
            if not entries or len({entry.key for entry in entries}) != len(entries):
                raise InvalidData(f"{where}: a Dict needs at least one key, and none twice.")
            return spaces.Dict([(e.key, self._decode(e.space, (*path, e.key))) for e in entries])
        if kind == "tuple":
            if not message.tuple.spaces:
                raise InvalidData(f"{where}: a Tuple needs at least one space.")
            children = enumerate(message.tuple.spaces)
            return spaces.Tuple([self._decode(child, (*path, index)) for index, child in children])
        self._leaves += 1
        self._check_limit(self._leaves, self._limits.space_leaves, "leaves", "--max-space-leaves")
        if kind == "box":
            return self._box(message.box, where)
        if kind == "discrete":
            _check_choices([message.discrete.n], [message.discrete.start], where)
            return spaces.Discrete(message.discrete.n, start=message.discrete.start)
        if kind == "multi_discrete":
            return self._multi_discrete(message.multi_discrete, where)
        if kind == "multi_binary":
            shape = self._shape(message.multi_binary.shape, 1, where)
            if not shape:
                raise InvalidData(f"{where}: a MultiBinary needs a shape.")
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        raise InvalidData(f"{where}: missing or unknown. Expected a {_SUPPORTED}.")

    def _check_limit(self, size: int, limit: int, unit: str, flag: str) -> None:
        if size > limit:
            raise InvalidData(
                f"{self._name}: reaches {size:,} {unit}, and the limit is {limit:,}. "
                f"Make it smaller, or raise the server's {flag}."
            )

    def _shape(self, sizes: Sequence[int], itemsize: int, where: str) -> tuple[int, ...]:
        if len(sizes) > _MAX_DIMENSIONS or 0 in sizes:
            raise InvalidData(
                f"{where}: expected up to {_MAX_DIMENSIONS} sizes above 0, "
                f"got the shape {tuple(sizes[: _MAX_DIMENSIONS + 1])}."
            )
        self._bytes += math.prod(sizes) * itemsize
        self._check_limit(
            self._bytes,
            self._limits.message_bytes,
            "bytes for one value of each space",
            "--max-message-bytes",
        )
        return tuple(sizes)

    def _box(self, message: messages.Box, where: str) -> spaces.Box:
        if message.dtype not in _DTYPES:
            raise InvalidData(f"{where}: the Box's dtype is missing or unknown.")
        dtype = _DTYPES[message.dtype]
        shape = self._shape(message.shape, dtype.itemsize, where)

        def unpack(packed: bytes) -> np.ndarray:
            if len(packed) == dtype.itemsize:
                return np.full(shape, np.frombuffer(packed, dtype)[0])
            if len(packed) == dtype.itemsize * math.prod(shape):
                return np.frombuffer(packed, dtype).reshape(shape).copy()
            raise InvalidData(
                f"{where}: expected a bound of 1 or {math.prod(shape)} {dtype} values, "
                f"got {len(packed)} bytes."
            )

        low, high = unpack(message.low), unpack(message.high)
        if not (low <= high).all() or np.isposinf(low).any() or np.isneginf(high).any():
            raise InvalidData(f"{where}: expected bounds with low <= high, got {low} and {high}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Gymnasium remarks on equal bounds.
            return spaces.Box(low, high, shape, dtype.type)

    def _multi_discrete(self, message: messages.MultiDiscrete, where: str) -> spaces.MultiDiscrete:
        shape = self._shape(message.shape, 8, where)
        size = math.prod(shape)
        if not shape or len(message.nvec) != size or len(message.start) not in (0, size):
            raise InvalidData(
                f"{where}: a MultiDiscrete needs a shape, and an nvec and a start for each "
                f"element; got the shape {shape} with {len(message.nvec)} and {len(message.start)}."
            )
        start = list(message.start) or [0] * size
        _check_choices(message.nvec, start, where)
        return spaces.MultiDiscrete(
            np.reshape(list(message.nvec), shape), start=np.reshape(start, shape)
        )


def _check_choices(counts: Sequence[int], starts: Sequence[int], where: str) -> None:
    for count, start in zip(counts, starts, strict=True):
        if count < 1 or start + count >= 2**63:
            raise InvalidData(
                f"{where}: expected at least 1 choice, all within int64; got {count} from {start}."
            )
