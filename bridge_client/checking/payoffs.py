"""Finds a task in which it pays to fail: an episode that ends is spared its remaining costs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bridge_client.checking.report import Finding, counted
from bridge_client.checking.roles import FlatRole
from bridge_client.checking.traces import LONG_HOLD, LaneTrace, Trace

_ENOUGH_ENDS, _ENOUGH_FOR_A_TREND, _ENOUGH_HELD = 2, 5, 8
_AT_ONCE = 3  # steps
# A return is weighed against that of an episode at least this many times as long.
_LONGER = 1.5

_CHARGE_FOR_IT = (
    "Make a failure cost more than all the steps that it saves, or add a reward for each step so "
    "that none is negative."
)


class _Stay(NamedTuple):
    """One lane of a whole episode."""

    rewards: np.ndarray
    terminated: bool
    hold: int
    #: What the episode's statistics say of it, if anything.
    failed: bool | None

    @property
    def total(self) -> float:
        return float(self.rewards.sum())


def failing_pays(role: FlatRole, distinct: Sequence[Trace]) -> Iterator[Finding]:
    """Reaching a goal also ends an episode and its costs, so it looks for signs of failure."""
    stays = [
        _stay(trace, lane)
        for trace in distinct
        for lane in trace.lanes
        if lane.role is role and len(lane.rows) > 1
    ]
    ends = [stay for stay in stays if stay.terminated and stay.failed is not False]
    if any(stay.failed for stay in ends):
        ends = [stay for stay in ends if stay.failed]
    elif any((stay.rewards > 0).any() for stay in stays):
        return
    early = sorted(ends, key=lambda stay: len(stay.rewards))[: max(len(ends) // 4, _ENOUGH_ENDS)]
    if len(early) < _ENOUGH_ENDS:
        return
    late = [stay for stay in stays if len(stay.rewards) >= _LONGER * len(early[-1].rewards)]
    late = sorted(late, key=lambda stay: -len(stay.rewards))[: max(len(stays) // 4, _ENOUGH_ENDS)]
    soon, later = (np.median([stay.total for stay in own] or [np.inf]) for own in (early, late))
    if soon <= later or later >= 0:
        return
    fact = (
        f"{role.prefix}episodes that were terminated within "
        f"{counted(len(early[-1].rewards), 'step')} returned {soon:.4g}, and those of "
        f"{len(late[-1].rewards):,} steps or more {later:.4g}."
    )
    trend = _trend(ends)
    if ends[0].failed or trend < 0 or _anything_ends_it(stays, ends):
        message = f"{fact} So the learner will fail as soon as it can."
        yield Finding("error", "failure-pays", message, _CHARGE_FOR_IT)
    elif trend == 0:
        cure = (
            "That is right if such an end is the goal; say so with the statistic success, or "
            f"is_success in the last info. Otherwise: {_CHARGE_FOR_IT}"
        )
        yield Finding("warning", "failure-pays", fact, cure)


def _stay(trace: Trace, lane: LaneTrace) -> _Stay:
    failed = None if "success" not in trace.stats else not trace.stats["success"]
    failed = any(value for name, value in trace.stats.items() if name.endswith("failure")) or failed
    rewards = np.array([row[-1] for row in lane.rows[1:]])
    return _Stay(rewards, lane.terminated, trace.trial.hold, failed)


def _trend(ends: Sequence[_Stay]) -> int:
    """-1 if costs nearly always grew towards the end, and 1 if they shrank, as near a goal."""
    # The last reward is left out, since the end has its own rules.
    before = [stay.rewards[:-1] for stay in ends if len(stay.rewards) > _AT_ONCE]
    changes = np.array([own[-1] - own.mean() for own in before if np.ptp(own)])
    if len(changes) < _ENOUGH_FOR_A_TREND:
        return 0
    return int((changes > 0).mean() >= 0.75) - int((changes < 0).mean() >= 0.9)


def _anything_ends_it(stays: Sequence[_Stay], ends: Sequence[_Stay]) -> bool:
    """Whether the end takes no skill: it often comes at once, or whichever action is held."""
    if sum(len(stay.rewards) <= _AT_ONCE for stay in ends) >= max(len(stays) / 2, _ENOUGH_HELD):
        return True
    held = [stay for stay in stays if stay.hold >= LONG_HOLD]
    return len(held) >= _ENOUGH_HELD and all(
        stay.terminated and len(stay.rewards) < LONG_HOLD for stay in held
    )
