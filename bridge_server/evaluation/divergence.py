"""Plays one simulator's starts and actions in another, and finds the signals that part first."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.signals import Signal
from bridge_server.envs.slot import Row
from bridge_server.errors import ConfigError
from bridge_server.evaluation import seeds
from bridge_server.evaluation.dispatcher import Dispatcher, Job
from bridge_server.evaluation.policies import Candidate, Player, load_candidates, shared_options
from bridge_server.evaluation.traces import Trace, signals_of
from bridge_server.transport.listener import Listener

#: A signal has parted once the two differ by this share of its standard deviation in the first.
SHARE = 0.25
# Of a signal's size, or of 1. Below it, a signal that hardly varies would part by rounding.
_ROUNDING = 1e-4
_TRACED_ROWS = 10_000


class Parting(NamedTuple):
    """Where a signal parts, in the episode in which that comes at the median step."""

    signal: Signal
    step: int
    first: float
    second: float
    excess: float  # the gap, in tolerances


class Replay:
    """It loads the policy at once, so that a wrong one is refused before a simulator starts."""

    def __init__(
        self, policy: str, episodes: int, seed: int, options: Mapping[str, Any], config: Any
    ) -> None:
        (self._candidate,) = load_candidates(policy, None, False, config)
        self._options = shared_options([self._candidate], options)
        chosen = seeds.episode_seeds(seed, episodes)
        self.first = [Job(self._candidate, own, _TRACED_ROWS) for own in chosen]
        self.second: list[Job] = []
        self.declaration: Declaration

    def record(self, listener: Listener, show: Callable[[str], None]) -> None:
        dispatcher = Dispatcher(listener.hub, [self._candidate], self._options, None)
        dispatcher.play(self.first, lambda: show(f"Played {dispatcher.steps:,} steps."))
        assert listener.hub.declaration is not None
        self.declaration = listener.hub.declaration

    def repeat(self, listener: Listener, show: Callable[[str], None]) -> None:
        hub = listener.hub
        self.second = [
            Job(_Recording(job.trace, self.declaration), job.seed, _TRACED_ROWS)
            for job in self.first
        ]
        dispatcher = Dispatcher(hub, [self._candidate], self._options, None)
        dispatcher.play(self.second, lambda: show(f"Repeated {dispatcher.steps:,} steps."))

    def partings(self) -> tuple[list[Parting], int]:
        """The signals that part in half of the episodes, earliest first; and the count of all."""
        found, count = [], 0
        for role in self.declaration.roles:
            signals = [*signals_of(self.declaration.layouts(role)[0]), Signal("reward")]
            if self.declaration.multi_agent:
                signals = [own._replace(name=f"{role}: {own.name}") for own in signals]
            pairs = zip(self.first, self.second, strict=True)
            episodes = [_Paired.of(one.trace, other.trace, role) for one, other in pairs]
            if episodes := [episode for episode in episodes if len(episode.steps)]:
                found += _partings(signals, episodes)
                count += len(signals)
        return sorted(found, key=lambda parting: (parting.step, -parting.excess)), count


class _Paired(NamedTuple):
    """The rows of one role that an episode has in both simulators, with the reward last."""

    steps: np.ndarray
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, first: Trace, second: Trace, role: str) -> "_Paired":
        one, other = (
            {(m.step, m.agent): np.append(m.observation, m.reward) for m in own if m.role == role}
            for own in (first, second)
        )
        shared = [key for key in one if key in other]
        rows = (np.array([own[key] for key in shared]) for own in (one, other))
        return cls(np.array([step for step, _ in shared]), *rows)


def _partings(signals: Sequence[Signal], episodes: Sequence[_Paired]) -> list[Parting]:
    found = []
    for index, signal in enumerate(signals):
        values = np.concatenate([episode.first[:, index] for episode in episodes])
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        tolerance = max(SHARE * values.std(), _ROUNDING * max(1.0, np.abs(values).max()))
        each = []
        for episode in episodes:
            first, second = episode.first[:, index], episode.second[:, index]
            for row in np.flatnonzero(~np.isclose(first, second, 0, tolerance))[:1]:
                excess = abs(first[row] - second[row]) / tolerance
                each.append(Parting(signal, episode.steps[row], first[row], second[row], excess))
        each.sort(key=lambda parting: parting.step)
        found += each[math.ceil(len(episodes) / 2) - 1 :][:1]
    return found


class _Recording(Candidate):
    """Gives an episode's actions again. An agent that outlives its own keeps its last."""

    def __init__(self, trace: Trace, declaration: Declaration) -> None:
        super().__init__("the recorded actions", lambda *spaces: None, sample=False)
        self._declaration = declaration
        self._actions = {(m.step, m.agent): m.action for m in trace if m.action.size}

    def take_player(self, declaration: Declaration, role: str) -> Player:
        try:
            self._declaration.require_playable(declaration)
        except InvalidData:
            found = self._declaration.difference(declaration)
            raise ConfigError(f"the second simulator has another task. {found}.") from None
        return _RecordedPlayer(self._actions, declaration.layouts(role)[1])


class _RecordedPlayer:
    def __init__(self, actions: Mapping[Any, np.ndarray], layout: Layout) -> None:
        self._actions, self._leaves = actions, layout.leaves
        self._latest = np.concatenate([leaf.nearest_to_zero().ravel() for leaf in layout.leaves])

    def reset(self, seed: int) -> None:
        """It serves one lane of one episode."""

    def act(self, row: Row) -> Columns:
        size = len(self._latest)
        self._latest = self._actions.get((row.lane.episode.steps, row.lane.agent), self._latest)
        if len(self._latest) != size:  # A trace keeps only the mean of so large a leaf.
            raise ConfigError(f"an action of {size:,} numbers is too large to repeat.")
        parts = np.split(self._latest, np.cumsum([leaf.size for leaf in self._leaves])[:-1])
        return [
            part.reshape(1, *leaf.shape).astype(leaf.dtype)
            for part, leaf in zip(parts, self._leaves, strict=True)
        ]
