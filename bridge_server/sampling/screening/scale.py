"""How large the values of one field usually are, and so how large one can plausibly be."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.values import FLOAT32_MAX
from bridge_server.hub.magnitudes import (
    ORDINARY_READING,
    ORDINARY_REWARD,
    can_be_large,
    is_large,
    ordinary_range,
)
from bridge_server.policy.observations import LARGEST

# How many times its usual size a value may be. Rare rewards are what tasks are made of.
_REWARD_FACTOR, _READING_FACTOR = 1e4, 1e3
# A failure may pay at once for all the steps that it cuts off.
_ENDING_FACTOR = 10.0
# After the first so many blocks of rows, one in so many is sampled. A prime suits any period.
_SAMPLE_EVERY = 17
_SAMPLED_ROWS, _KEPT_ROWS = 4, 256
# Until it has been shown this many samples, the values in doubt may vouch for each other.
_OPENING = 4
# The elements of a larger leaf, such as an image, share one scale.
_MOST_ELEMENTS = 256
# Values within this factor of each other are real once this many episodes have had them, if
# those are at least one in so many. All up to the last factor times their size then pass.
_ALIKE, _EPISODES, _ONE_IN, _HEADROOM = 5.0, 5, 5, 30.0
# Values that grow by this factor within an episode are an explosion, which proves nothing,
# unless nearly every episode has such growth, as a culture of cells does.
_RUNAWAY, _NEARLY_EVERY = 1e5, 1.25
# An ending that keeps paying the same, up to this size, was designed so, however rare it is.
_LARGEST_DESIGNED, _SAME = 1e9, 1.01
# How many episodes, and how many sizes of endings, are remembered for those two rules.
_REMEMBERED = 1024
# In an episode that goes on, this many steps count as one.
STEPS_AS_EPISODE = 500


class Occasion(NamedTuple):
    """When a value came. `began` and `now` are on one clock."""

    episode: Hashable
    step: int
    began: float
    now: float
    # How many episodes the run has played.
    played: int
    # Whether it is the reward with which a lane terminated.
    is_ending: bool = False

    @property
    def part(self) -> int:
        return self.step // STEPS_AS_EPISODE


@dataclass
class _Recurrence:
    """Implausible values of about one size."""

    size: float
    first: Occasion
    parts: dict[Hashable, set[int]] = field(default_factory=lambda: defaultdict(set))
    # One explosion may hit every copy of a world, so only episodes that began later add proof.
    later_episodes: set[Hashable] = field(default_factory=set)
    count: int = 0

    def add(self, occasion: Occasion) -> bool:
        """Returns whether they have proved lasting."""
        parts, part = self.parts[occasion.episode], occasion.part
        self.count += part not in parts
        parts.add(part)
        if occasion.began > self.first.now:
            self.later_episodes.add(occasion.episode)
        return max(len(self.later_episodes) + 1, len(parts)) >= _EPISODES

    def withdraw(self, occasion: Occasion) -> None:
        if occasion.part in (parts := self.parts.get(occasion.episode, set())):
            parts.remove(occasion.part)
            self.count -= 1
            if not parts:
                self.later_episodes.discard(occasion.episode)

    def is_frequent(self, played: int, one_in: float = _ONE_IN) -> bool:
        return played - self.first.played <= one_in * self.count


class Scale:
    """A reward's or a statistic's. Its rows are [count, width]."""

    def __init__(self, name: str, is_reward: bool = False, width: int = 1) -> None:
        self.name, self.width = name, width
        self._least = ORDINARY_REWARD if is_reward else ORDINARY_READING
        self._factor = _REWARD_FACTOR if is_reward else _READING_FACTOR
        self._rows: deque[Any] = deque(maxlen=_KEPT_ROWS)
        self._doubted: deque[np.ndarray] = deque(maxlen=_KEPT_ROWS)
        self._shown = 0
        self._usual: np.ndarray | None = None
        self._proved = np.zeros(width)
        self._recurrences: list[_Recurrence] = []
        self._endings: deque[_Recurrence] = deque(maxlen=_REMEMBERED)
        self._runaways: list[_Recurrence] = []
        # By episode and part, the size of the first implausible value; 0 once it has run away.
        self._onsets: dict[tuple[Hashable, int], float] = {}

    @property
    def is_opening(self) -> bool:
        return self._shown < _OPENING

    def show(self, rows: Iterable[Any]) -> None:
        """Takes a sample of the values that have passed."""
        self._rows.extend(rows)
        self._shown += 1
        self._usual = None

    def limit(self, present: np.ndarray | None = None) -> np.ndarray:
        """The greatest plausible size of each element."""
        if (usual := self._usual) is None:
            usual = self._usual = _median_size(self._kept())
        if self.is_opening and present is not None:
            all_seen = np.vstack([self._kept(), *self._doubted, present])
            usual = np.where(usual > 0, usual, _median_size(all_seen))
        return np.maximum(self._factor * usual, self._proved).clip(min=self._least)

    def exceeds(self, rows: np.ndarray, ends: np.ndarray | None = None) -> np.ndarray:
        """Which values are implausible. `ends` marks the rewards with which a lane terminated."""
        limit = self.limit(rows)
        if ends is not None:
            limit = limit * np.where(ends, _ENDING_FACTOR, 1.0)[:, None]
        return np.abs(rows) > limit

    def proves_lasting(self, row: np.ndarray, beyond: np.ndarray, occasion: Occasion) -> bool:
        """Takes a row that `exceeds`. If such rows keep coming, it widens the limit for them."""
        if self.is_opening:
            self._doubted.append(row.copy())
        sizes = np.where(beyond, np.abs(row), 0.0)
        size, played = float(sizes.max()), occasion.played
        if self._runs_away(size, occasion):
            for own in (*self._recurrences, *self._endings):
                own.withdraw(occasion)
            self._runaways = [r for r in self._runaways if r.is_frequent(played, _NEARLY_EVERY)]
            lasting = _recurs(self._runaways, 1.0, _SAME, occasion)  # Whatever their sizes.
        else:
            self._recurrences = [r for r in self._recurrences if r.count and r.is_frequent(played)]
            lasting = _recurs(self._recurrences, size, _ALIKE, occasion)
            if occasion.is_ending and size <= _LARGEST_DESIGNED:
                lasting |= _recurs(self._endings, size, _SAME, occasion)
        if lasting:
            self._proved = np.maximum(self._proved, _HEADROOM * sizes)
        return lasting

    def _runs_away(self, size: float, occasion: Occasion) -> bool:
        key = occasion.episode, occasion.part
        if has_run_away := size > _RUNAWAY * self._onsets.setdefault(key, size):
            self._onsets[key] = 0.0
        if len(self._onsets) > _REMEMBERED:
            del self._onsets[next(iter(self._onsets))]
        return has_run_away

    def _kept(self) -> np.ndarray:
        values = [np.ravel(row) for row in self._rows]
        return np.array(values, float).reshape(-1, self.width)


class LeafScale(Scale):
    """That of a Box in an observation or a state."""

    def __init__(self, leaf: Leaf, prefix: str = "") -> None:
        super().__init__(prefix + leaf.label, width=leaf.size if leaf.size <= _MOST_ELEMENTS else 1)
        self.leaf = leaf
        self._range = ordinary_range(leaf)

    def exceeds_in(self, column: np.ndarray) -> np.ndarray:
        """As `exceeds`, in the column's own shape."""
        if not (large := is_large(column, *self._range)).any():
            return large
        rows = column.reshape(-1, self.width)
        if not self._shown and len(rows) == 1:
            # There is nothing to compare it with, and no physics has run yet.
            return large & (np.abs(column) > LARGEST)
        readings = np.where(np.abs(rows) < FLOAT32_MAX, rows, 0.0)
        return large & self.exceeds(readings).reshape(column.shape)

    def stand_in(self, column: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """A value that disturbs no statistic: the median of the plausible ones."""
        present = np.where(beyond, np.nan, column).reshape(-1, self.width)
        plausible = np.ma.masked_invalid(np.vstack([self._kept(), present]))
        return np.resize(np.ma.median(plausible, axis=0).filled(0.0), self.leaf.shape)


class LeafScales:
    """The scales of the leaves of an observation or a state."""

    def __init__(self, layout: Layout, prefix: str = "") -> None:
        leaves = enumerate(layout.leaves)
        self.scales = {at: LeafScale(leaf, prefix) for at, leaf in leaves if can_be_large(leaf)}
        self._blocks = 0

    def is_due(self) -> bool:
        """Counts a block of rows, and returns whether it is one of those to show."""
        self._blocks += 1
        return self._blocks < _SAMPLE_EVERY or not self._blocks % _SAMPLE_EVERY

    def exceeded_by(self, columns: Columns) -> bool:
        return any(scale.exceeds_in(columns[at]).any() for at, scale in self.scales.items())

    def show(self, columns: Sequence[np.ndarray]) -> None:
        for index, scale in self.scales.items():
            scale.show(sample(columns[index].reshape(-1, scale.width)).tolist())


def sample(rows: Any, most: int = _SAMPLED_ROWS) -> Any:
    """From the end, since a block's first rows are those that end their lanes."""
    return rows[:: -(len(rows) // most + 1)]


def _recurs(
    known: MutableSequence[_Recurrence], size: float, factor: float, occasion: Occasion
) -> bool:
    """Adds a value to those within `factor` of it. Returns whether they have proved lasting."""
    alike = next((own for own in known if 1 / factor <= size / own.size <= factor), None)
    if alike is None:
        known.append(alike := _Recurrence(size, occasion))
    return alike.add(occasion)


def _median_size(rows: np.ndarray) -> np.ndarray:
    """Of each element. Zeros say nothing of a scale, and neither does one value alone."""
    sizes = np.abs(rows)
    telling = (sizes > 0) & (sizes < FLOAT32_MAX)
    counts = telling.sum(axis=0)
    if not counts.any():
        return np.zeros(rows.shape[1])
    ordered = np.sort(np.where(telling, sizes, np.inf), axis=0)
    return np.where(counts > 1, ordered[(counts - 1) // 2, np.arange(rows.shape[1])], 0.0)
