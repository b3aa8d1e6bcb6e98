"""A role's observations and actions as flat vectors, which episodes are compared by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Leaf
from bridge_client.wire.masks import Masks, split_by_element

# A larger leaf, such as an image, is kept as this many weighted sums, and is judged as a whole.
LARGE_LEAF = 64
# Up to here, each number of an action is tried by itself.
_SMALL_ACTION = 16
# Stands in for it. A large number would drown the differences between finite ones.
_INFINITY = 12.345


class Control(NamedTuple):
    """A part of a role's flat action."""

    role: int
    start: int
    stop: int
    name: str


class FlatRole:
    def __init__(self, declaration: Declaration, index: int) -> None:
        name = list(declaration.roles)[index]
        self.index = index
        self.prefix = f'role "{name}": ' if declaration.multi_agent else ""
        self.observations, self.actions = declaration.layouts(name)
        self._weights = [_weights(leaf) for leaf in self.observations.leaves]
        self.feature_names = [
            *(name for leaf in self.observations.leaves for name in _feature_names(leaf)),
            "the reward",
        ]
        self._ranges = [_range(leaf) for leaf in self.actions.leaves]
        sizes = [leaf.size for leaf in self.actions.leaves]
        self._starts, self.action_size = np.cumsum([0, *sizes]).tolist(), sum(sizes)
        self.is_box = np.repeat([leaf.is_box for leaf in self.actions.leaves], sizes)
        self.controls = self._controls()

    def features(self, columns: Columns, rewards: Sequence[float]) -> np.ndarray:
        """For each row, its observation and then its reward."""
        parts = []
        leaves = self.observations.leaves
        for leaf, column, weights in zip(leaves, columns, self._weights, strict=True):
            flat = column.reshape(len(column), -1)
            if leaf.takes_infinity:
                flat = np.nan_to_num(flat, posinf=_INFINITY, neginf=-_INFINITY)
            if weights is not None:
                blocks = np.arange(LARGE_LEAF) * len(weights) // LARGE_LEAF
                flat = np.add.reduceat(flat * weights, blocks, axis=1)
            parts.append(flat)
        return np.concatenate([*parts, np.array(rewards, float)[:, None]], axis=1)

    def choose(self, draws: np.ndarray, masks: Masks | None) -> Columns:
        """Turns rows of numbers from 0 to below 1 into legal actions."""
        columns = []
        for index, leaf in enumerate(self.actions.leaves):
            own = draws[:, self._starts[index] : self._starts[index + 1]]
            low, high = self._ranges[index]
            mask = None if masks is None else masks[index]
            if mask is not None:
                values = low + _legal_choices(leaf, own, mask)
            elif leaf.dtype.kind == "f":
                values = low + own * (high - low)
            else:
                values = np.floor(low + own * (high - low + 1))
            column = np.minimum(values, high).astype(leaf.dtype)
            columns.append(column.reshape(len(draws), *leaf.shape))
        return columns

    def _controls(self) -> list[Control]:
        controls = []
        for leaf, start in zip(self.actions.leaves, self._starts, strict=False):
            if self.action_size > _SMALL_ACTION:
                controls.append(Control(self.index, start, start + leaf.size, leaf.label))
                continue
            for at, index in enumerate(np.ndindex(leaf.shape), start):
                controls.append(Control(self.index, at, at + 1, leaf.place(index)))
        return controls


def _weights(leaf: Leaf) -> np.ndarray | None:
    # Unequal, so that an object that moves within a block changes its sum.
    return np.random.default_rng(0).uniform(0.5, 1.5, leaf.size) if leaf.size > LARGE_LEAF else None


def _feature_names(leaf: Leaf) -> list[str]:
    if leaf.size > LARGE_LEAF:
        return [leaf.label] * LARGE_LEAF
    return [leaf.place(index) for index in np.ndindex(leaf.shape)]


def _range(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """The bounds to draw between. Where there is none, the range is 2 wide."""
    low, high = (
        np.broadcast_to(bound, leaf.shape).astype(float).ravel() for bound in (leaf.low, leaf.high)
    )
    endless = 1e30 if leaf.dtype.kind == "f" else 2**31 - 1
    no_low, no_high = low <= -endless, high >= endless
    low = np.where(no_low, np.where(no_high, -1, high - 2), low)
    return low, np.where(no_high, np.minimum(low + 2, high), high)


def _legal_choices(leaf: Leaf, draws: np.ndarray, mask: np.ndarray) -> np.ndarray:
    chosen = []
    for flags, draw in zip(split_by_element(leaf, mask), draws.T, strict=True):
        rank = flags.cumsum(axis=1)
        chosen.append((rank > (draw * rank[:, -1])[:, None]).argmax(axis=1))
    return np.stack(chosen, axis=1)
