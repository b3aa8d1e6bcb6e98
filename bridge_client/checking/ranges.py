"""The least and greatest of each number that a simulator sends, and what they give away."""

from collections.abc import Iterator

import numpy as np

from bridge_client.checking.report import Finding
from bridge_client.checking.roles import LARGE_LEAF
from bridge_client.errors import listed
from bridge_client.wire.layout import Columns, Layout, Leaf

_ENOUGH_ROWS = 30
_LARGE = 100.0
_SMALL = 1e-3
_LARGE_REWARD = 1000.0
# The server scales integers by their bounds, if those are closer than this.
_WIDEST_SCALED = 2**24
_NAMES_SHOWN = 4

_RESCALE = (
    "The server's presets scale it. With a config or a trainer of your own, bring it to about "
    "-1 to 1, or set normalize_observations."
)


class Ranges:
    def __init__(self, layout: Layout, prefix: str) -> None:
        self.rows = 0
        self.layout = layout
        self._prefix = prefix
        # Each leaf, with the least and the greatest of its finite numbers so far.
        self._leaves = [
            (leaf, np.full(leaf.shape, np.inf), np.full(leaf.shape, -np.inf))
            for leaf in layout.leaves
        ]
        self._was_infinite = {leaf: np.zeros(leaf.shape, bool) for leaf in layout.leaves}

    def add(self, columns: Columns) -> None:
        self.rows += len(columns[0])
        for column, (leaf, least, most) in zip(columns, self._leaves, strict=True):
            if leaf.takes_infinity:
                self._was_infinite[leaf] |= np.isinf(column).any(axis=0)
                column = np.where(np.isinf(column), np.nan, column)
            np.fmin(least, np.fmin.reduce(column), out=least)
            np.fmax(most, np.fmax.reduce(column), out=most)

    def outside(self) -> Iterator[Finding]:
        for each in self._leaves:
            yield from self._outside(*each)

    def unfit(self, *, several_steps: bool) -> Iterator[Finding]:
        """What is constant or badly scaled. It takes some exploring to tell."""
        if self.rows < _ENOUGH_ROWS:
            return
        if all(self._never_changed(*each).all() for each in self._leaves):
            # A bandit or a matrix game has nothing to observe, and declares a token for it.
            measured = any(leaf.dtype.kind == "f" or leaf.size > 1 for leaf in self.layout.leaves)
            yield Finding(
                "error" if several_steps and measured else "warning",
                "constant",
                f"{self._prefix}the {self.layout.name} was the same in all {self.rows:,} steps.",
                "Read it afresh from the simulator after each step.",
            )
            return
        for each in self._leaves:
            yield from self._constant(*each)
            yield from self._badly_scaled(*each)

    def _outside(self, leaf: Leaf, least: np.ndarray, most: np.ndarray) -> Iterator[Finding]:
        low, high = np.broadcast_to(leaf.low, leaf.shape), np.broadcast_to(leaf.high, leaf.shape)
        if (outside := (least < low) | (most > high)).any():
            at = _first(outside)
            value = least[at] if least[at] < low[at] else most[at]
            others = f" So did {outside.sum() - 1:,} more." if outside.sum() > 1 else ""
            yield Finding(
                "error",
                "outside-space",
                f"{self._prefix}{leaf.place(at)} left its space, which is from {low[at]:.7g} to "
                f"{high[at]:.7g}, and reached {value:.7g}.{others}",
                "Widen the space's bounds, or clip the value. The last observation of an episode "
                "counts too.",
            )

    def _never_changed(self, leaf: Leaf, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        return np.where(self._was_infinite[leaf], least > most, least == most)

    def _constant(self, leaf: Leaf, least: np.ndarray, most: np.ndarray) -> Iterator[Finding]:
        constant = self._never_changed(leaf, least, most)
        # Most pixels of most images never change.
        if constant.all() if leaf.size > LARGE_LEAF else constant.any():
            yield Finding(
                "warning",
                "constant",
                f"{self._prefix}{_names(leaf, constant)} never changed in {self.rows:,} steps.",
                "See that it is read after each step. If it is constant by nature, leave it out; "
                "if it changes only in rare states, all is well.",
            )

    def _badly_scaled(self, leaf: Leaf, least: np.ndarray, most: np.ndarray) -> Iterator[Finding]:
        if leaf.dtype.kind != "f":
            width = np.asarray(leaf.high, float) - np.asarray(leaf.low, float)
            if not leaf.is_box or (width < _WIDEST_SCALED).all():
                return
        if leaf.size > LARGE_LEAF:
            least, most = np.asarray(least.min()), np.asarray(most.max())
        size, spread = np.maximum(np.abs(least), np.abs(most)), most - least
        large = np.asarray((size > _LARGE) & (spread >= 0))
        narrow = np.asarray(~large & (spread > 0) & (spread < _SMALL * np.maximum(size, 1)))
        for bad, verdict in ((large, "too large"), (narrow, "too narrow a range")):
            if bad.any():
                at = _first(bad)
                yield Finding(
                    "warning",
                    "badly-scaled",
                    f"{self._prefix}{_names(leaf, bad)}: {verdict} for a network. "
                    f"{leaf.place(at)} ran from {least[at]:.6g} to {most[at]:.6g}.",
                    _RESCALE,
                )


def reward_scale(largest: float) -> Iterator[Finding]:
    if largest > _LARGE_REWARD or 0 < largest < _SMALL:
        yield Finding(
            "warning",
            "badly-scaled",
            f"reward: the largest in size was {largest:.6g}.",
            "The server's presets scale it. With a config or a trainer of your own, multiply all "
            "rewards by one factor, so that a step earns about -1 to 1.",
        )


def _first(flags: np.ndarray) -> tuple[int, ...]:
    return tuple(np.argwhere(flags)[0])


def _names(leaf: Leaf, flags: np.ndarray) -> str:
    if flags.all():
        return leaf.label
    return listed([leaf.place(index) for index in np.argwhere(flags)], _NAMES_SHOWN)
