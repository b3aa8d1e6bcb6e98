"""The running statistics that take a task's units out of a model's inputs and of its returns.

They follow the steps that are trained on, and the learner applies them. So chunks and replay
buffers hold what the simulator sent, and actors get the inputs' scales with the weights.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.wire.layout import Columns, Layout
from bridge_server.policy.observations import LARGEST, channel_axis, is_image
from bridge_server.rllib.models.networks import Encoder, statistics_shape
from bridge_server.sampling.chunk import Chunk

# Nothing that was counted lies further out than this, however rare it is.
_MOST_SPREADS = 5.0
# Less spread than this, and than this share of the mean, is rounding.
_NOISE, _RELATIVE_NOISE = 1e-9, 1e-7
# A reading this many spreads out is a stray, unless this many of about so many rows were as far.
_STRAY_SPREADS, _LASTING, _RECENT_ROWS = 50.0, 10, 1000
# Of a rollout's images, about this many values are read.
_MOST_PIXELS = 2**20
_MOST_OPEN_LANES = 100_000
_RETURNS = "returns"


def _is_reading(rows: np.ndarray) -> np.ndarray:
    return np.abs(rows) < np.float32(LARGEST)


def _doubles(rows: np.ndarray) -> np.ndarray:
    """numpy sums a few long columns ten times as fast if each lies in one piece."""
    return rows.astype(np.float64, order="F" if len(rows) > rows.shape[1] else "C")


class Moments:
    """Of each element. A sensor's "no reading" counts for nothing."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance, self.strays = np.zeros((4, size))
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)

    def add(self, rows: np.ndarray) -> None:
        rows = _doubles(rows)
        read = _is_reading(rows)
        count = read.sum(0)
        mean = rows.sum(0, where=read) / np.maximum(count, 1)
        variance = np.square(rows - mean).sum(0, where=read) / np.maximum(count, 1)
        self.count = self.count + count
        share, shift = count / np.maximum(self.count, 1), mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance
        self.low = np.minimum(self.low, rows.min(0, where=read, initial=np.inf))
        self.high = np.maximum(self.high, rows.max(0, where=read, initial=-np.inf))

    def without_strays(self, rows: np.ndarray) -> np.ndarray:
        """Marks them as no reading, since one blown-up value would flatten all others for good."""
        rows = _doubles(rows)
        centre, spread = self.mean, self.spread(self.mean)
        if not self.count.any():
            low, centre, high = np.quantile(rows, [0.005, 0.5, 0.995], 0, method="nearest")
            spread = (high - low) / _MOST_SPREADS
        spread = np.where(spread > 0, spread, np.maximum(np.abs(centre), 1))
        far = _is_reading(rows) & (np.abs(rows - centre) > _STRAY_SPREADS * spread)
        self.strays = self.strays * np.exp(-len(rows) / _RECENT_ROWS) + far.sum(0)
        return np.where(far & (self.strays < _LASTING), np.inf, rows)

    def spread(self, centre: Any) -> np.ndarray:
        """The root mean square around a centre; 0 where that is only rounding."""
        typical = np.sqrt(self.variance + (self.mean - centre) ** 2)
        farthest = np.maximum(self.high - centre, centre - self.low)
        spread = np.maximum(typical, farthest / _MOST_SPREADS)
        return np.where(spread > _NOISE + _RELATIVE_NOISE * np.abs(centre), spread, 0.0)


class Normalization:
    """`layouts` has what each trained module observes."""

    def __init__(self, layouts: Mapping[str, Layout], inputs: bool, returns: bool) -> None:
        self._layouts, self._inputs, self._returns = layouts, inputs, returns
        # By module, and then by the index of a leaf or by _RETURNS.
        self._moments: dict[str, dict[str, Moments]] = defaultdict(dict)
        # For each lane that goes on, by its id and step, its discounted sum of rewards so far.
        self._sums: dict[tuple[str, int], float] = {}

    @property
    def is_new(self) -> bool:
        return not any(self._moments.values())

    def add_chunks(self, chunks: Sequence[Chunk], gamma: float) -> bool:
        """Returns whether any of them counted."""
        grouped = defaultdict(list)
        for chunk in chunks if self._inputs or self._returns else ():
            if chunk.policy in self._layouts:
                grouped[chunk.policy].append(chunk)
        for name, own in grouped.items():
            if self._inputs:
                self.add_inputs(name, [self._observed(name, chunk) for chunk in own])
            if self._returns:
                self.add_returns(name, np.concatenate([self._summed(c, gamma) for c in own]))
        while len(self._sums) > _MOST_OPEN_LANES:  # Lanes that vanished just after a cut.
            del self._sums[next(iter(self._sums))]
        return bool(grouped)

    def add_inputs(self, name: str, parts: Sequence[Columns]) -> None:
        """Each part has a column for each leaf."""
        for index, leaf in enumerate(self._layouts[name].leaves if self._inputs else ()):
            if not leaf.is_box or not any(len(part[index]) for part in parts):
                continue
            columns, size = [part[index] for part in parts], int(np.prod(statistics_shape(leaf)))
            if not is_image(leaf.space):
                rows = np.concatenate(columns)
            else:
                stride = sum(column.size for column in columns) // _MOST_PIXELS + 1
                rows = np.stack([*itertools.islice(itertools.chain(*columns), 0, None, stride)])
                if len(leaf.shape) == 3:
                    rows = np.moveaxis(rows, 1 + channel_axis(leaf.shape), -1)
            moments = self._moments[name].setdefault(str(index), Moments(size))
            rows = rows.reshape(-1, size)
            # The model does not clip pixels that are integers, so all of those must count.
            whole_pixels = is_image(leaf.space) and leaf.dtype.kind != "f"
            moments.add(rows if whole_pixels else moments.without_strays(rows))

    def add_returns(self, name: str, returns: np.ndarray) -> None:
        if self._returns:
            self._moments[name].setdefault(_RETURNS, Moments(1)).add(returns[:, None])

    def typical_return(self, name: str) -> float:
        """0 before the first reward, and where returns are not normalised."""
        moments = self._moments[name].get(_RETURNS) if self._returns else None
        return 0.0 if moments is None else moments.spread(0.0).item()

    def reward_scale(self, name: str) -> float:
        return 1 / (self.typical_return(name) or 1.0)

    def for_learners(self) -> functools.partial[None]:
        """A function that brings a learner up to date. It can be pickled."""
        inputs = {
            name: {
                int(key): (own.mean, own.spread(own.mean))
                for key, own in moments.items()
                if key != _RETURNS
            }
            for name, moments in self._moments.items()
        }
        return functools.partial(_apply, inputs, {name: self.reward_scale(name) for name in inputs})

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            f"{name}/{key}/{field}": value
            for name, moments in self._moments.items()
            for key, own in moments.items()
            for field, value in vars(own).items()
        }

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._moments.clear()
        for path, value in state.items():
            name, key, field = path.rsplit("/", 2)
            setattr(self._moments[name].setdefault(key, Moments(len(value))), field, value)

    def _observed(self, name: str, chunk: Chunk) -> Columns:
        """Without the last row, which is the next chunk's first."""
        return [column[:-1] for column in self._layouts[name].split(chunk.observations)]

    def _summed(self, chunk: Chunk, gamma: float) -> list[float]:
        """At each step, the discounted sum of the rewards before. It is of a return's size."""
        earlier = self._sums.pop((chunk.id, chunk.start), 0.0)
        rewards = chunk.rewards.tolist()
        _, *sums = itertools.accumulate(rewards, lambda s, r: gamma * s + r, initial=earlier)
        if not chunk.done:
            self._sums[chunk.id, chunk.start + len(chunk)] = sums[-1]
        return sums


def _apply(inputs: Mapping[str, Mapping[int, Any]], scales: dict[str, float], learner: Any) -> None:
    learner.reward_scales = scales
    for name, by_leaf in inputs.items():
        if not by_leaf:
            continue
        parts = learner.module[name].unwrapped().modules()
        for encoder in (part for part in parts if isinstance(part, Encoder)):
            encoder.fit(by_leaf)
