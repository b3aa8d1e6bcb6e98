"""What was observed and commanded in an episode, step by step."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.signals import Signal
from bridge_client.wire.spaces import label
from bridge_server.envs.slot import Row

# A larger leaf is an image or a scan, and is kept as its mean.
_MOST_NUMBERS = 1024


class Moment(NamedTuple):
    """One row. Its vectors hold the numbers that `signals_of` names."""

    step: int
    role: str
    agent: str | int | None
    observation: np.ndarray
    reward: float
    # Empty in a lane's last row.
    action: np.ndarray


Trace = list[Moment]


def moment_of(row: Row, action: Columns | None) -> Moment:
    lane, commanded = row.lane, np.empty(0) if action is None else _numbers(action)
    observed = _numbers(row.leaves)
    return Moment(lane.episode.steps, lane.role, lane.agent, observed, row.reward, commanded)


def signals_of(layout: Layout) -> list[Signal]:
    """A number that the simulator has not named goes by its place."""
    signals = []
    for leaf in layout.leaves:
        if leaf.size > _MOST_NUMBERS:
            signals.append(Signal(f"mean of {leaf.label}"))
        else:
            places = (Signal(label(leaf.label, index)) for index in np.ndindex(leaf.shape))
            signals += leaf.signals or places
    return signals


def _numbers(leaves: Iterable[np.ndarray]) -> np.ndarray:
    parts = [np.ravel(_mean(leaf) if leaf.size > _MOST_NUMBERS else leaf) for leaf in leaves]
    return np.concatenate(parts, dtype=np.float64)


def _mean(leaf: np.ndarray) -> float:
    """One beam of a scan that hits nothing must not hide the others."""
    finite = leaf[np.isfinite(leaf)]
    return float(finite.mean(dtype=np.float64) if finite.size else leaf.max())
