"""Checks actions that the server did not choose."""

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import Masks, choice_counts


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
