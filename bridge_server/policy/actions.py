"""From a model's actions to a simulator's.

A model knows three kinds of leaf: Discrete and flat MultiDiscrete, both from 0, and flat Box. Its
output for them is a vector of logits: one for each choice, and for a Box its means, then its log
standard deviations.
"""

import itertools

import numpy as np
from gymnasium import spaces

from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import Masks, choice_counts

# The batch column that holds one flag for each logit, False where the choice is illegal.
MASK = "action_mask"
NEXT_MASK = "next_action_mask"

# A behaviour log-probability above any density's, so that the step's importance weight is 0.
# An infinite one times 0 would be NaN.
NEVER = 1e9
# The key in an episode's `custom_data` that says that the present weights did not choose all of it.
OFF_POLICY = "off_policy"

# A Gaussian's log-probability of anything further out would overflow.
_FARTHEST = 1e6
# An integer Box with more values than this in an element is treated as continuous, and rounded.
_MOST_CHOICES = 256
# Simulators write the largest number of a type to mean no bound.
_UNBOUNDED = 1e18
_INT64 = np.dtype(np.int64)


def logit_counts(layout: Layout) -> list[int]:
    """The number of logits for each leaf of a model's action space."""
    return [sum(choice_counts(leaf.space)) or 2 * leaf.size for leaf in layout.leaves]


def bounded(leaf: Leaf) -> np.ndarray:
    """Which elements of a Box have two bounds."""
    return (np.asarray(leaf.low, float) > -_UNBOUNDED) & (np.asarray(leaf.high, float) < _UNBOUNDED)


class ActionMap:
    """With `unsquash`, a model's -1 to 1 spans a Box's bounds. Either way they clip it.

    With `continuous`, no integer Box becomes a choice.
    """

    def __init__(self, space: spaces.Space, *, unsquash: bool, continuous: bool = False) -> None:
        self.target = Layout(space, "action")
        leaves = [_model_leaf(leaf, continuous) for leaf in self.target.leaves]
        self.layout = Layout(self.target.join_spaces(leaves), "action")
        self.takes_masks = any(choice_counts(leaf.space) for leaf in self.target.leaves)
        self._offsets = [0, *itertools.accumulate(logit_counts(self.layout))]
        self.ranges = {
            index: _Range(leaf, unsquash)
            for index, leaf in enumerate(self.target.leaves)
            if self.layout.leaves[index].is_box
        }
        self._unchanged = all(
            isinstance(leaf.space, spaces.Discrete) and not leaf.low for leaf in self.target.leaves
        )

    def to_simulator(self, columns: Columns) -> Columns:
        if self._unchanged:
            return [
                c if c.dtype is _INT64 and c.ndim == 1 else c.astype(_INT64).ravel()
                for c in columns
            ]
        converted = []
        for index, (leaf, column) in enumerate(zip(self.target.leaves, columns, strict=True)):
            column = column.reshape(len(column), *leaf.shape)
            if index in self.ranges:
                converted.append(self.ranges[index](column))
            else:
                converted.append((column + np.asarray(leaf.low, np.int64)).astype(leaf.dtype))
        return converted

    def to_model(self, columns: Columns) -> Columns:
        """The model's actions that lead to a simulator's."""
        converted = []
        for index, (leaf, column) in enumerate(zip(self.target.leaves, columns, strict=True)):
            if index in self.ranges:
                values = self.ranges[index].invert(column)
            else:
                values = column.astype(np.int64) - np.asarray(leaf.low, np.int64)
            converted.append(values.reshape(len(column), *self.layout.leaves[index].shape))
        return converted

    def adopt_samples(self, columns: Columns, samples: np.ndarray, rows: np.ndarray) -> None:
        """Puts in what a client's model drew for those rows, before it was clipped or rounded."""
        start = 0
        for index, leaf in enumerate(self.layout.leaves):
            if index in self.ranges:
                drawn = samples[rows, start : start + leaf.size]
                columns[index][rows] = drawn.clip(-_FARTHEST, _FARTHEST)
            start += leaf.size

    def logit_mask(self, masks: Masks | None, rows: int) -> np.ndarray:
        flags = np.empty((rows, self._offsets[-1]), bool)
        flags.fill(True)  # np.ones takes several times as long for a few rows.
        for index, mask in enumerate(masks or ()):
            if mask is not None:
                flags[:, self._offsets[index] : self._offsets[index + 1]] = mask
        return flags

    def allows(self, columns: Columns, mask: np.ndarray) -> bool:
        """Whether all of a model's actions are legal under its logit mask."""
        rows = np.arange(len(mask))[:, None]
        for leaf, offset, column in zip(self.layout.leaves, self._offsets, columns, strict=False):
            if counts := choice_counts(leaf.space):
                starts = offset + np.cumsum([0, *counts[:-1]])
                if not mask[rows, column.reshape(len(mask), -1) + starts].all():
                    return False
        return True


class _Range:
    def __init__(self, leaf: Leaf, unsquash: bool) -> None:
        self._leaf = leaf
        info = np.finfo(leaf.dtype) if leaf.dtype.kind == "f" else None
        limit = 2.0**53 if info is None else float(info.max)
        self.low = np.asarray(leaf.low, float).clip(-limit, limit)
        self.high = np.asarray(leaf.high, float).clip(-limit, limit)
        spanned = bounded(leaf) & unsquash
        self.middle = np.where(spanned, self.low / 2 + self.high / 2, 0.0)
        self.reach = np.where(spanned, self.high / 2 - self.low / 2, 1.0)

    def __call__(self, column: np.ndarray) -> np.ndarray:
        values = (self.middle + self.reach * column).clip(self.low, self.high)
        if self._leaf.dtype.kind != "f":
            return values.round().astype(self._leaf.dtype).clip(self._leaf.low, self._leaf.high)
        return values.astype(self._leaf.dtype)

    def invert(self, column: np.ndarray) -> np.ndarray:
        values = (column - self.middle) / np.where(self.reach > 0, self.reach, 1.0)
        return values.clip(-_FARTHEST, _FARTHEST).astype(np.float32)


def _model_leaf(leaf: Leaf, continuous: bool) -> spaces.Space:
    if isinstance(leaf.space, spaces.Discrete):
        return spaces.Discrete(leaf.high - leaf.low + 1)
    low, high = (np.broadcast_to(np.asarray(x, float), leaf.shape) for x in (leaf.low, leaf.high))
    if not leaf.is_box:
        return spaces.MultiDiscrete(np.broadcast_to(leaf.high - leaf.low + 1, leaf.shape).ravel())
    few = leaf.dtype.kind != "f" and bounded(leaf).all() and (high - low < _MOST_CHOICES).all()
    if few and not continuous:
        return spaces.MultiDiscrete((high - low + 1).astype(np.int64).ravel())
    with np.errstate(over="ignore"):
        return spaces.Box(low.ravel().astype(np.float32), high.ravel().astype(np.float32))
