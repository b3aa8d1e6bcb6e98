"""Follows each lane's steps, from its first row until they are cut off as a chunk to train on."""

import math
import time
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

from bridge_client.wire import messages
from bridge_server.hub.arrival import ENDING, Arrival, Block
from bridge_server.hub.client import Lane
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.sampling.actor import Policy, Rows
from bridge_server.sampling.chunk import Chunk
from bridge_server.sampling.matchmaker import Matchmaker
from bridge_server.sampling.metrics import Metrics, Outcome, outcome_of
from bridge_server.sampling.reservoir import Reservoir

# A reservoir is to choose among several chunks, even if one copy plays them all.
_LEAST_CHUNKS = 4
IMPLAUSIBLE = "implausible"


@dataclass
class Rollout:
    """What has been collected for training."""

    chunks: list[Chunk] = field(default_factory=list)
    chunk_steps: int = 0
    env_steps: int = 0
    agent_steps: dict[str, int] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(slots=True)
class _Progress:
    policy: str
    # Complete steps since the last cut; -1 before its first row.
    steps: int = -1
    heard_at: float = 0.0
    # Whether the present weights did not choose some of those steps, or the action under way.
    off_policy: bool = False
    acting_off_policy: bool = False


class RolloutCollector:
    policy_map: PolicyMap

    def __init__(self, metrics: Metrics) -> None:
        self.policies: Mapping[str, Policy] = {}
        self.matchmaker: Matchmaker | None = None
        self.rollout = Rollout()
        self.chunk_length = math.inf
        # Whether a lane that falls silent gives up the steps that it has.
        self.cuts_silent = False
        # Whether a chunk is a whole episode.
        self.whole_episodes = False
        # Lanes whose steps may not be trained on at present, with the reason.
        self.unfit: dict[Lane, str] = {}
        self._metrics, self._step_counts = metrics, metrics.step_counts
        self._lanes: dict[Lane, _Progress] = {}
        self._has_dropped = False
        self._reservoir: Reservoir | None = None

    def policy_of(self, lane: Lane) -> str:
        return (self._lanes.get(lane) or self._begin(lane)).policy

    def count(self, rows: Rows) -> list[Lane]:
        """Counts the steps that rows complete, and returns the lanes that are due for a cut."""
        now, steps, due, given = time.monotonic(), 0, [], rows.given is not None
        longest = self.chunk_length if rows.train else math.inf
        for lane in rows.lanes:
            progress = self._lanes.get(lane) or self._begin(lane)
            steps += progress.steps >= 0
            progress.steps = progress.steps + 1 if rows.train else 0
            progress.heard_at = now
            progress.off_policy |= progress.acting_off_policy
            progress.acting_off_policy = given
            if progress.steps >= longest:
                due.append(lane)
        if not rows.train and self.policies[rows.policy].is_past:
            self._step_counts.opponent += steps
        elif not rows.train:
            self._step_counts.evaluation += steps
        elif steps:
            self._step_counts.queued += steps
            counts = self.rollout.agent_steps
            counts[rows.policy] = counts.get(rows.policy, 0) + steps
            if self._reservoir is not None:
                self._reservoir.agent_steps += steps
        return due

    def end_lanes(self, rows: Rows) -> None:
        for lane in rows.lanes:
            if rows.train and lane.agent is not None and lane.episode.whole:
                self._metrics.add_agent_return(rows.policy, lane.total_reward)
            self._close(lane, truncate=False)

    def reject(self, lane: Lane, reason: str) -> None:
        """Keeps a lane's complete steps, and has the one that is under way dropped."""
        if lane in self._lanes:
            self.cut(lane, truncate=True)
        self.unfit[lane] = reason

    def mark_unfit(
        self, block: Block, oldest_version: float | None, spoilt: Container[Lane]
    ) -> None:
        """Notes why the steps that these rows begin may not be trained on, where they may not.

        With no `oldest_version`, it does not matter who chose the actions.
        """
        for index, (lane, kind) in enumerate(zip(block.lanes, block.kinds, strict=True)):
            fault = IMPLAUSIBLE if lane in spoilt else None
            if oldest_version is not None and fault is None:
                sampled = block.draws if kind == messages.SAMPLED else None
                stale = sampled and sampled.versions[index] < oldest_version
                fault = "logged" if kind == messages.LOGGED else "stale" if stale else None
            if kind not in ENDING and (fault or lane in self.unfit):
                self.cut(lane, truncate=True)
                if fault is None:
                    del self.unfit[lane]
                else:
                    self.unfit[lane] = fault

    def settle(self, arrival: Arrival) -> None:
        """Counts an arrival whose rows have been taken in, and ends what it ends."""
        metrics, rollout, training = self._metrics, self.rollout, 0
        for episode in arrival.stepped:
            training += episode.train
        metrics.evaluation_steps += len(arrival.stepped) - training
        metrics.deadline_misses += arrival.misses
        self._step_counts.received += arrival.agent_steps
        if self._reservoir is None:
            metrics.env_steps += training
            rollout.env_steps += training
        else:
            self._reservoir.env_steps += training
            self._thin(self._reservoir, batches=2)  # It only bounds the memory.
        if self._has_dropped:  # Steps that are gone must not make a batch look full.
            rollout.env_steps = min(rollout.env_steps, self._step_counts.queued)
        for lane in arrival.dropped:
            self._close(lane, truncate=True)
        for episode in arrival.ended:
            if self.matchmaker is not None and (game := self.matchmaker.finish(episode)):
                metrics.add_game(game)
            if (outcome := outcome_of(episode)) is not None:
                metrics.add_episode(outcome, episode.train)
                if episode.train:
                    rollout.outcomes.append(outcome)
        if arrival.suspended:
            # Their client may be dead, so their steps train now. If it comes back, they go on.
            episodes = set(arrival.suspended)
            self.cut_each((lane for lane in self._lanes if lane.episode in episodes), truncate=True)

    def open_reservoir(self, batch_steps: float) -> None:
        """From now on, training steps do not count until `close_reservoir` has chosen among them.

        Copies that step together cannot wait while one of them plays an evaluation episode.
        """
        if self._reservoir is not None:
            return
        cuts_lanes = not (self.whole_episodes or self.cuts_silent)
        if cuts_lanes:
            self.cut_each()
            episodes = len({lane.episode for lane in self._lanes})
            self.chunk_length = max(batch_steps // max(episodes, _LEAST_CHUNKS), 1)
        room = batch_steps - (self.rollout.env_steps if cuts_lanes else self.rollout.chunk_steps)
        self._reservoir = Reservoir(room, cuts_lanes, seed=self._metrics.env_steps)

    def close_reservoir(self) -> None:
        """Adds to the rollout what fits into its batch. The rest counts as evaluation steps."""
        if (reservoir := self._reservoir) is None:
            return
        if reservoir.cuts_lanes:
            self.cut_each()
        self._thin(reservoir, batches=1)
        self._reservoir = None
        self.rollout.chunks += reservoir.chunks
        self.rollout.chunk_steps += sum(map(len, reservoir.chunks))
        self.rollout.env_steps += reservoir.kept_env_steps
        self._metrics.env_steps += reservoir.kept_env_steps

    def note_amended(self, lane: Lane) -> None:
        self._lanes[lane].acting_off_policy = True

    def note_new_weights(self, unanswered: set[Lane]) -> None:
        for chunk in self.rollout.chunks + (self._reservoir.chunks if self._reservoir else []):
            chunk.off_policy = True
        for lane, progress in self._lanes.items():
            progress.off_policy |= progress.steps > 0
            progress.acting_off_policy |= lane not in unanswered

    def cut(self, lane: Lane, truncate: bool = False) -> None:
        progress = self._lanes[lane]
        if progress.steps <= 0:
            return
        chunk = self.policies[progress.policy].actor.cut(lane, truncate)
        chunk.off_policy = progress.off_policy
        if fault := self.unfit.get(lane):
            self._drop(progress.steps, fault)
        elif self._reservoir is not None:
            self._reservoir.add(chunk)
        else:
            self.rollout.chunks.append(chunk)
            self.rollout.chunk_steps += progress.steps
        progress.steps, progress.off_policy = 0, False

    def cut_each(self, lanes: Iterable[Lane] | None = None, truncate: bool = False) -> None:
        for lane in self._lanes if lanes is None else lanes:
            if lane in self._lanes:
                self.cut(lane, truncate)

    def cut_silent(self, since: float) -> None:
        self.cut_each(lane for lane, progress in self._lanes.items() if progress.heard_at < since)

    def drop_oldest(self, keep: int) -> None:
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

    def take_rollout(self) -> Rollout:
        rollout, self.rollout = self.rollout, Rollout()
        self._step_counts.train(rollout.chunk_steps)
        self._has_dropped = False
        return rollout

    def _begin(self, lane: Lane) -> _Progress:
        policy = self.policy_map.policy_for(lane.role, lane.agent)
        if self.matchmaker is not None:
            policy = self.matchmaker.assign(lane, policy)
        progress = self._lanes[lane] = _Progress(policy)
        return progress

    def _close(self, lane: Lane, truncate: bool) -> None:
        if lane in self._lanes:
            self.cut(lane, truncate)
            self.unfit.pop(lane, None)
            self.policies[self._lanes.pop(lane).policy].forget(lane)

    def _thin(self, reservoir: Reservoir, batches: int) -> None:
        counts = self.rollout.agent_steps
        for policy, steps in reservoir.thin(batches):
            self._step_counts.queued -= steps
            self._step_counts.evaluation += steps
            counts[policy] = max(counts.get(policy, 0) - steps, 0)

    def _drop(self, steps: int, reason: str) -> None:
        self._step_counts.drop(steps, reason)
        self._has_dropped = True
