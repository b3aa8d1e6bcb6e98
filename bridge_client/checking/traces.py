"""An episode as an experiment: how it is played, what came of it, and where two of them part."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bridge_client.checking.roles import Control, FlatRole

# Actions that are held for this long are also the largest, to drive a simulator to its limits.
LONG_HOLD = 64
_BELOW_ONE = 1 - 1e-9


class Trial(NamedTuple):
    """Equal trials get the same seed and the same actions."""

    seed: int
    hold: int = 1  # steps between two random actions
    varied: Control | None = None  # the part of the action that is drawn differently


class LaneTrace:
    """What one lane observed and did."""

    def __init__(self, role: FlatRole, trial: Trial, index: int, first_step: int) -> None:
        self.role = role
        self.first_step = first_step  # the episode's step
        self.rows: list[np.ndarray] = []  # see FlatRole.features
        self.draws: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []
        self.carried_reward = 0.0  # earned between turns
        self.terminated = False
        self._trial = trial
        # Not the episode's seed alone: the simulator's own random numbers would be these.
        self._random = np.random.default_rng([trial.seed, index + 1, 1])
        self._other = np.random.default_rng([trial.seed, index + 1, 2])

    def draw(self) -> np.ndarray:
        """The random numbers for the next action."""
        _, hold, varied = self._trial
        if len(self.draws) % hold:
            draw = self.draws[-1]
        else:
            draw = self._random.random(self.role.action_size)
            if varied is not None and varied.role == self.role.index:
                draw[varied.start : varied.stop] = self._other.random(varied.stop - varied.start)
            if hold >= LONG_HOLD:
                draw = np.where(self.role.is_box, draw.round() * _BELOW_ONE, draw)
        self.draws.append(draw)
        return draw


@dataclass(eq=False)
class Trace:
    trial: Trial
    previous: "Trace | None" = field(repr=False)  # the episode before it on the same simulator
    lanes: list[LaneTrace] = field(default_factory=list, repr=False)
    steered: bool = True  # False if the loop chose some actions itself
    closed: bool = False
    whole: bool = False  # it ended, and was not abandoned
    stats: dict[str, float] = field(default_factory=dict)

    @property
    def comparable(self) -> bool:
        return self.whole and self.steered and self.steps > 0

    @property
    def steps(self) -> int:
        return max((lane.first_step + len(lane.draws) for lane in self.lanes), default=0)

    def join(self, role: FlatRole) -> LaneTrace:
        self.lanes.append(LaneTrace(role, self.trial, len(self.lanes), self.steps))
        return self.lanes[-1]


class Divergence(NamedTuple):
    """The first difference between two episodes."""

    step: int  # 0 for the first observation
    lane: int
    features: list[int]  # empty if a lane ended, or is missing, in only one of them


def divergence(one: Trace, other: Trace, *, rewards: bool = True) -> Divergence | None:
    found = []
    for index, (first, second) in enumerate(zip(one.lanes, other.lanes, strict=False)):
        if first.role is not second.role:
            found.append(Divergence(first.first_step, index, []))
            break
        steps = min(len(first.rows), len(second.rows))
        differs = _differs(np.array(first.rows[:steps]), np.array(second.rows[:steps]), rewards)
        if differs.any():
            step = int(differs.any(axis=1).argmax())
            features = np.flatnonzero(differs[step]).tolist()
            found.append(Divergence(first.first_step + step, index, features))
        elif (len(first.rows), first.terminated) != (len(second.rows), second.terminated):
            found.append(Divergence(first.first_step + steps - 1, index, []))
    if not found and len(one.lanes) != len(other.lanes):
        return Divergence(min(one.steps, other.steps), 0, [])
    return min(found, default=None)


def _differs(one: np.ndarray, other: np.ndarray, rewards: bool) -> np.ndarray:
    """Where two runs of rows differ by more than rounding."""
    if not len(one):
        return np.zeros((0, 0), bool)
    both = np.concatenate([one, other])
    size = np.abs(both).max(axis=0)
    floor = 1e-6 * min(1.0, size[:-1].max())
    differs = np.abs(one - other) > 1e-4 * np.ptp(both, axis=0) + 4e-7 * size + floor
    differs[:, -1] &= rewards
    return differs
