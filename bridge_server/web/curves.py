"""A run's curves, thinned as they grow, for the terminal, the page and the picture."""

import math
import threading
from collections.abc import Mapping
from typing import Any

MOST_POINTS = 800
MOST_STATS = 12

Points = list[tuple[int, float]]  # Steps, and the value then.


class Curve:
    """It always spans the whole run, and ends at the latest point."""

    def __init__(self, most_points: int = MOST_POINTS) -> None:
        self._most_points = most_points
        self._kept: Points = []
        self._latest: Points = []
        self._stride = 1
        self._count = 0

    def add(self, steps: int, value: Any) -> None:
        if not isinstance(value, int | float) or not math.isfinite(value):
            return
        self._latest = [(steps, value)]
        if self._count % self._stride == 0:
            self._kept, self._latest = self._kept + self._latest, []
        if len(self._kept) > self._most_points:
            self._latest = self._kept[-1:] if len(self._kept) % 2 == 0 else []
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._count += 1

    @property
    def points(self) -> Points:
        return self._kept + self._latest


class Curves:
    """Any thread may call it."""

    def __init__(self) -> None:
        self.version = 0
        self._lock = threading.Lock()
        self._returns = {"training": Curve(), "evaluation": Curve()}
        self._stats: dict[str, Curve] = {}

    def add(self, line: Mapping[str, Any]) -> None:
        """Takes a line of metrics, or a status."""
        steps, evaluation = line["env_steps"], line.get("evaluation") or {}
        with self._lock:
            self.version += 1
            self._returns["training"].add(steps, line.get("episode_return_mean"))
            self._returns["evaluation"].add(steps, evaluation.get("episode_return_mean"))
            for name, value in (line.get("stats") or {}).items():
                if name in self._stats or len(self._stats) < MOST_STATS:
                    self._stats.setdefault(name, Curve()).add(steps, value)

    def returns(self) -> dict[str, Points]:
        return self._drawn(self._returns)

    def stats(self) -> dict[str, Points]:
        return self._drawn(self._stats)

    def _drawn(self, curves: Mapping[str, Curve]) -> dict[str, Points]:
        with self._lock:
            return {name: curve.points for name, curve in curves.items() if curve.points}
