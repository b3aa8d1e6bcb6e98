"""Which actions are legal. A mask has, for each leaf, a column with one flag for each choice."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.errors import InvalidData, suggest
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.spaces import Path, label

# None stands for a leaf whose choices are all legal.
Masks = list[np.ndarray | None]
OBSERVED_KEY = "action_mask"


class ObservedMask:
    """The mask that a Dict observation holds under "action_mask", for rows that bring no other.

    It is false if the spaces have none. Training and every way to deploy go by this one rule.
    """

    def __init__(self, observations: Layout, actions: Layout) -> None:
        self._actions = actions.leaves
        # For each leaf of the action, the leaves of the observation that hold its flags.
        self._sources = [_sources(observations, leaf) for leaf in actions.leaves]

    def __bool__(self) -> bool:
        return any(self._sources)

    def complete(
        self, columns: Columns, masks: Masks | None = None, explicit: Sequence[Any] | None = None
    ) -> Masks:
        """`explicit` has each row's own mask or None, and `masks` are the columns of those."""
        rows = len(columns[0])
        lacking = [mask is None for mask in explicit or [None] * rows]
        completed = list(masks or [None] * len(self._actions))
        if not any(lacking):
            return completed
        for index, (leaf, sources) in enumerate(zip(self._actions, self._sources, strict=True)):
            if sources:
                flags = np.concatenate([columns[at].reshape(rows, -1) for at in sources], axis=1)
                legal = flags == 1
                # Nobody has said that it is a mask, so what cannot be one is no error.
                usable = (legal | (flags == 0)).all(axis=1) & _has_choice(leaf, legal) & lacking
                given = completed[index]
                completed[index] = np.where(
                    usable[:, None], legal, True if given is None else given
                )
        return completed


def choice_counts(space: spaces.Space) -> list[int]:
    """The number of choices in each element of a leaf; empty if it takes no mask."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(count) for count in space.nvec.flat]
    return []


def split_by_element(leaf: Leaf, mask: np.ndarray) -> list[np.ndarray]:
    """The flags of each element of a Discrete or MultiDiscrete leaf."""
    return np.split(mask, np.cumsum(choice_counts(leaf.space))[:-1], axis=-1)


def pack_masks(actions: Layout, masks: Sequence[Any], acting: np.ndarray) -> Masks:
    """Returns checked columns for one mask (or None) a row. Only `acting` rows need a choice."""
    for mask in masks:
        _check_nesting(actions.space, mask, ())
    columns: Masks = []
    for leaf in actions.leaves:
        parts = [_part_at(mask, leaf.path) for mask in masks]
        if all(part is None for part in parts):
            columns.append(None)
        else:
            columns.append(_checked(leaf, np.stack([_flags(leaf, p) for p in parts]), acting))
    return columns


def unpack_masks(actions: Layout, packed: Sequence[bytes], acting: np.ndarray) -> Masks:
    """Returns checked columns for bytes from the wire."""
    if len(packed) != len(actions.leaves):
        raise InvalidData(
            f"mask: expected {len(actions.leaves)} columns, one for each leaf of the action "
            f"space, got {len(packed)}."
        )
    columns: Masks = []
    for leaf, data in zip(actions.leaves, packed, strict=True):
        if not data:
            columns.append(None)
            continue
        expected = len(acting) * _width(leaf)
        if len(data) != expected:
            raise InvalidData(
                f"{label('mask', leaf.path)}: expected {expected} bytes, got {len(data)}."
            )
        flags = np.frombuffer(data, np.uint8).reshape(len(acting), -1)
        columns.append(_checked(leaf, flags, acting))
    return columns


def check_actions(layout: Layout, columns: Columns, masks: Masks | None) -> None:
    """Refuses an action that is outside its space, or that its row's mask forbids."""
    for index, (leaf, column) in enumerate(zip(layout.leaves, columns, strict=True)):
        leaf.check(column)
        leaf.check_bounds(column)
        if masks and (mask := masks[index]) is not None:
            legal = is_legal(leaf, column, mask)
            if not legal.all():
                where = tuple(np.argwhere(~legal)[0])
                raise InvalidData(f"{leaf.place(where[1:])}: the mask forbids {column[where]}.")


def is_legal(leaf: Leaf, column: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Whether each element of a Discrete or MultiDiscrete column is one that its mask allows."""
    starts = np.cumsum([0, *choice_counts(leaf.space)[:-1]])
    choices = (column - leaf.low).reshape(len(column), leaf.size)
    return np.take_along_axis(mask, starts + choices, axis=1).reshape(column.shape)


def _sources(observations: Layout, action: Leaf) -> list[int]:
    start = (OBSERVED_KEY, *action.path)
    # Gymnasium masks a MultiDiscrete with a tuple of arrays.
    found = [
        index
        for index, leaf in enumerate(observations.leaves)
        if leaf.path[: len(start)] == start
        and all(isinstance(key, int) for key in leaf.path[len(start) :])
    ]
    size = sum(observations.leaves[index].size for index in found)
    return found if size == sum(choice_counts(action.space)) else []


def _width(leaf: Leaf) -> int:
    if counts := choice_counts(leaf.space):
        return sum(counts)
    raise InvalidData(
        f"{label('mask', leaf.path)}: only Discrete and MultiDiscrete actions take a mask, "
        f"not {leaf.space}."
    )


def _check_nesting(space: spaces.Space, mask: Any, path: Path) -> None:
    if mask is None:
        return
    where = label("mask", path)
    if isinstance(space, spaces.Dict):
        if not isinstance(mask, Mapping):
            raise InvalidData(f"{where}: expected a mapping, got {reprlib.repr(mask)}.")
        for key, part in mask.items():
            if key not in space.spaces:
                raise InvalidData(
                    f'{where}: the action space has no "{key}".{suggest(key, space.spaces)}'
                )
            _check_nesting(space[key], part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        if not isinstance(mask, tuple | list) or len(mask) != len(space):
            raise InvalidData(
                f"{where}: expected a tuple of {len(space)}, got {reprlib.repr(mask)}."
            )
        for index, part in enumerate(mask):
            _check_nesting(space[index], part, (*path, index))


def _part_at(mask: Any, path: Path) -> Any:
    for key in path:
        if mask is not None:
            mask = mask.get(key) if isinstance(key, str) else mask[key]
    return mask


def _flags(leaf: Leaf, part: Any) -> np.ndarray:
    width = _width(leaf)
    if part is None:
        return np.ones(width, np.uint8)
    flags = _flatten(part)
    if flags.dtype.kind not in "biuf" or len(flags) != width:
        raise InvalidData(
            f"{label('mask', leaf.path)}: expected {width} flags, one for each choice of "
            f"{leaf.space}, got {reprlib.repr(part)}."
        )
    return flags


def _flatten(part: Any) -> np.ndarray:
    # Gymnasium masks a MultiDiscrete with a tuple of arrays, which may differ in length.
    if isinstance(part, tuple | list) and part and not np.isscalar(part[0]):
        return np.concatenate([_flatten(piece) for piece in part])
    try:
        return np.asarray(part).ravel()
    except ValueError:
        return np.array([None])


def _checked(leaf: Leaf, flags: np.ndarray, acting: np.ndarray) -> np.ndarray:
    where = label("mask", leaf.path)
    legal = flags == 1
    if not (valid := legal | (flags == 0)).all():
        raise InvalidData(f"{where}: expected 1 (legal) or 0 (illegal), got {flags[~valid][0]}.")
    legal[~acting] |= ~_has_choice(leaf, legal[~acting])[:, None]
    if not _has_choice(leaf, legal).all():
        raise InvalidData(f"{where}: no action is legal. Allow one, or end the episode.")
    return legal


def _has_choice(leaf: Leaf, legal: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *choice_counts(leaf.space)[:-1]])
    return np.logical_or.reduceat(legal, starts, axis=1).min(axis=1)
