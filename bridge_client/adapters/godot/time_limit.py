"""Finds out whether a game resets at the plug-in's default `reset_after` without `done`.

The plug-in does not tell its settings, and many games raise that limit or set `done` at it. To cut
their episodes short would be wrong too. So a limit is taken up only if observations jump at it.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from bridge_client.adapters.environments.notices import notify

ACTION_REPEAT = 8
_RESET_AFTER = 1000
# A game takes a few ticks to reset, and its episode begins a few steps before ours.
_LATE_TICKS, _EARLY_STEPS = 3, 3
# By chance, about one episode in 25 has its largest change in the steps around the limit.
_LEAST_JUMPS, _MOST_TRIALS = 4, 16
_MARGIN = 1.1
# With fewer steps before the limit, chance would have the largest change there too often.
_LEAST_STEPS = 50


class TimeLimit:
    """It watches the first episodes that reach the limit, unless `max_steps` is given."""

    def __init__(self, max_steps: int | None, action_repeat: int) -> None:
        self.max_steps = math.inf if max_steps is None else max_steps
        self._first = _RESET_AFTER // action_repeat - _EARLY_STEPS
        self._last = math.ceil((_RESET_AFTER + _LATE_TICKS) / action_repeat)
        self.is_watching = max_steps is None and self._first >= _LEAST_STEPS
        self._changes: dict[Hashable, list[np.ndarray]] = {}
        self._jumps = self._trials = 0

    def sees_reset(self, agent: Hashable, step: int, before: Any, after: Any) -> bool:
        """Takes each step with no `done` while `is_watching`. An episode's first is 1."""
        if step == 1:
            self._changes[agent] = []
        if step > self._last:
            return False
        try:
            (changes := self._changes[agent]).append(_change(before, after))
            jumped = step >= self._first and _ends_in_jump(np.array(changes))
        except (TypeError, ValueError, OverflowError):
            return False  # It does not fit its space, and the client will say how.
        if jumped or step == self._last:
            self._count(jumped)
        return jumped

    def _count(self, jumped: bool) -> None:
        self._jumps += jumped
        self._trials += 1
        if self._jumps == _LEAST_JUMPS:
            self.max_steps = self._first - 1
            notify(
                f"The game's observations jump after {_RESET_AFTER:,} ticks, so it seems to reset "
                f"at reset_after without setting done. Episodes now end after {self.max_steps} "
                "steps. --max-steps chooses another limit."
            )
        if self._jumps == _LEAST_JUMPS or self._trials == _MOST_TRIALS:
            self.is_watching = False
            self._changes.clear()


def _change(before: Any, after: Any) -> np.ndarray:
    """Of each number. An image counts as one."""
    if isinstance(before, dict):
        return np.concatenate([_change(before[key], after[key]) for key in before])
    change = np.abs(np.asarray(after, np.float32) - np.asarray(before, np.float32))
    return np.ravel(change.mean() if np.asarray(before).dtype == np.uint8 else change)


def _ends_in_jump(changes: np.ndarray) -> bool:
    """Whether the last step changed the most, with each number scaled by its largest change."""
    sizes = np.square(changes / np.maximum(changes.max(axis=0), 1e-9)).sum(axis=1)
    return bool(sizes[-1] > _MARGIN * sizes[:-1].max())
