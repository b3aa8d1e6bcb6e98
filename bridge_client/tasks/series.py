"""The time series that set points follow."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridge_client.tasks.nodes import Node

# The time of a step is a product, and may lie a rounding error before that of its row.
_EARLY_S = 1e-9


class Series(NamedTuple):
    times: np.ndarray  # in seconds, never falling
    values: np.ndarray
    linear: bool

    def at(self, times: np.ndarray) -> np.ndarray:
        if self.linear:
            return np.interp(times, self.times, self.values)
        rows = np.searchsorted(self.times, times + _EARLY_S, side="right") - 1
        return self.values[np.maximum(rows, 0)]


def read(set_points: Mapping[str, Node], folder: Path) -> dict[str, Series]:
    """Those of the set points that name a file."""
    found, tables = {}, {}
    for name, node in set_points.items():
        if "file" not in node.attrib:
            continue
        # Only a task with a file needs what this imports.
        from bridge_client.files.csv_table import Table

        node.allow("name", "file", "column", "time", "between")
        linear = node.choice("between", ("hold", "linear"), "hold") == "linear"
        path = folder / node.attrib["file"]
        with node.blamed():
            if path not in tables:
                tables[path] = Table(path)
            times, values = tables[path].series(node.get("column", name), node.get("time"))
        found[name] = Series(np.array(times), np.array(values), linear)
    return found
