"""Judges how episodes end, and what they earn."""

from collections.abc import Iterator, Sequence

import numpy as np

from bridge_client.checking.report import Finding
from bridge_client.checking.roles import LARGE_LEAF
from bridge_client.checking.traces import LaneTrace, Trace

ENOUGH_EPISODES = 4
# A game may well last a fixed number of moves, if they are few.
_LONG = 10


def may_hide_time_limit(distinct: Sequence[Trace]) -> bool:
    """Whether some episodes were terminated at the greatest length, but too few to tell."""
    _, longest = _longest(distinct)
    return 1 < len(longest) < ENOUGH_EPISODES and all(lane.terminated for lane in longest)


def time_limit(distinct: Sequence[Trace]) -> Iterator[Finding]:
    """`distinct` are whole episodes with different seeds and actions."""
    lanes, longest = _longest(distinct)
    limit = max(map(_length, longest), default=0)
    nearly = sum(0.8 * limit <= _length(lane) < limit for lane in lanes)
    if limit < 2 or len(longest) < max(ENOUGH_EPISODES, 3 * nearly):
        return
    if not all(lane.terminated for lane in longest) or (limit < _LONG and longest != lanes):
        return
    role = longest[0].role
    if not _shows_clock([lane for lane in longest if lane.role is role]):
        # A large leaf is kept as sums, in which a clock would be lost.
        unread = [leaf.label for leaf in role.observations.leaves if leaf.size > LARGE_LEAF]
        clock = "Nothing in the observation tells that the end is near."
        if unread:
            clock = f"That is right only if {role.prefix}{' or '.join(unread)} shows the time."
        yield Finding(
            "error" if limit >= _LONG and not unread else "warning",
            "time-limit",
            f"{len(longest)} of {len(lanes)} episodes were terminated after exactly {limit:,} "
            f"steps, and none lasted longer. {clock}",
            "Send a time limit as a truncation: episode.end(..., terminated=False), or "
            "truncated=True in Gymnasium and PettingZoo, or --max-steps for Godot. Otherwise the "
            "learner takes ordinary states for dead ends. If the deadline is part of the task, "
            "observe the time left.",
        )


def flat_return(distinct: Sequence[Trace]) -> Iterator[Finding]:
    returns = [sum(row[-1] for lane in trace.lanes for row in lane.rows) for trace in distinct]
    # In a zero-sum game the total is always the same, so each agent's share counts.
    shares = {
        tuple(sum(row[-1] for row in lane.rows) for lane in trace.lanes) for trace in distinct
    }
    if len(returns) >= ENOUGH_EPISODES and len(shares) == 1:
        yield Finding(
            "warning",
            "constant",
            f"reward: all {len(returns)} episodes had the return {returns[0]:.6g}, so random "
            "actions give the learner nothing to go by.",
            "See that the reward is passed on. If it comes only at a distant goal, add one for "
            "progress, or start some episodes near the goal.",
        )


def _longest(traces: Sequence[Trace]) -> tuple[list[LaneTrace], list[LaneTrace]]:
    """The longest lane of each episode, and the longest among those."""
    lanes = [max(trace.lanes, key=_length) for trace in traces if trace.lanes]
    limit = max(map(_length, lanes), default=0)
    return lanes, [lane for lane in lanes if _length(lane) == limit]


def _length(lane: LaneTrace) -> int:
    return len(lane.rows) - 1


def _shows_clock(lanes: Sequence[LaneTrace]) -> bool:
    """Whether the observation before the end is marked alike in all, and like no earlier one."""
    seen = np.array([lane.rows[:-1] for lane in lanes])[..., :-1]
    # A board that fills up is a clock too.
    seen = np.concatenate([seen, np.count_nonzero(seen, axis=2)[..., None]], axis=2)
    last = seen[:, -1]
    marks = np.isclose(last, last[0]).all(axis=0)
    return not np.isclose(seen[:, :-1, marks], last[0, marks]).all(axis=2).any()
