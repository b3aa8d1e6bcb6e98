"""The values that a search may give to settings: how they are drawn, and how they mutate."""

import itertools
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

LISTS = ("grid", "choice")
RANGES = ("uniform", "loguniform", "integer")
# As Tune's PBT has them.
_REDRAW_CHANCE = 0.25
_FACTORS = (0.8, 1.2)


@dataclass(frozen=True)
class Dimension:
    """A list of values, or the two ends of a range, both included."""

    kind: str
    values: tuple[Any, ...]

    def draw(self, rng: random.Random) -> Any:
        if self.kind in LISTS:
            return rng.choice(self.values)
        low, high = self.values
        if self.kind == "integer":
            return rng.randint(low, high)
        if self.kind == "uniform":
            return self._within(rng.uniform(low, high))
        return self._within(math.exp(rng.uniform(math.log(low), math.log(high))))

    def mutate(self, value: Any, rng: random.Random) -> Any:
        """A value near this one, or now and then any. It never leaves the dimension."""
        has_neighbours = value in self.values if self.kind in LISTS else type(value) in (int, float)
        if not has_neighbours or rng.random() < _REDRAW_CHANCE:
            return self.draw(rng)
        if self.kind in LISTS:
            index = self.values.index(value) + rng.choice((-1, 1))
            return self.values[min(max(index, 0), len(self.values) - 1)]
        moved = value * rng.choice(_FACTORS)
        if self.kind == "integer":  # Away from the value, or 2 would stay 2 for ever.
            moved = math.ceil(moved) if moved > value else math.floor(moved)
        return self._within(moved)

    def _within(self, value: float) -> float:
        low, high = self.values
        if self.kind == "integer":
            return min(max(value, low), high)
        # Few digits, so that the value that is shown is the one that was used.
        digits = 4 + max(0, int(math.log10(max(abs(low), abs(high)) / (high - low))))
        return float(min(max(float(f"{value:.{digits}g}"), low), high))


def count_trials(space: Mapping[str, Dimension], samples: int) -> int:
    return samples * math.prod(len(each.values) for each in space.values() if each.kind == "grid")


def draw_trials(
    space: Mapping[str, Dimension], samples: int, rng: random.Random
) -> list[dict[str, Any]]:
    """Each point of the grid `samples` times, with the other dimensions drawn anew for each."""
    grid = {key: each.values for key, each in space.items() if each.kind == "grid"}
    points = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    return [
        {key: point[key] if key in point else each.draw(rng) for key, each in space.items()}
        for point in points * samples
    ]
