"""An evaluation that is under way."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from bridge_server.hub.client import ConnectedClient
from bridge_server.hub.lanes import Episode
from bridge_server.sampling.metrics import Outcome


@dataclass
class Evaluation:
    """It takes the first episodes that start. The first that end would favour short ones."""

    wanted: int
    # It gives up when an episode has gone on for this many steps since the evaluation began.
    longest: float
    # An episode of a client that is silent for this long may still count, but another starts.
    stalled_s: float
    running: set[Episode] = field(default_factory=set)
    outcomes: list[Outcome] = field(default_factory=list)
    _first_seen_at: dict[Episode, int] = field(default_factory=dict)
    _gave_up: bool = False

    def is_over(self) -> bool:
        return self._gave_up or len(self.outcomes) >= self.wanted

    def needs(self, client: ConnectedClient) -> bool:
        return self._vacancies() > 0 or any(episode.client is client for episode in self.running)

    def consider(self, episode: Episode) -> None:
        # A client that acts by itself has been asked for greedy episodes, and marks them.
        explores = episode.client.local and episode.train
        if episode.whole and not explores and self._vacancies() > 0:
            episode.train = False
            self.running.add(episode)

    def watch(self, stepped: Iterable[Episode]) -> None:
        for episode in stepped if self.longest < math.inf else ():
            age = episode.steps - self._first_seen_at.setdefault(episode, episode.steps)
            self._gave_up |= age > self.longest

    def finish(self, episode: Episode, outcome: Outcome | None) -> None:
        self._first_seen_at.pop(episode, None)
        if episode in self.running:
            self.running.remove(episode)
            if outcome is not None:
                self.outcomes.append(outcome)

    def _vacancies(self) -> int:
        heard_since = time.monotonic() - self.stalled_s
        lively = sum(
            bool(e.client.deliver) or e.client.heard_at > heard_since for e in self.running
        )
        return self.wanted - lively - len(self.outcomes)
