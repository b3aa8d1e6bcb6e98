"""A run's curves, thinned as they grow, for the terminal, the page and the picture."""

import math
import threading
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from bridge_server.games.ratings import RATES
from bridge_server.sampling.metrics import MOST_STATS

MOST_POINTS = 800
_POINTS_OF_A_STAT = 200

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
        self._lock = threading.RLock()
        self.load(())

    def load(self, lines: Iterable[Mapping[str, Any]]) -> None:
        """Starts over from these lines. Nobody sees the curves in between."""
        with self._lock:
            self.version = uuid.uuid4().hex  # A page may outlive its server, so it is no count.
            self._measure("mean return")
            self._stats: dict[str, Curve] = {}
            for line in lines:
                self.add(line)

    def add(self, line: Mapping[str, Any]) -> None:
        """Takes a line of metrics, or a status."""
        steps, evaluation = line["env_steps"], line.get("evaluation") or {}
        with self._lock:
            self.version = uuid.uuid4().hex
            if (measure := "Elo" if "elo" in line else "mean return") != self.measure:
                self._measure(measure)
            self._returns["training"].add(steps, headline(line))
            if "elo" not in line:
                self._returns["evaluation"].add(steps, evaluation.get("episode_return_mean"))
            rates = {name: line[name] for name in RATES.values() if name in line}
            for name, value in ((line.get("stats") or {}) | rates).items():
                # It moves to the end, so that the one that has been absent longest goes first.
                self._stats[name] = self._stats.pop(name, Curve(_POINTS_OF_A_STAT))
                self._stats[name].add(steps, value)
            for name in list(self._stats)[:-MOST_STATS]:
                del self._stats[name]

    def returns(self) -> dict[str, Points]:
        with self._lock:
            return _drawn(self._returns)

    def stats(self) -> dict[str, Points]:
        """In the order of their names."""
        with self._lock:
            return dict(sorted(_drawn(self._stats).items()))

    def _measure(self, measure: str) -> None:
        """Begins the main curves, which show that."""
        self.measure, self._returns = measure, {"training": Curve(), "evaluation": Curve()}


def headline(line: Mapping[str, Any]) -> float | None:
    """The figure that shows progress. In self-play the mean return cannot."""
    return line.get("elo", line.get("episode_return_mean"))


def _drawn(curves: Mapping[str, Curve]) -> dict[str, Points]:
    return {name: curve.points for name, curve in curves.items() if curve.points}
