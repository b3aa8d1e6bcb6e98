"""An evaluation that is under way."""

import math
from dataclasses import dataclass, field

from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import ConnectedClient, Episode
from bridge_server.sampling.metrics import Outcome, outcome_of

# A client that is silent for this long is not waited for, though its episodes may still count.
STALLED_S = 5.0


@dataclass
class Evaluation:
    """It takes the first episodes that start. The first that end would favour short ones."""

    wanted: int
    # It gives up when an episode has gone on for this many steps since the evaluation began.
    longest: float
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

    def watch(self, arrival: Arrival) -> None:
        for episode in arrival.stepped if self.longest < math.inf else ():
            age = episode.steps - self._first_seen_at.setdefault(episode, episode.steps)
            self._gave_up |= age > self.longest
        self.running.difference_update(arrival.suspended)
        for episode in arrival.ended:
            self._first_seen_at.pop(episode, None)
            if episode in self.running:
                self.running.remove(episode)
                if (outcome := outcome_of(episode)) is not None:
                    self.outcomes.append(outcome)

    def _vacancies(self) -> int:
        active = sum(episode.client.idle_s() < STALLED_S for episode in self.running)
        return self.wanted - active - len(self.outcomes)
