"""Answers whichever lanes wait for an action, in batches, and gathers their steps as chunks.

It serves only inside `run`, so simulators wait while the learner updates. The work itself is done
on the gateway's thread, as each message arrives.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.acting import Policy, Rows
from bridge_server.hub import Hub
from bridge_server.lanes import Arrival, Block, Episode, Lane
from bridge_server.policy_map import PolicyMap
from bridge_server.scoreboard import Outcome, Scoreboard

# A lane that has been silent for this long gives up the steps that it has.
_STALLED_S = 5.0


class Watcher(Protocol):
    """Follows whole episodes, where the sampler follows lanes."""

    def observe(self, arrivals: Sequence[Arrival], rows: Sequence[Rows]) -> None: ...

    def acted(self, rows: Rows, actions: Columns) -> None: ...


@dataclass
class Harvest:
    """What has been gathered for training."""

    chunks: list[Any] = field(default_factory=list)
    chunk_steps: int = 0
    env_steps: int = 0
    agent_steps: dict[str, int] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass
class _Track:
    policy: str
    # Complete steps since the last cut; -1 before its first row.
    steps: int = -1
    heard_at: float = 0.0


@dataclass
class _Evaluation:
    wanted: int
    running: set[Episode] = field(default_factory=set)
    outcomes: list[Outcome] = field(default_factory=list)

    def vacancies(self) -> int:
        """An episode of a silent client may still count, but another starts in its place."""
        heard_since = time.monotonic() - _STALLED_S
        lively = sum(bool(e.peer.deliver) or e.peer.heard_at > heard_since for e in self.running)
        return self.wanted - lively - len(self.outcomes)

    def needs(self, arrival: Arrival) -> bool:
        return self.vacancies() > 0 or any(e.peer is arrival.peer for e in self.running)


class Sampler:
    def __init__(self, hub: Hub, policy_map: PolicyMap, scoreboard: Scoreboard) -> None:
        self.hub = hub
        self.policy_map = policy_map
        self.scoreboard = scoreboard
        self.policies: dict[str, Policy] = {}
        self.watcher: Watcher | None = None
        # With False, every episode is an evaluation.
        self.trains = True
        self.chunk_length = math.inf
        self.harvest = Harvest()
        self._tracks: dict[Lane, _Track] = {}
        # Rows that have been observed, and get their actions from the next `run`.
        self._held: list[Rows] = []
        self._evaluation: _Evaluation | None = None
        self._enough: Callable[[], bool] = lambda: True
        self._failure: Exception | None = None
        self._swept_at = 0.0

    def run(self, enough: Callable[[], bool], timeout_s: float | None = None) -> bool:
        """Serves simulators until there is `enough`. Returns False at the timeout."""
        with self.hub.lock:
            self._enough, self.hub.on_arrivals = enough, self._serve
            try:
                self._serve()
                return self.hub.wait_for(self._is_over, timeout_s)
            finally:
                self.hub.on_arrivals = None

    def reap(self, *, cut_all: bool) -> Harvest:
        """Hands over what has been gathered, with `cut_all` down to each lane's latest step."""
        with self.hub.lock:
            for lane in self._tracks if cut_all else ():
                self._cut(lane)
            harvest, self.harvest = self.harvest, Harvest()
            return harvest

    def evaluate(self, episodes: int, timeout_s: float | None, longest: float) -> list[Outcome]:
        """Turns the next episodes that start into evaluations, and waits for their ends.

        Taking the first that start, not the first that end, gives short episodes no advantage.
        It gives up when an episode has gone on for `longest` steps since the call.
        """
        evaluation = self._evaluation = _Evaluation(episodes)
        ages: dict[Episode, int] = {}

        def is_over() -> bool:
            playing = {lane.episode for lane in self._tracks} if longest < math.inf else ()
            endless = any(e.steps - ages.setdefault(e, e.steps) > longest for e in playing)
            return endless or len(evaluation.outcomes) >= episodes

        try:
            self.run(is_over, timeout_s)
        finally:
            self._evaluation = None
        return evaluation.outcomes[:episodes]

    def _is_over(self) -> bool:
        if self._failure is not None:
            raise self._failure
        if self._evaluation is not None:
            self._serve()  # Those held back may be needed now, with no new arrival to say so.
        if self.chunk_length < math.inf and (now := time.monotonic()) > self._swept_at + 1:
            self._swept_at = now
            for lane, track in self._tracks.items():
                if now - track.heard_at > _STALLED_S:
                    self._cut(lane)
        return self._enough()

    def _serve(self) -> None:
        try:
            while self._failure is None and not self._enough():
                self._answer()
                arrivals = self.hub.take(self._evaluation.needs if self._evaluation else None)
                self.hub.send()
                if not arrivals:
                    return
                self._absorb(arrivals)
        except Exception as error:
            # It is raised where `run` waits; this may be the gateway's thread.
            self._failure = error
        self.hub.lock.notify_all()

    def _answer(self) -> None:
        held, self._held = self._held, []
        for rows in held:
            policy = self.policies[rows.policy]
            actions = policy.actor.act(rows, self.scoreboard.env_steps)
            if self.watcher is not None and rows.train:
                self.watcher.acted(rows, actions)
            self.hub.answer(rows.lanes, policy.actions.to_simulator(actions))

    def _absorb(self, arrivals: list[Arrival]) -> None:
        self.scoreboard.start_clock()
        groups: dict[tuple[str, str, bool], list[tuple[Block, list[int]]]] = {}
        for arrival in arrivals:
            for episode in arrival.started:
                self._begin(episode)
            for block in arrival.blocks:
                for (policy, train), indices in self._sort(block).items():
                    groups.setdefault((policy, block.role, train), []).append((block, indices))
            training = sum(episode.train for episode in arrival.stepped)
            self.scoreboard.env_steps += training
            self.harvest.env_steps += training
            self.scoreboard.evaluation_steps += len(arrival.stepped) - training
        gathered = [self._gather(name, train, parts) for (name, _, train), parts in groups.items()]
        for rows in gathered:
            self._observe(rows)
        if self.watcher is not None:
            self.watcher.observe(arrivals, [rows for rows in gathered if rows.train])
        for arrival in arrivals:
            for lane in arrival.dropped:
                self._close(lane, truncate=True)
            for episode in arrival.ended:
                self._finish(episode)
            if arrival.suspended:
                self._suspend(set(arrival.suspended))

    def _begin(self, episode: Episode) -> None:
        episode.train &= self.trains
        if self._evaluation is not None and self._evaluation.vacancies() > 0 and episode.whole:
            episode.train = False
            self._evaluation.running.add(episode)

    def _sort(self, block: Block) -> dict[tuple[str, bool], list[int]]:
        sorted_rows: dict[tuple[str, bool], list[int]] = {}
        for index, lane in enumerate(block.lanes):
            if (track := self._tracks.get(lane)) is None:
                policy = self.policy_map.policy_for(lane.role, lane.agent)
                track = self._tracks[lane] = _Track(policy)
            sorted_rows.setdefault((track.policy, lane.episode.train), []).append(index)
        return sorted_rows

    def _gather(self, name: str, train: bool, parts: list[tuple[Block, list[int]]]) -> Rows:
        policy = self.policies[name]
        pieces = []
        for block, indices in parts:
            count = len(block.lanes)
            mask = None
            if policy.actions.takes_masks:
                mask = policy.actions.logit_mask(block.masks, count)
            infos = block.infos or [{} for _ in range(count)]
            whole = Rows(
                name,
                block.lanes,
                train,
                block.kinds,
                block.rewards,
                block.observations,
                mask,
                infos,
            )
            pieces.append(whole if len(indices) == count else whole.select(indices))
        rows = pieces[0] if len(pieces) == 1 else _concatenate(pieces)
        rows.observations = policy.observations(rows.lanes, rows.observations, learn=train)
        return rows

    def _observe(self, rows: Rows) -> None:
        actor = self.policies[rows.policy].actor
        ending = [index for index, kind in enumerate(rows.kinds) if kind != messages.ACT]
        if ending:
            actor.observe(rows.select(ending))
        if len(ending) < len(rows.lanes):
            asking = [index for index, kind in enumerate(rows.kinds) if kind == messages.ACT]
            self._held.append(rows.select(asking) if ending else rows)
            actor.observe(self._held[-1])
        now, steps = time.monotonic(), 0
        for lane in rows.lanes if rows.train else ():
            track = self._tracks[lane]
            steps += track.steps >= 0
            track.steps, track.heard_at = track.steps + 1, now
            if track.steps >= self.chunk_length:
                self._cut(lane)
        if steps:
            counts = self.harvest.agent_steps
            counts[rows.policy] = counts.get(rows.policy, 0) + steps
        for index in ending:
            lane = rows.lanes[index]
            if rows.train and lane.agent is not None and lane.episode.whole:
                self.scoreboard.add_life(rows.policy, lane.total_reward)
            self._close(lane, truncate=False)

    def _cut(self, lane: Lane, truncate: bool = False) -> None:
        track = self._tracks[lane]
        if track.steps > 0:
            self.harvest.chunks.append(self.policies[track.policy].actor.cut(lane, truncate))
            self.harvest.chunk_steps += track.steps
            track.steps = 0

    def _close(self, lane: Lane, truncate: bool) -> None:
        if lane in self._tracks:
            self._cut(lane, truncate)
            self.policies[self._tracks.pop(lane).policy].forget(lane)

    def _finish(self, episode: Episode) -> None:
        outcome = Outcome(episode.total_reward, episode.steps, episode.stats)
        counts = episode.whole and episode.steps > 0
        if counts:
            self.scoreboard.add_episode(outcome, episode.train)
            if episode.train:
                self.harvest.outcomes.append(outcome)
        if self._evaluation is not None and episode in self._evaluation.running:
            self._evaluation.running.remove(episode)
            if counts:
                self._evaluation.outcomes.append(outcome)

    def _suspend(self, episodes: set[Episode]) -> None:
        """Their client may be dead, so their steps train now. If it comes back, they go on."""
        for lane in self._tracks:
            if lane.episode in episodes:
                self._cut(lane, truncate=True)
        if self._evaluation is not None:
            self._evaluation.running -= episodes


def _concatenate(pieces: list[Rows]) -> Rows:
    first = pieces[0]
    by_leaf = zip(*(piece.observations for piece in pieces), strict=True)
    masks = [piece.mask for piece in pieces if piece.mask is not None]
    return Rows(
        first.policy,
        [lane for piece in pieces for lane in piece.lanes],
        first.train,
        [kind for piece in pieces for kind in piece.kinds],
        [reward for piece in pieces for reward in piece.rewards],
        [np.concatenate(columns) for columns in by_leaf],
        np.concatenate(masks) if masks else None,
        [info for piece in pieces for info in piece.infos],
    )
