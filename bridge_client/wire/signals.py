"""The names and units that a simulator gives the numbers of a space."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gymnasium import spaces

from bridge_client.errors import InvalidData, suggest
from bridge_client.wire import messages
from bridge_client.wire.spaces import Path, label

# A task's name for a discrete action lists all its joints, their gains and its choices.
MAX_LENGTH = 16384
_MOST_SHOWN = 4


class Signal(NamedTuple):
    name: str
    unit: str = ""

    def __str__(self) -> str:
        return f'"{self.name}" in {self.unit}' if self.unit else f'"{self.name}"'


# For each leaf that has names, a signal for each of its numbers, in C order.
Signals = dict[Path, tuple[Signal, ...]]


def parse_signals(space: spaces.Space, given: Any, name: str, path: Path = ()) -> Signals:
    """Checks signals as a user gives them: nested like the space, with a list at each leaf."""
    where = label(name, path)
    if given is None:
        return {}
    parts: Mapping[Any, Any]
    if isinstance(space, spaces.Dict):
        if not isinstance(given, Mapping):
            raise InvalidData(
                f"{where}: expected a mapping with some of the keys {list(space.spaces)}, "
                f"got {reprlib.repr(given)}."
            )
        for key in given:
            if key not in space.spaces:
                raise InvalidData(f'{where}: the space has no "{key}".{suggest(key, space.spaces)}')
        parts = given
    elif isinstance(space, spaces.Tuple):
        if not isinstance(given, tuple | list) or len(given) != len(space):
            raise InvalidData(
                f"{where}: expected a tuple of {len(space)}, got {reprlib.repr(given)}."
            )
        parts = dict(enumerate(given))
    else:
        return {path: _of_leaf(space, given, where)}
    signals: Signals = {}
    for key, part in parts.items():
        signals |= parse_signals(space[key], part, name, (*path, key))
    return signals


def nest_signals(space: spaces.Space, signals: Signals, path: Path = ()) -> Any:
    """The JSON values that `parse_signals` reads back."""
    if isinstance(space, spaces.Dict):
        return {key: nest_signals(own, signals, (*path, key)) for key, own in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return [nest_signals(own, signals, (*path, key)) for key, own in enumerate(space.spaces)]
    return [list(signal) for signal in signals[path]] if path in signals else None


def encode_signals(signals: Signals, message: messages.Space) -> None:
    """Adds them to their space's message."""
    for path, leaf in _leaves(message):
        for signal in signals.get(path, ()):
            leaf.signals.add(name=signal.name, unit=signal.unit)


def decode_signals(space: spaces.Space, message: messages.Space, name: str) -> Signals:
    """Reads the signals of the untrusted message that `space` came from."""
    signals: Signals = {}
    for path, leaf in _leaves(message):
        if leaf.signals:
            own: Any = space
            for key in path:
                own = own[key]
            _check_count(own, len(leaf.signals), label(name, path))
            given = [(signal.name, signal.unit) for signal in leaf.signals]
            signals[path] = _of_leaf(own, given, label(name, path))
    return signals


def signal_difference(name: str, expected: Signals, found: Signals) -> str:
    """Names the places where signals differ. A name or a unit that one side lacks is no fault."""
    for path, ours in expected.items():
        theirs, where = found.get(path, ours), label(name, path)
        names, other_names = ([signal.name for signal in own] for own in (ours, theirs))
        if len(ours) != len(theirs):
            changes = _only_in(names, other_names, "missing") + _only_in(other_names, names, "new")
            return f"{where}: expected {len(ours)} signals, got {len(theirs)}{changes}"
        places = [
            f"{where}[{index}]: expected {one}, got {other}"
            for index, (one, other) in enumerate(zip(ours, theirs, strict=True))
            if one.name != other.name or (one.unit != other.unit and one.unit and other.unit)
        ]
        if places:
            reordered = names != other_names and sorted(names) == sorted(other_names)
            return _some(places, "; ") + (". The order has changed" if reordered else "")
    return ""


def _of_leaf(space: spaces.Space, given: Any, where: str) -> tuple[Signal, ...]:
    entries = [given] if isinstance(given, str | Signal) else given
    if not isinstance(entries, tuple | list):
        raise InvalidData(
            f"{where}: expected a list with a name, or (name, unit), for each number; "
            f"got {reprlib.repr(given)}."
        )
    _check_count(space, len(entries), where)
    return tuple(_signal(entry, f"{where}[{index}]") for index, entry in enumerate(entries))


def _check_count(space: spaces.Space, count: int, where: str) -> None:
    if count != (size := math.prod(space.shape or ())):
        raise InvalidData(
            f"{where}: expected a list of {size:,}, a signal for each number; got {count:,}."
        )


def _signal(entry: Any, where: str) -> Signal:
    pair = (entry, "") if isinstance(entry, str) else entry
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and pair[0]) or not all(
        isinstance(text, str) and len(text) <= MAX_LENGTH and text.isprintable() for text in pair
    ):
        raise InvalidData(
            f"{where}: expected a name, or (name, unit), of up to {MAX_LENGTH:,} printable "
            f"characters; got {reprlib.repr(entry)}."
        )
    return Signal(*map(str, pair))


def _leaves(message: messages.Space, path: Path = ()) -> Iterator[tuple[Path, messages.Space]]:
    if message.HasField("dict"):
        for entry in message.dict.entries:
            yield from _leaves(entry.space, (*path, entry.key))
    elif message.HasField("tuple"):
        for index, child in enumerate(message.tuple.spaces):
            yield from _leaves(child, (*path, index))
    else:
        yield path, message


def _only_in(names: list[str], others: list[str], what: str) -> str:
    known = set(others)
    only = [f'"{name}"' for name in names if name not in known]
    return f"; {what}: {_some(only, ', ')}" if only else ""


def _some(texts: list[str], separator: str) -> str:
    more = len(texts) - _MOST_SHOWN
    return separator.join(texts[:_MOST_SHOWN] + ([f"and {more:,} more"] if more > 0 else []))
