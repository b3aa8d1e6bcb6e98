"""The learner's strength, from its latest games against past selves."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge_server.games.teams import RESULTS

FIRST_ELO = 1200.0
RATES = {result: f"{name}_rate" for result, name in RESULTS.items()}
# They fix a rating to about 10 points.
_MOST_GAMES = 1000
_ELO_RANGE, _HALVINGS = 2000, 24


class RatedGame(NamedTuple):
    opponent_elo: float
    # The share of the other teams that the learner has beaten, with half for a draw.
    score: float
    result: int


class Ratings:
    """It counts the games of the latest `span` steps, and at least `least_games`.

    Elo's own update follows the last few dozen games, and the highest of such ratings is mostly
    luck. So this is the rating under which the games' total score is the expected one.
    """

    def __init__(self, least_games: int, span: int) -> None:
        self._least_games, self._span = least_games, span
        self._games: deque[tuple[int, RatedGame]] = deque(maxlen=max(least_games, _MOST_GAMES))

    def add(self, game: RatedGame, env_steps: int) -> None:
        self._games.append((env_steps, game))
        while len(self._games) > self._least_games and self._games[0][0] < env_steps - self._span:
            self._games.popleft()

    def has_enough_since(self, env_steps: int) -> bool:
        return sum(at > env_steps for at, _ in self._games) >= self._least_games

    def elo(self) -> float:
        return _performance([game for _, game in self._games]) if self._games else FIRST_ELO

    def report(self) -> dict[str, Any]:
        count, results = len(self._games), Counter(game.result for _, game in self._games)
        rates = {name: results[result] / count if count else None for result, name in RATES.items()}
        return {"elo": round(self.elo(), 1), **rates, "rated_games": count}

    def get_state(self) -> dict[str, np.ndarray]:
        return {"games": np.array([[at, *game] for at, game in self._games], np.float64)}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._games.clear()
        for at, elo, score, result in state["games"].tolist() if state else ():
            self._games.append((int(at), RatedGame(elo, score, int(result))))


def _performance(games: Sequence[RatedGame]) -> float:
    met = Counter(game.opponent_elo for game in games)
    average = sum(elo * count for elo, count in met.items()) / len(games)
    # One draw is added, or a learner that has won every game would have no finite rating.
    met[average] += 1
    score = sum(game.score for game in games) + 0.5
    low, high = min(met) - _ELO_RANGE, max(met) + _ELO_RANGE
    for _ in range(_HALVINGS):
        own = (low + high) / 2
        expected = sum(count / (1 + 10 ** ((elo - own) / 400)) for elo, count in met.items())
        low, high = (own, high) if expected < score else (low, own)
    return (low + high) / 2
