"""Finds actions with no effect, by playing an episode again with a part of them changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bridge_client.checking.report import Finding
from bridge_client.checking.roles import Control, FlatRole
from bridge_client.checking.traces import Trace, divergence

_ENOUGH_CHANGES = 300
_FEW_TWINS, _MOST_TWINS = 3, 60
# Where episodes cannot be played again: the longest delay, and the least z-score, of an effect.
_DELAYS = 4
_SIGNIFICANT = 4.5

_PASS_IT_ON = (
    "See that the action reaches the simulator before each step, under the right name and in the "
    "right units, and that the observation is read afresh after the step."
)


@dataclass
class Probe:
    """The evidence about one control. A *twin* is an episode again, with the control varied."""

    control: Control
    twins: dict[Trace, Trace] = field(default_factory=dict)  # to the episodes that they follow
    changes: int = 0  # actions that differed
    moves_reward: bool = False
    moves_observation: bool = False

    @property
    def running(self) -> bool:
        return any(not twin.closed for twin in self.twins)

    @property
    def tried(self) -> bool:
        """Whether an effect would have shown."""
        played = sum(twin.closed for twin in self.twins)
        plenty = self.changes >= _ENOUGH_CHANGES and played >= _FEW_TWINS
        return self.moves_observation or plenty or played >= _MOST_TWINS

    def next_original(self, distinct: Sequence[Trace]) -> Trace | None:
        used = set(self.twins.values())
        for trace in distinct:
            acting_roles = (lane.role.index for lane in trace.lanes if lane.actions)
            if trace.comparable and trace not in used and self.control.role in acting_roles:
                return trace
        return None

    def note(self, twin: Trace) -> None:
        original = self.twins[twin]
        if not twin.comparable:
            return
        if divergence(original, twin, rewards=False):
            self.moves_observation = True
            return
        self.moves_reward |= divergence(original, twin) is not None
        part = slice(self.control.start, self.control.stop)
        for one, other in zip(original.lanes, twin.lanes, strict=True):
            if one.role.index == self.control.role and one.actions:
                changed = np.array(one.actions)[:, part] != np.array(other.actions)[:, part]
                self.changes += int(changed.any(axis=1).sum())


def from_twins(role: FlatRole, probes: Sequence[Probe]) -> Iterator[Finding]:
    """`probes` are the role's, and all have been tried."""
    still = [probe for probe in probes if not probe.moves_observation and probe.changes]
    idle = [probe for probe in still if not probe.moves_reward]
    changes = sum(probe.changes for probe in idle)
    fact = f"changing it in {changes:,} steps changed neither an observation nor a reward."
    if len(idle) == len(probes):
        yield Finding("error", "no-effect", f"{role.prefix}the action: {fact}", _PASS_IT_ON)
    elif idle:
        names = ", ".join(probe.control.name for probe in idle)
        cure = f"Unless it matters only in rare states, remove it or mend it. {_PASS_IT_ON}"
        yield Finding("warning", "no-effect", f"{role.prefix}{names}: {fact}", cure)
    elif len(still) == len(probes):
        yield Finding(
            "warning",
            "no-effect",
            f"{role.prefix}the action changes the reward, but never an observation.",
            f"That is right if each step is a question of its own. Otherwise: {_PASS_IT_ON}",
        )


def from_statistics(role: FlatRole, traces: Sequence[Trace]) -> list[Finding] | None:
    """Looks for anything that follows the random actions. None if there are too few of them."""
    lanes = [
        lane
        for trace in traces
        if trace.steered and trace.trial.hold == 1 and trace.trial.varied is None
        for lane in trace.lanes
        if lane.role is role and len(lane.rows) > 1
    ]
    # Repeats have the same actions, which would count as independent evidence.
    lanes = list({lane.draws[0].tobytes(): lane for lane in lanes}.values())
    steps = sum(len(lane.rows) - 1 for lane in lanes)
    if steps < _ENOUGH_CHANGES:
        return None
    draws = [np.array(lane.draws[: len(lane.rows) - 1]) - 0.5 for lane in lanes]
    changes = [np.diff(lane.rows, axis=0) for lane in lanes]
    for delay in range(_DELAYS):
        causes = np.concatenate([draw[: max(len(draw) - delay, 0)] for draw in draws])
        effects = np.concatenate([change[delay:] for change in changes])
        if len(effects):
            effects = effects - effects.mean(axis=0)
            spread = np.sqrt(np.square(causes).T @ np.square(effects))
            if (np.abs(causes.T @ effects) > _SIGNIFICANT * spread).any():
                return []
    message = (
        f"{role.prefix}in {steps:,} steps, no observation or reward followed the random actions. "
        "The simulator cannot be played again, so a subtle effect would go unseen."
    )
    return [Finding("warning", "no-effect", message, _PASS_IT_ON)]
