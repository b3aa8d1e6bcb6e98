"""Packs all that a policy remembers into one tensor, `state`, which starts as zeros."""

import math
from collections.abc import Sequence

import numpy as np

from bridge_server.rllib.export.graph_builder import GraphBuilder


class Memory:
    """Each part is taken with `recall`, and then given its next value with `keep`."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.size = 0
        self._builder = builder
        self._state = f"{builder.prefix}state"
        self._started = ""
        # By part, in the order of the state's columns.
        self._sizes: dict[str, int] = {}
        self._next: dict[str, str] = {}

    def recall(self, shape: Sequence[int], initial: str | None = None) -> str:
        """`initial` stands in at an episode's start, where zeros would be wrong."""
        builder, size = self._builder, math.prod(shape)
        if initial is not None and not self._started:
            flag = self.recall([1])
            self.keep(flag, builder("Max", flag, 1.0))
            self._started = builder.cast(flag, np.float32, bool)
        part = builder.reshape(builder.columns(self._state, self.size, size), shape)
        if initial is not None:
            part = builder("Where", builder.reshape(self._started, [1] * len(shape)), part, initial)
        self._sizes[part] = size
        self.size += size
        return part

    def keep(self, part: str, value: str) -> None:
        self._next[part] = self._builder.reshape(value, [self._sizes[part]])

    def close(self) -> None:
        if self.size:
            builder, shape = self._builder, [self.size]
            following = builder.join([self._next[part] for part in self._sizes])
            builder.input(self._state, np.float32, shape)
            builder.output(f"{builder.prefix}next_state", np.float32, shape, following)
