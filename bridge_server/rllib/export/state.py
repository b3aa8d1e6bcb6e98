"""Packs all that a policy remembers into one tensor, `state`, which starts as zeros."""

import math
from collections.abc import Sequence

import numpy as np

from bridge_server.rllib.export.graph_builder import GraphBuilder


class Memory:
    """Each part is taken with `recall`, and then given its next value with `keep`."""

    def __init__(self, sketch: GraphBuilder) -> None:
        self.size = 0
        self._sketch = sketch
        self._state = f"{sketch.prefix}state"
        self._started = ""
        # By part, in the order of the state's columns.
        self._sizes: dict[str, int] = {}
        self._next: dict[str, str] = {}

    def recall(self, shape: Sequence[int], initial: str | None = None) -> str:
        """`initial` stands in at an episode's start, where zeros would be wrong."""
        sketch, size = self._sketch, math.prod(shape)
        if initial is not None and not self._started:
            flag = self.recall([1])
            self.keep(flag, sketch("Max", flag, 1.0))
            self._started = sketch.cast(flag, np.float32, bool)
        part = sketch.reshape(sketch.columns(self._state, self.size, size), shape)
        if initial is not None:
            part = sketch("Where", sketch.reshape(self._started, [1] * len(shape)), part, initial)
        self._sizes[part] = size
        self.size += size
        return part

    def keep(self, part: str, value: str) -> None:
        self._next[part] = self._sketch.reshape(value, [self._sizes[part]])

    def close(self) -> None:
        if self.size:
            sketch, shape = self._sketch, [self.size]
            following = sketch.join([self._next[part] for part in self._sizes])
            sketch.input(self._state, np.float32, shape)
            sketch.output(f"{sketch.prefix}next_state", np.float32, shape, following)
