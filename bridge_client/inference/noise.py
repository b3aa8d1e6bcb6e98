"""Stand-ins for numpy's generator, from which a policy's graph gets its noise."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Keeps the noise apart from the simulator's own random stream, which has the same seed.
NOISE_KEY = 0x6E6F697365
_AHEAD = 1024


class Noise:
    """Draws ahead, since a call to the generator costs as much as a hundred numbers."""

    def __init__(self, seed: Any) -> None:
        random = np.random.default_rng(seed)
        self.standard_normal = _drawn_ahead(lambda size: random.standard_normal(size, np.float32))
        self.gumbel = _drawn_ahead(lambda size: random.gumbel(size=size).astype(np.float32))


class NoNoise:
    """The action is then greedy, and still comes with its sample."""

    def standard_normal(self, size: tuple[int, int], dtype: Any = None) -> np.ndarray:
        return np.zeros(size, np.float32)

    gumbel = standard_normal


def _drawn_ahead(draw: Callable[[int], np.ndarray]) -> Callable[..., np.ndarray]:
    numbers, used = np.empty(0, np.float32), 0

    def take(size: tuple[int, int], dtype: Any = None) -> np.ndarray:
        nonlocal numbers, used
        count = size[0] * size[1]
        if used + count > len(numbers):
            numbers, used = np.concatenate([numbers[used:], draw(max(count, _AHEAD))]), 0
        used += count
        return numbers[used - count : used].reshape(size)

    return take
