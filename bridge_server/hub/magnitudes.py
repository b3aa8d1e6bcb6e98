"""Which values are large enough to deserve a second look. The sampler's screen gives them that."""

import numpy as np

from bridge_client.wire.layout import Leaf
from bridge_client.wire.values import FLOAT32_MAX

# No value up to these sizes is ever in doubt.
ORDINARY_REWARD, ORDINARY_READING = 1e4, 1e5
# A wider bound than this often stands for none, and sooner so if it is the same both ways.
_WIDEST_MEANT, _WIDEST_SYMMETRIC = 1e8, 1e6


def can_be_large(leaf: Leaf) -> bool:
    return leaf.is_box and leaf.dtype.itemsize >= 4


def ordinary_range(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a Box. Declared bounds widen it, where they were meant."""
    low, high = (np.asarray(bound, float) for bound in (leaf.low, leaf.high))
    widest = np.where(low == -high, _WIDEST_SYMMETRIC, _WIDEST_MEANT)
    return (
        np.minimum(np.where(low >= -widest, low, 0), -ORDINARY_READING),
        np.maximum(np.where(high <= widest, high, 0), ORDINARY_READING),
    )


def is_large(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Infinity and the largest float are not: a sensor gives them for "no reading"."""
    return ((values < low) | (values > high)) & (np.abs(values) < FLOAT32_MAX)
