"""Splits one policy's batch as RLlib's MiniBatchCyclicIterator does, from the same draws."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns


class Minibatches:
    """With no `size`, there is one. A recurrent batch is split between its sequences."""

    def __init__(
        self, columns: Mapping[str, Any], steps: int, size: int | None, shuffle: bool
    ) -> None:
        self._columns, self._steps = columns, steps
        self._lengths = columns.get(Columns.SEQ_LENS)
        self._order = np.arange(steps if self._lengths is None else len(self._lengths))
        self._size = size
        if size and self._lengths is not None:
            self._size = max(int(len(self._order) * (size / steps)), 1)
        self._shuffle = shuffle
        self._next = 0
        self.steps_taken = 0

    def count(self, epochs: int) -> int:
        return math.ceil(epochs * len(self._order) / self._size) if self._size else 1

    def take(self) -> dict[str, Any]:
        if not self._size:
            self.steps_taken += self._steps
            return dict(self._columns)
        parts, end = [], self._next + self._size
        while end >= len(self._order):
            parts.append(self._order[self._next :])
            self._next, end = 0, end - len(self._order)
            if self._shuffle:
                self._order = self._order[np.random.permutation(len(self._order))]
        rows = np.concatenate([*parts, self._order[self._next : end]])
        self._next = end
        self.steps_taken += len(rows) if self._lengths is None else int(self._lengths[rows].sum())
        return {name: _take(column, rows) for name, column in self._columns.items()}


def _take(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return column.take(rows, 0)
    if isinstance(column, torch.Tensor):
        return column.index_select(0, torch.as_tensor(rows, device=column.device))
    return tree.map_structure(lambda leaf: _take(leaf, rows), column)
