"""From an agent's spaces, as the plug-in describes them, to Gymnasium's, and likewise values."""

import math
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.godot.frames import MOST_BYTES
from bridge_client.errors import TaskError, suggest

_MOST_CHANNELS = 4
_MOST_CHOICES = 2**20


class Observations:
    """A Dict of the game's keys, or the one space if there is only one key."""

    def __init__(self, described: Any, *, is_old: bool) -> None:
        self._leaves = {
            key: _observation_leaf(key, entry, where, is_old)
            for key, entry, where in _entries(described, "get_obs_space()")
        }
        self.has_images = any(leaf.dtype == np.uint8 for leaf in self._leaves.values())
        self.space = _joined(self._leaves)

    def read(self, sent: Any) -> Any:
        """The client checks the result against `space`. Keys that were not declared are left."""
        if not isinstance(sent, dict):
            raise TaskError(f"get_obs(): expected a Dictionary, got {reprlib.repr(sent)}.")
        values = {}
        for key, leaf in self._leaves.items():
            if key not in sent:
                raise TaskError(
                    f'get_obs() lacks "{key}", which get_obs_space() declares.{suggest(key, sent)}'
                )
            values[key] = _shaped(key, sent[key], leaf.shape or ())
        return values if len(values) > 1 else values[key]


class Actions:
    """A Dict of the game's keys, unless a plain space can stand for it, which more algorithms take.

    Keys that are all continuous form one Box. They are sorted, so their order in the game is free.
    """

    def __init__(self, described: Any) -> None:
        entries = _entries(described, "get_action_space()")
        self._leaves = {key: _action_leaf(entry, where) for key, entry, where in entries}
        self.space = _joined(self._leaves)
        #: Of a joined Box: each number's name.
        self.signals: list[str] | None = None
        self._slices: dict[str, slice] = {}
        leaves = self._leaves.values()
        if len(leaves) > 1 and all(isinstance(leaf, spaces.Box) for leaf in leaves):
            names: list[str] = []
            for key in sorted(self._leaves):
                (size,) = self._leaves[key].shape or ()
                self._slices[key] = slice(len(names), len(names) + size)
                names += [f"{key}[{index}]" for index in range(size)]
            self.space, self.signals = spaces.Box(-1, 1, (len(names),)), names

    def write(self, action: Any) -> dict[str, Any]:
        """In the game's own order of keys."""
        if self._slices:
            action = {key: action[place] for key, place in self._slices.items()}
        elif len(self._leaves) == 1:
            action = dict.fromkeys(self._leaves, action)
        return {key: np.asarray(action[key]).tolist() for key in self._leaves}

    def idle(self, random: np.random.Generator) -> dict[str, Any]:
        """For an agent between episodes. No choice means "rest", and one may always be fatal."""
        return {
            key: int(random.integers(int(leaf.n)))
            if isinstance(leaf, spaces.Discrete)
            else [0.0] * math.prod(leaf.shape or ())
            for key, leaf in self._leaves.items()
        }


def _entries(described: Any, method: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    if not isinstance(described, dict) or not described:
        raise TaskError(
            f"{method}: expected a Dictionary with keys, got {reprlib.repr(described)}."
        )
    for key, entry in described.items():
        where = f'{method}["{key}"]'
        if not isinstance(entry, dict):
            raise TaskError(f"{where}: expected a Dictionary, got {reprlib.repr(entry)}.")
        yield key, entry, where


def _joined(leaves: dict[str, spaces.Space]) -> spaces.Space:
    return spaces.Dict(list(leaves.items())) if len(leaves) > 1 else next(iter(leaves.values()))


def _observation_leaf(key: str, entry: dict[str, Any], where: str, is_old: bool) -> spaces.Space:
    kind = entry.get("space")
    if kind == "discrete":
        return spaces.Discrete(math.prod(_sizes(entry, where, _MOST_CHOICES)))
    if kind != "box":
        raise TaskError(f'{where}: expected the space "box" or "discrete", got {kind!r:.80}.')
    shape = _sizes(entry, where, MOST_BYTES // 8)
    if "2d" in key:
        return spaces.Box(0, 255, _image_shape(shape, is_old), np.uint8)
    try:
        # Games do not keep to the -1 and 1 that the plug-in's own trainer assumes.
        low, high = (
            np.broadcast_to(np.array(entry.get(name, default), np.float32), shape)
            for name, default in (("low", -np.inf), ("high", np.inf))
        )
        if (low <= high).all():
            return spaces.Box(low, high, shape)
    except (TypeError, ValueError, OverflowError):
        pass
    raise TaskError(f'{where}: expected numbers for "low" and "high", with the lower first.')


def _image_shape(declared: tuple[int, ...], is_old: bool) -> tuple[int, ...]:
    """A camera's bytes are rows of pixels, whichever order it gives their sizes in."""
    if len(declared) == 3 and declared[0] <= _MOST_CHANNELS < declared[2]:
        channels, height, width = declared
    elif len(declared) == 3 and is_old:
        width, height, channels = declared
    else:
        return declared
    return height, width, channels


def _action_leaf(entry: dict[str, Any], where: str) -> spaces.Space:
    kind = entry.get("action_type")
    if kind not in ("continuous", "discrete"):
        raise TaskError(
            f'{where}: expected the action_type "continuous" or "discrete", got {kind!r:.80}.'
        )
    size, *more = _sizes(entry, where, _MOST_CHOICES)
    if more:
        raise TaskError(f'{where}: expected one number for "size". Give each action a key.')
    return spaces.Discrete(size) if kind == "discrete" else spaces.Box(-1, 1, (size,))


def _sizes(entry: dict[str, Any], where: str, most: int) -> tuple[int, ...]:
    given = entry.get("size")
    sizes: list[Any] = given if isinstance(given, list) else [given]
    # The size of a viewport is a pair of floats.
    whole = all(type(size) in (int, float) and size >= 1 and size % 1 == 0 for size in sizes)
    if not (whole and 0 < len(sizes) <= 8):
        raise TaskError(
            f'{where}: expected whole numbers from 1 for "size", got {reprlib.repr(given)}.'
        )
    if math.prod(map(int, sizes)) > most:
        raise TaskError(f"{where}: the size {reprlib.repr(given)} is above the limit, {most:,}.")
    return tuple(map(int, sizes))


def _shaped(key: str, value: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(value, str) and "2d" in key:
        try:
            pixels = np.frombuffer(bytes.fromhex(value), np.uint8)
        except ValueError:
            raise TaskError(
                f'get_obs()["{key}"]: expected hexadecimal text, got {reprlib.repr(value)}.'
            ) from None
        if pixels.size != math.prod(shape):
            raise TaskError(
                f'get_obs()["{key}"]: expected {math.prod(shape):,} bytes for the shape {shape}, '
                f"got {pixels.size:,}. A camera sees nothing without a display."
            )
        return pixels.reshape(shape)
    is_flat = len(shape) > 1 and isinstance(value, list) and len(value) == math.prod(shape)
    if is_flat and all(type(number) in (int, float) for number in value):
        return np.reshape(value, shape)
    return value
