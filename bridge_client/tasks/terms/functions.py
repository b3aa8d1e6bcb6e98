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
        # Two counts show a result whose width follows the copies, however many the run has.
        for rows in (2, 3):
            zeros = {name: np.zeros((rows, size)) for name, (_, size) in found.items()}
            with np.errstate(all="ignore"):
                self.size = self._call(zeros, rows).shape[1]

    def __call__(self) -> np.ndarray:
        # Copies, because other terms read the same arrays.
        arguments = {name: read().copy() for name, read in self._readers.items()}
        return self._call(arguments, self._count)

    def _call(self, arguments: dict[str, np.ndarray], rows: int) -> np.ndarray:
        returned = self._function(**arguments)
        result = np.asarray(returned)
        numeric = result.dtype.kind in "biuf"
        if numeric and result.ndim in (1, 2) and len(result) == rows and result.size:
            result = result.reshape(rows, -1)
            if self.size in (0, result.shape[1]):
                return result.astype(float)
            if result.shape == (rows, rows):
                raise self._node.error(
                    f"{self.reference}: its result has a column for each copy, so it mixes them. "
                    "Arrays of the shapes (N,) and (N, 1) combine into (N, N): take column 0 "
                    "of each argument that has one number, as in vx[:, 0]."
                )
        got = f"the shape {result.shape}" if numeric else f"{returned!r:.60}"
        raise self._node.error(
            f"{self.reference}: expected numbers of the shape ({rows},) or "
            f"({rows}, {self.size or 'k'}), with a row for each copy; got {got}."
        )
