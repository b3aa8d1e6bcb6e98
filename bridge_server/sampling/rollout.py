"""Follows each lane's steps, from its first row until they are cut off as a chunk to train on."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bridge_server.hub.lanes import Episode, Lane
from bridge_server.policy.actions import OFF_POLICY
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.sampling.actor import Policy, Rows
from bridge_server.sampling.metrics import Outcome
from bridge_server.sampling.step_counts import StepCounts


@dataclass
class Rollout:
    """What has been gathered for training."""

    chunks: list[Any] = field(default_factory=list)
    chunk_steps: int = 0
    env_steps: int = 0
    agent_steps: dict[str, int] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(slots=True)
class _Track:
    policy: str
    # Complete steps since the last cut; -1 before its first row.
    steps: int = -1
    heard_at: float = 0.0
    # Whether the present weights did not choose some of those steps, or the action under way.
    off_policy: bool = False
    acting_off_policy: bool = False


class RolloutCollector:
    def __init__(self, policy_map: PolicyMap, step_counts: StepCounts) -> None:
        self.policies: Mapping[str, Policy] = {}
        self.rollout = Rollout()
        self.chunk_length = math.inf
        # Whether a lane that falls silent gives up the steps that it has.
        self.cuts_silent = False
        # Lanes whose steps may not be trained on at present, with the reason.
        self.unfit: dict[Lane, str] = {}
        self._policy_map = policy_map
        self._step_counts = step_counts
        self._collector: dict[Lane, _Track] = {}
        self._has_dropped = False

    def policy_of(self, lane: Lane) -> str:
        return (self._collector.get(lane) or self._begin(lane)).policy

    def count(self, rows: Rows) -> list[Lane]:
        """Counts the steps that rows complete, and returns the lanes that are due for a cut."""
        now, steps, due, given = time.monotonic(), 0, [], rows.given is not None
        longest = self.chunk_length if rows.train else math.inf
        for lane in rows.lanes:
            track = self._collector.get(lane) or self._begin(lane)
            steps += track.steps >= 0
            track.steps = track.steps + 1 if rows.train else 0
            track.heard_at = now
            track.off_policy |= track.acting_off_policy
            track.acting_off_policy = given
            if track.steps >= longest:
                due.append(lane)
        if not rows.train:
            self._step_counts.evaluation += steps
        elif steps:
            self._step_counts.queued += steps
            counts = self.rollout.agent_steps
            counts[rows.policy] = counts.get(rows.policy, 0) + steps
        return due

    def add_env_steps(self, steps: int) -> None:
        self.rollout.env_steps += steps
        if self._has_dropped:  # Steps that are gone must not make a batch look full.
            self.rollout.env_steps = min(self.rollout.env_steps, self._step_counts.queued)

    def judge(self, lane: Lane, fault: str | None) -> None:
        """Notes why the step that a lane has just begun may not be trained on, if it may not."""
        if fault or lane in self.unfit:
            self.cut(lane, truncate=True)
            if fault is None:
                del self.unfit[lane]
            else:
                self.unfit[lane] = fault

    def note_amended(self, lane: Lane) -> None:
        self._collector[lane].acting_off_policy = True

    def note_new_weights(self, unanswered: set[Lane]) -> None:
        for chunk in self.rollout.chunks:
            chunk.custom_data[OFF_POLICY] = True
        for lane, track in self._collector.items():
            track.off_policy |= track.steps > 0
            track.acting_off_policy |= lane not in unanswered

    def cut(self, lane: Lane, truncate: bool = False) -> None:
        track = self._collector[lane]
        if track.steps <= 0:
            return
        chunk = self.policies[track.policy].actor.cut(lane, truncate)
        if fault := self.unfit.get(lane):
            self._drop(track.steps, fault)
        else:
            if track.off_policy:
                chunk.custom_data[OFF_POLICY] = True
            self.rollout.chunks.append(chunk)
            self.rollout.chunk_steps += track.steps
        track.steps, track.off_policy = 0, False

    def cut_each(self, lanes: Iterable[Lane] | None = None, truncate: bool = False) -> None:
        for lane in self._collector if lanes is None else lanes:
            if lane in self._collector:
                self.cut(lane, truncate)

    def cut_episodes(self, episodes: set[Episode]) -> None:
        self.cut_each((lane for lane in self._collector if lane.episode in episodes), truncate=True)

    def cut_silent(self, since: float) -> None:
        self.cut_each(lane for lane, track in self._collector.items() if track.heard_at < since)

    def close(self, lane: Lane, truncate: bool) -> None:
        if lane in self._collector:
            self.cut(lane, truncate)
            self.unfit.pop(lane, None)
            self.policies[self._collector.pop(lane).policy].forget(lane)

    def shed(self, keep: int) -> None:
        """Drops the oldest steps, down to `keep` of the simulators', however many agents act."""
        self.cut_each()
        rollout = self.rollout
        agent_steps = max(rollout.chunk_steps, 1)
        while rollout.chunk_steps * rollout.env_steps > keep * agent_steps:
            steps = len(rollout.chunks.pop(0))
            rollout.chunk_steps -= steps
            self._drop(steps, "backlog")
        del rollout.outcomes[:-keep]
        rollout.env_steps = rollout.env_steps * rollout.chunk_steps // agent_steps

    def reap(self) -> Rollout:
        rollout, self.rollout = self.rollout, Rollout()
        self._step_counts.train(rollout.chunk_steps)
        self._has_dropped = False
        return rollout

    def _begin(self, lane: Lane) -> _Track:
        track = self._collector[lane] = _Track(self._policy_map.policy_for(lane.role, lane.agent))
        return track

    def _drop(self, steps: int, reason: str) -> None:
        self._step_counts.drop(steps, reason)
        self._has_dropped = True
