"""Columns that keep rows until their lanes' steps are cut off."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import tree


def as_index(slots: list[int]) -> np.ndarray | slice:
    """numpy writes to a slice several times sooner than to an array's places."""
    return slice(slots[0], slots[0] + 1) if len(slots) == 1 else np.array(slots)


class RolloutStorage:
    """A row has one slot in every column. A column is an array, or a nest of them.

    Rows come by batch and leave by lane, and either takes one numpy call for each column.
    """

    def __init__(self) -> None:
        self._columns: dict[Hashable, Any] = {}
        self._free: list[int] = []
        self._size = 0

    def claim(self, count: int) -> list[int]:
        if count > len(self._free):
            self._grow(max(2 * self._size, self._size + count))
        slots = self._free[-count:]
        del self._free[-count:]
        return slots

    def release(self, slots: Iterable[int]) -> None:
        self._free += slots

    def put(self, slots: np.ndarray | slice, columns: Mapping[Any, Any]) -> None:
        for name, rows in columns.items():
            if (column := self._columns.get(name)) is None:
                column = self._columns[name] = tree.map_structure(self._room_for, rows)
            if isinstance(column, np.ndarray):
                column[slots] = rows
            else:
                for leaf, own in zip(tree.flatten(column), tree.flatten(rows), strict=True):
                    leaf[slots] = own

    def take(self, slots: np.ndarray, name: Hashable) -> Any:
        """Returns a copy."""
        if isinstance(column := self._columns[name], np.ndarray):
            return column.take(slots, 0)
        return tree.map_structure(lambda leaf: leaf.take(slots, 0), column)

    def _room_for(self, rows: np.ndarray) -> np.ndarray:
        return np.empty((self._size, *rows.shape[1:]), rows.dtype)

    def _grow(self, size: int) -> None:
        def grown(old: np.ndarray) -> np.ndarray:
            new = self._room_for(old)
            new[: len(old)] = old
            return new

        # The newest slots are claimed last, so memory that is never needed is never touched.
        self._free[:0] = range(size - 1, self._size - 1, -1)
        self._size = size
        self._columns = {name: tree.map_structure(grown, c) for name, c in self._columns.items()}
