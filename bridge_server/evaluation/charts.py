"""The geometry of the report's charts. Places are in percent, so that a chart fits any width."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

_BINS = 40
_MOST_POINTS = 600


class Axis:
    def __init__(self, values: np.ndarray, margin: float = 0.0, whole: bool = False) -> None:
        low, high = float(values.min()), float(values.max())
        is_flat = high - low <= 1e-9 * abs(high)
        pad = (abs(high) / 10 or 1.0) if is_flat else (high - low) * margin
        self.low, self.high = low - pad, high + pad
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole)
        marks = np.asarray(locator.tick_values(self.low, self.high))
        marks = marks[(marks >= self.low) & (marks <= self.high)] + 0.0  # Adding 0 mends -0.
        #: Each one's place and text.
        self.ticks = [(round(self.place(mark), 2), f"{mark:,.7g}") for mark in marks]

    def place(self, value: float) -> float:
        return 100 * (float(value) - self.low) / (self.high - self.low)

    def places(self, values: np.ndarray) -> np.ndarray:
        """Infinity lies on the edge."""
        return (100 * (values - self.low) / (self.high - self.low)).clip(0, 100)


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    episodes: int


def histogram(values: np.ndarray, axis: Axis) -> list[Bar]:
    """The tallest bar has the full height. A single episode among many still shows."""
    counts, edges = np.histogram(axis.places(values), _BINS, (0, 100))
    return [
        Bar(float(left), 100 / _BINS, round(max(100 * count / counts.max(), 5), 1), int(count))
        for left, count in zip(edges, counts, strict=False)
        if count
    ]


def line(times: np.ndarray, values: np.ndarray, across: Axis, up: Axis) -> str:
    """An SVG path. A long one keeps each stretch's lowest and highest point, and so its spikes."""
    kept: Sequence[int] = range(len(values))
    if len(values) > _MOST_POINTS:
        stretches = np.array_split(np.arange(len(values)), _MOST_POINTS // 2)
        extremes = (own[pick(values[own])] for own in stretches for pick in (np.argmin, np.argmax))
        kept = sorted({0, len(values) - 1, *extremes})
    points = zip(across.places(times[kept]), 100 - up.places(values[kept]), strict=True)
    # The last command gives a single point a length, so that it is drawn.
    return "M" + " ".join(f"{x:.2f},{y:.1f}" for x, y in points) + "h0"
