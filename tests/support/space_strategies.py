"""Hypothesis strategies for random nested spaces, and for their values."""

import warnings

import numpy as np
from gymnasium import spaces
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
# The bridge refuses values beyond float32, in which learners work.
_LARGEST = float(np.finfo(np.float32).max)
_SEEDS = st.integers(0, 2**32 - 1)
_KEYS = st.sampled_from(
    ["a", "b", "camera", "B", "10", "9", "a.b", "a/b", "two words", "größe", ""]
)


def seeded(examples):
    """Settings for a property test that does the same on every run, however loaded the machine."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def spaces_of(max_leaves=6, *, images=True):
    """Box, Discrete, MultiDiscrete and MultiBinary, alone or nested in Dict and Tuple."""
    leaves = [_boxes(), _discretes(), _multi_discretes(), _multi_binaries()]
    return st.recursive(
        st.one_of(*leaves, *([_images()] if images else [])), _containers, max_leaves=max_leaves
    )


def values_of(space):
    """Values that the space contains, often at its bounds."""
    return _SEEDS.map(lambda seed: random_value(space, np.random.default_rng(seed)))


def random_value(space, rng):
    # Gymnasium's own sample() overflows on wide bounds.
    if isinstance(space, spaces.Dict):
        return {key: random_value(child, rng) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(random_value(child, rng) for child in space.spaces)
    if isinstance(space, spaces.Discrete):
        return int(space.start + rng.integers(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return (space.start + rng.integers(space.nvec)).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(2, size=space.shape, dtype=np.int8)
    low, high = space.low, space.high
    if space.dtype.kind == "f":
        low = np.where(np.isfinite(low), low, np.minimum(high, 0) - 100.0).astype(np.float64)
        high = np.where(np.isfinite(high), high, np.maximum(low, 0) + 100.0).astype(np.float64)
        inside = low + (high - low) * rng.random(space.shape)
    else:
        inside = rng.integers(low, high, space.shape, space.dtype, endpoint=True)
    value = np.choose(rng.integers(6, size=space.shape).clip(0, 2), [low, high, inside])
    return np.array(np.clip(value.astype(space.dtype), space.low, space.high), space.dtype)


def _containers(children):
    entries = st.lists(st.tuples(_KEYS, children), min_size=1, max_size=4, unique_by=lambda e: e[0])
    # From a list of pairs, Gymnasium keeps the keys in the order given.
    return entries.map(spaces.Dict) | st.lists(children, min_size=1, max_size=4).map(spaces.Tuple)


def _shapes(fewest_axes):
    return st.lists(st.integers(1, 3), min_size=fewest_axes, max_size=4).map(tuple)


@st.composite
def _boxes(draw):
    dtype = np.dtype(draw(st.sampled_from([*FLOATS, *INTEGERS, "bool"])))
    shape = draw(_shapes(0))
    if dtype.kind == "f":
        largest = min(_LARGEST, float(np.finfo(dtype).max))
        lows = [-np.inf, -largest, -500, -1, -0.0, 0.001, 300]
        highs = [-500, 0, 0.001, 1, 500, largest, np.inf]
    elif dtype.kind == "b":
        lows = highs = [0, 1]
    else:
        least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        lows = highs = [least, max(least, -7), 0, 1, 100, most]
    pairs = st.sampled_from([(low, high) for low in lows for high in highs if low <= high])
    bounds = np.array(draw(st.lists(pairs, min_size=1, max_size=3)), dtype)
    low, high = (np.resize(side, shape) for side in bounds.T)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Gymnasium remarks on equal bounds.
        return spaces.Box(low, high, shape, dtype.type)


@st.composite
def _images(draw):
    size = (draw(st.integers(1, 20)), draw(st.integers(1, 20)))
    channels = draw(st.sampled_from([1, 3, 4]))
    shape = draw(st.sampled_from([(*size, channels), (channels, *size), size]))
    high, dtype = draw(st.sampled_from([(255, np.uint8), (1, np.float32)]))
    return spaces.Box(0, high, shape, dtype)


def _discretes():
    starts = st.sampled_from([0, 1, -3, 2**40])
    return st.builds(spaces.Discrete, st.integers(1, 6), start=starts)


@st.composite
def _multi_discretes(draw):
    shape = draw(_shapes(1))[:2]
    rng = np.random.default_rng(draw(_SEEDS))
    start = rng.integers(-3, 4, shape) if draw(st.booleans()) else None
    return spaces.MultiDiscrete(rng.integers(1, 5, shape), start=start)


def _multi_binaries():
    return (st.integers(1, 5) | _shapes(1)).map(spaces.MultiBinary)
