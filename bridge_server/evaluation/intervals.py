"""Means and differences, with their 95% confidence intervals."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

_QUANTILE = 0.975
_Z = float(special.ndtri(_QUANTILE))
# A checkpoint and its export agree only to float32.
_ROUNDING = 1e-6
# By the sign test, fewer differences than this are all alike more often than once in 20.
_LEAST_ALIKE = 6


class Estimate(NamedTuple):
    mean: float
    # None for too few values to say anything of the spread.
    interval: tuple[float, float] | None

    @property
    def excludes_zero(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


def estimate_mean(values: np.ndarray, is_rate: bool = False) -> Estimate:
    """The values of a rate can only be 0 or 1."""
    return _wilson(values) if is_rate and len(values) > 1 else _student(values)


def paired_difference(values: np.ndarray, baseline: np.ndarray, is_rate: bool = False) -> Estimate:
    differences = values - baseline
    if is_rate and len(values) > 1:
        return _bonett_price(differences)
    # A return near 0 is a sum of larger rewards, and rounds as they do.
    sizes = np.abs(baseline).clip(min=np.median(np.abs(baseline)))
    if (np.abs(differences) <= _ROUNDING * sizes).all():
        differences = np.zeros(len(values))
    elif len(values) < _LEAST_ALIKE and differences.min() == differences.max():
        return Estimate(float(differences[0]), None)
    return _student(differences)


def unpaired_difference(
    values: np.ndarray, baseline: np.ndarray, is_rate: bool = False
) -> Estimate:
    """Newcombe's way: it combines the two means' own intervals, which need not be symmetric."""
    one, other = estimate_mean(values, is_rate), estimate_mean(baseline, is_rate)
    mean = one.mean - other.mean
    if one.interval is None or other.interval is None:
        return Estimate(mean, None)
    below = math.hypot(one.mean - one.interval[0], other.interval[1] - other.mean)
    above = math.hypot(one.interval[1] - one.mean, other.mean - other.interval[0])
    return Estimate(mean, (mean - below, mean + above))


def _student(values: np.ndarray) -> Estimate:
    """Student's interval, lengthened towards a long tail by Johnson's term for skewness."""
    count = len(values)
    if values.min() == values.max():
        only = float(values[0])
        return Estimate(only, (only, only) if count > 1 else None)
    scale = float(np.abs(values).max())  # The powers of a huge statistic would overflow.
    mean = float((values / scale).mean())
    deviations = values / scale - mean
    error = float(deviations.std(ddof=1)) / math.sqrt(count)
    t = float(special.stdtrit(count - 1, _QUANTILE))
    skewness = float((deviations**3).mean() / deviations.std() ** 3)
    shift = skewness * (2 * t**2 + 1) / (6 * math.sqrt(count))
    low, high = mean + error * (min(shift, 0) - t), mean + error * (max(shift, 0) + t)
    return Estimate(scale * mean, (scale * low, scale * high))


def _wilson(values: np.ndarray) -> Estimate:
    """For a rate. Student's interval would have no width where every episode succeeds."""
    count, rate = len(values), float(values.mean())
    centre = (count * rate + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(count * rate * (1 - rate) + _Z**2 / 4) / (count + _Z**2)
    return Estimate(rate, (centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0))


def _bonett_price(differences: np.ndarray) -> Estimate:
    """For two rates on the same seeds: Wald's interval, after adding one win and one loss."""
    count = len(differences) + 2
    wins, losses = ((int((differences == sign).sum()) + 1) / count for sign in (1, -1))
    half = _Z * math.sqrt((wins + losses - (wins - losses) ** 2) / count)
    interval = max(wins - losses - half, -1.0), min(wins - losses + half, 1.0)
    return Estimate(float(differences.mean()), interval)
