"""Joins the rows that pass through a hub into steps: an observation, its action, and the reward."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.hub.arrival import ENDING, GIVEN, Arrival, Block
from bridge_server.hub.client import Episode, Lane

# Columns, and a row in them. Nothing is copied until a file is written.
Place = tuple[Columns, int]

POLICY, LOGGED, FALLBACK = "policy", "logged", "fallback"
_SOURCES: dict[int, str] = {messages.LOGGED: LOGGED, messages.FALLBACK: FALLBACK}


@dataclass(slots=True)
class Row:
    """What came with one row."""

    block: Block
    index: int
    info: str | None
    state: list[np.ndarray] | None


@dataclass(slots=True)
class RecordedLane:
    lane: Lane
    episode: str
    number: int  # The column `life`: which of its episode's lanes it is.
    # Whether its client asked to train on it. The server may turn it into an evaluation later.
    for_training: bool
    # A step is handed on only after the next, when it is sure not to be the lane's last.
    latest: "Step | None" = None
    before: "Step | None" = None


@dataclass(slots=True)
class Step:
    recorded: RecordedLane
    number: int
    seen: Row
    source: str
    action: Place | None
    reward: float = 0.0
    # Only on a lane's last step.
    last_seen: Row | None = None
    terminated: bool = False
    stats: str | None = None

    @property
    def is_evaluation(self) -> bool:
        recorded = self.recorded
        return not (recorded.for_training if self.source == LOGGED else recorded.lane.episode.train)


@dataclass
class _RecordedEpisode:
    name: str
    for_training: bool
    lanes: "itertools.count[int]" = field(default_factory=itertools.count)


class StepJoiner:
    """`prefix` makes the names of episodes unique among all who write to one recording."""

    def __init__(self, prefix: str) -> None:
        self._names = (f"{prefix}-{number:06}" for number in itertools.count())
        self._episodes: dict[Episode, _RecordedEpisode] = {}
        self._lanes: dict[Lane, RecordedLane] = {}

    def arrived(self, arrival: Arrival) -> list[Step]:
        """Returns the steps that are now complete."""
        done: list[Step] = []
        for applied in arrival.applied:
            self.answered(applied.lanes, applied.actions, FALLBACK)
        for block in arrival.blocks:
            for index, lane in enumerate(block.lanes):
                states = arrival.states_at(block.ticks[index] if block.ticks else 0)
                info = _json(block.infos[index]) if block.infos else None
                self._add(lane, Row(block, index, info, states.get(lane.episode)), done)
        for lane in arrival.dropped:
            done += self._truncate(lane)
        for episode in arrival.ended:
            self._episodes.pop(episode, None)
        return done

    def answered(self, lanes: Sequence[Lane], actions: Columns, source: str = POLICY) -> None:
        for index, lane in enumerate(lanes):
            if (recorded := self._lanes.get(lane)) is not None and recorded.latest is not None:
                recorded.latest.action, recorded.latest.source = (actions, index), source

    def close(self) -> list[Step]:
        """Ends the lanes that go on, as truncated."""
        return [step for lane in list(self._lanes) for step in self._truncate(lane)]

    def _add(self, lane: Lane, seen: Row, done: list[Step]) -> None:
        block, index = seen.block, seen.index
        recorded, kind = self._lanes.get(lane) or self._begin(lane), block.kinds[index]
        if recorded.latest is not None and recorded.latest.action is None:
            # The run ended before it was answered, so what follows has no cause.
            done += self._truncate(lane)
            recorded = self._begin(lane)
        if recorded.before is not None:
            done.append(recorded.before)
        step = recorded.before = recorded.latest
        if step is not None:
            step.reward = block.rewards[index]
        if kind not in ENDING:
            action = (block.actions, index) if kind in GIVEN and block.actions else None
            number = 0 if step is None else step.number + 1
            recorded.latest = Step(recorded, number, seen, _SOURCES.get(kind, POLICY), action)
            return
        del self._lanes[lane]
        recorded.latest = recorded.before = None
        if step is not None:
            step.last_seen, step.terminated = seen, kind == messages.TERMINATED
            step.stats = _json(lane.episode.stats)
            done.append(step)

    def _begin(self, lane: Lane) -> RecordedLane:
        episode = lane.episode
        if episode not in self._episodes:
            self._episodes[episode] = _RecordedEpisode(next(self._names), episode.train)
        entry = self._episodes[episode]
        self._lanes[lane] = RecordedLane(lane, entry.name, next(entry.lanes), entry.for_training)
        return self._lanes[lane]

    def _truncate(self, lane: Lane) -> list[Step]:
        """An action whose result never came is left out."""
        if (recorded := self._lanes.pop(lane, None)) is None:
            return []
        step, unfinished = recorded.before, recorded.latest
        recorded.before = recorded.latest = None
        if step is None or unfinished is None:
            return []
        step.last_seen = unfinished.seen
        return [step]


def _json(mapping: dict) -> str | None:
    return json.dumps(mapping) if mapping else None
