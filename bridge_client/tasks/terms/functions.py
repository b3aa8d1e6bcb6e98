"""A user's own term: one function of arrays."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.loading import load_callable
from bridge_client.tasks.backend import Reader
from bridge_client.tasks.nodes import Node


class Function:
    """`find` gives the reader and the size of what a parameter's name stands for."""

    def __init__(
        self, node: Node, folder: Path, count: int, find: Callable[[str], tuple[Reader, int]]
    ) -> None:
        self._node, self._count = node, count
        self.reference = node.word("python")
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            self._function = load_callable(self.reference)
        except InvalidData as error:
            raise node.error(error) from None
        parameters = inspect.signature(self._function).parameters.values()
        found = {each.name: find(each.name) for each in parameters if each.default is each.empty}
        self._readers = {name: read for name, (read, _) in found.items()}
        self.size = 0
        with np.errstate(all="ignore"):
            trial = self._call({name: np.zeros((count, size)) for name, (_, size) in found.items()})
        self.size = trial.shape[1]

    def __call__(self) -> np.ndarray:
        # Copies, because other terms read the same arrays.
        return self._call({name: read().copy() for name, read in self._readers.items()})

    def _call(self, arguments: dict[str, np.ndarray]) -> np.ndarray:
        returned = self._function(**arguments)
        result = np.asarray(returned)
        numeric = result.dtype.kind in "biuf"
        if numeric and result.ndim in (1, 2) and len(result) == self._count and result.size:
            result = result.reshape(self._count, -1)
            if self.size in (0, result.shape[1]):
                return result.astype(float)
        got = f"the shape {result.shape}" if numeric else f"{returned!r:.60}"
        raise self._node.error(
            f"{self.reference}: expected numbers of the shape ({self._count},) or "
            f"({self._count}, {self.size or 'k'}), with a row for each copy; got {got}."
        )
