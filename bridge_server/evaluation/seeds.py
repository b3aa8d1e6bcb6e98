"""Which seeds an evaluation plays, and whether the simulator follows them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from bridge_server.evaluation.traces import Trace

# A run gives each client a first seed below 2**30, from which its episodes count up.
FIRST_SEED = 1_500_000_000
# The last seed still fits a signed 32-bit number.
_SPAN = 600_000_000
# The golden section of the span, whose multiples lie as far apart as any can.
_STRIDE = 370_820_393
# Copies of a world that stand side by side round differently.
_TOLERANCE = 1e-4


def episode_seeds(seed: int, episodes: int) -> range:
    """A small `seed` picks a set of its own. One that an episode has had starts at that episode."""
    first = seed if seed >= FIRST_SEED else FIRST_SEED + seed * _STRIDE % _SPAN
    return range(first, first + episodes)


def starts_follow_seeds(by_seed: Sequence[Sequence[Trace]]) -> bool | None:
    """Whether the seed explains most of what varies in first observations, and None if none does.

    It takes several episodes for each seed. A little noise that is not seeded does no harm.
    """
    firsts = [list(map(_start, each)) for each in by_seed]
    size = max(len(first) for each in firsts for first in each)  # Roles may differ in it.
    starts = np.array([[np.resize(first, size) for first in each] for each in firsts])
    total = starts.reshape(-1, size).var(axis=0, ddof=1)
    varies = np.sqrt(total) > _TOLERANCE * np.abs(starts).max(axis=(0, 1)).clip(min=0.01)
    if not varies.any():
        return None
    within_seeds = starts.var(axis=1, ddof=1).mean(axis=0)
    return bool((within_seeds[varies] / total[varies]).mean() < 0.5)


def has_duplicates(traces: Sequence[Trace], returns: Sequence[float]) -> bool:
    """Whether two seeds in a row gave one policy what may be the same episode.

    Copies that each seed themselves with one constant do that, and agree on each seed by accident.
    """
    starts = [_start(trace).tobytes() for trace in traces]
    marks: Sequence[object] = starts if len(set(starts)) > 1 else returns
    return any(one == other for one, other in itertools.pairwise(marks))


def repeats(first: Trace, again: Trace, returns: tuple[float, float]) -> bool:
    """Whether the simulator did the same on one seed, for as long as the policy did."""
    for one, other in zip(first, again, strict=False):
        if one.role != other.role or len(one.action) != len(other.action):
            return False
        seen, seen_again = (np.append(own.observation, own.reward) for own in (one, other))
        if not np.allclose(seen, seen_again, rtol=_TOLERANCE, atol=_TOLERANCE):
            return False
        if not np.array_equal(one.action, other.action):
            return True
    return math.isclose(*returns, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _start(trace: Trace) -> np.ndarray:
    """Infinity has no variance, so it counts as 0."""
    return np.nan_to_num(trace[0].observation, posinf=0, neginf=0) if trace else np.zeros(1)
