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
class Sight:
    """What came with one row."""

    block: Block
    index: int
    info: str | None
    state: list[np.ndarray] | None


@dataclass(slots=True)
class Life:
    lane: Lane
    episode: str
    number: int
    # Whether its client asked to train on it. The server may turn it into an evaluation later.
    for_training: bool
    # A step is handed on only after the next, when it is sure not to be the life's last.
    latest: "Step | None" = None
    before: "Step | None" = None


@dataclass(slots=True)
class Step:
    life: Life
    number: int
    seen: Sight
    source: str
    action: Place | None
    reward: float = 0.0
    # Only on a life's last step.
    last_seen: Sight | None = None
    terminated: bool = False
    stats: str | None = None

    @property
    def is_evaluation(self) -> bool:
        life = self.life
        return not (life.for_training if self.source == LOGGED else life.lane.episode.train)


@dataclass
class _Entry:
    name: str
    for_training: bool
    lives: "itertools.count[int]" = field(default_factory=itertools.count)


class StepJoiner:
    """`prefix` makes the names of episodes unique among all who write to one recording."""

    def __init__(self, prefix: str) -> None:
        self._names = (f"{prefix}-{number:06}" for number in itertools.count())
        self._episodes: dict[Episode, _Entry] = {}
        self._lives: dict[Lane, Life] = {}

    def arrived(self, arrival: Arrival) -> list[Step]:
        """Returns the steps that are now complete."""
        done: list[Step] = []
        for applied in arrival.applied:
            self.answered(applied.lanes, applied.actions, FALLBACK)
        for block in arrival.blocks:
            for index, lane in enumerate(block.lanes):
                tick = block.ticks[index] if block.ticks else 0
                states = arrival.later_states.get(tick, {}) if tick else arrival.states
                info = _json(block.infos[index]) if block.infos else None
                self._add(lane, Sight(block, index, info, states.get(lane.episode)), done)
        for lane in arrival.dropped:
            done += self._break_off(lane)
        for episode in arrival.ended:
            self._episodes.pop(episode, None)
        return done

    def answered(self, lanes: Sequence[Lane], actions: Columns, source: str = POLICY) -> None:
        for index, lane in enumerate(lanes):
            if (life := self._lives.get(lane)) is not None and life.latest is not None:
                life.latest.action, life.latest.source = (actions, index), source

    def close(self) -> list[Step]:
        """Ends the lives that go on, as truncated."""
        return [step for lane in list(self._lives) for step in self._break_off(lane)]

    def _add(self, lane: Lane, seen: Sight, done: list[Step]) -> None:
        block, index = seen.block, seen.index
        life, kind = self._lives.get(lane) or self._begin(lane), block.kinds[index]
        if life.latest is not None and life.latest.action is None:
            # The run ended before it was answered, so what follows has no cause.
            done += self._break_off(lane)
            life = self._begin(lane)
        if life.before is not None:
            done.append(life.before)
        step = life.before = life.latest
        if step is not None:
            step.reward = block.rewards[index]
        if kind not in ENDING:
            action = (block.actions, index) if kind in GIVEN and block.actions else None
            number = 0 if step is None else step.number + 1
            life.latest = Step(life, number, seen, _SOURCES.get(kind, POLICY), action)
            return
        del self._lives[lane]
        life.latest = life.before = None
        if step is not None:
            step.last_seen, step.terminated = seen, kind == messages.TERMINATED
            step.stats = _json(lane.episode.stats)
            done.append(step)

    def _begin(self, lane: Lane) -> Life:
        episode = lane.episode
        if episode not in self._episodes:
            self._episodes[episode] = _Entry(next(self._names), episode.train)
        entry = self._episodes[episode]
        self._lives[lane] = Life(lane, entry.name, next(entry.lives), entry.for_training)
        return self._lives[lane]

    def _break_off(self, lane: Lane) -> list[Step]:
        """An action whose result never came is left out."""
        if (life := self._lives.pop(lane, None)) is None:
            return []
        step, unfinished, life.before, life.latest = life.before, life.latest, None, None
        if step is None or unfinished is None:
            return []
        step.last_seen = unfinished.seen
        return [step]


def _json(mapping: dict) -> str | None:
    return json.dumps(mapping) if mapping else None
