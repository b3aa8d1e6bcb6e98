"""Self-play: gives each training episode its opponent, and the learner its seat."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from bridge_server.games.pool import PastSelf
from bridge_server.games.ratings import RatedGame
from bridge_server.games.teams import DRAW, Lineup, Teams, compare
from bridge_server.hub.client import Episode, Lane
from bridge_server.plain_text import one_line
from bridge_server.sampling.actor import Policy

logger = logging.getLogger(__name__)

# In the other games the learner plays every team, and so trains on them all.
_PAST_SHARE = 0.5
_LEAST_GAMES_IN_A_ROW = 4
# Two teams that have had one return in this many games that mattered are really one.
_GAMES_TO_TELL = 30


class _Match(NamedTuple):
    lineup: Lineup
    opponent: PastSelf


class Matchmaker:
    """A past self's policies have names of their own, so their lanes form batches of their own."""

    def __init__(
        self,
        teams: Teams,
        load: Callable[[PastSelf], Mapping[str, Policy]],
        seed: int | None,
    ) -> None:
        self.policies: dict[str, Policy] = {}
        self._teams, self._load, self._random = teams, load, random.Random(seed)
        self._pool: Sequence[PastSelf] = ()
        self._names: dict[int, dict[str, str]] = {}
        self._matches: dict[Episode, _Match | None] = {}
        self._upcoming: list[PastSelf] = []
        self._seats = 2
        self._review = _TeamReview()

    def set_pool(self, pool: Sequence[PastSelf]) -> None:
        """One that has left the pool still finishes its games."""
        self._pool, self._upcoming = pool, []
        playing = [match.opponent for match in self._matches.values() if match]
        for number in self._names.keys() - {member.number for member in (*pool, *playing)}:
            for name in self._names.pop(number).values():
                del self.policies[name]
        for member in pool:
            if member.number not in self._names:
                policies = self._load(member)
                names = self._names[member.number] = {n: f"{n}@{member.number}" for n in policies}
                self.policies |= {names[name]: policy for name, policy in policies.items()}

    def assign(self, lane: Lane, policy: str) -> str:
        """Takes the learner's policy for a new lane, and returns the one that is to act for it."""
        if (episode := lane.episode) not in self._matches:
            self._matches[episode] = self._draw_match() if episode.train else None
        if (match := self._matches[episode]) is None or match.lineup.is_own(lane):
            return policy
        return self._names[match.opponent.number][policy]

    def finish(self, episode: Episode) -> RatedGame | None:
        """Returns the result of a whole game against a past self."""
        if (match := self._matches.pop(episode, None)) is None or not episode.whole:
            return None
        self._review.add(match.lineup)
        self._seats = max(len(match.lineup.seats), 2)
        if not match.lineup.is_contested:
            return None
        results = match.lineup.results()
        return RatedGame(match.opponent.elo, (sum(results) / len(results) + 1) / 2, min(results))

    def _draw_match(self) -> _Match | None:
        if not self._pool or self._random.random() >= _PAST_SHARE:
            return None
        if not self._upcoming:
            # Each opponent that is at play costs a call of a model in every step, so one takes
            # about as many games as are under way.
            count = max(int(_PAST_SHARE * len(self._matches)), _LEAST_GAMES_IN_A_ROW)
            self._upcoming = [self._random.choice(self._pool)] * count
        return _Match(
            Lineup(self._teams, self._random.randrange(self._seats)), self._upcoming.pop()
        )


class _TeamReview:
    """Says which teams there are, and warns if the returns show that they are others."""

    def __init__(self) -> None:
        self._games = 0
        self._together: Counter[tuple[str, str]] = Counter()
        self._alone = 0
        self._has_spoken = False

    def add(self, lineup: Lineup) -> None:
        if self._games == _GAMES_TO_TELL:
            return
        if not self._has_spoken:
            self._has_spoken = True
            logger.info("The teams of self-play: %s.", lineup.describe())
        means = lineup.mean_returns()
        if len(means) > 1 and not any(means.values()):
            return
        self._games += 1
        self._alone += len(means) < 2
        for one, other in combinations(sorted(means), 2):
            self._together[one, other] += compare(means[one], means[other]) == DRAW
        allies = [pair for pair, games in self._together.items() if games == _GAMES_TO_TELL]
        if self._alone == _GAMES_TO_TELL:
            logger.warning(
                "self_play: each episode has only one team, so nobody has an opponent. Put all "
                "players in one episode, and choose their teams with team_of."
            )
        elif allies:
            logger.warning(
                "self_play: %s and %s always get the same return, and are taken for opponents. "
                "Put them on one team with team_of, or turn self_play off if all work together.",
                *(one_line(team, 40) for team in allies[0]),
            )
