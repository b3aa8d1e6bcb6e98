"""Evaluation against an opponent: the seats, and the rates of wins, draws and losses in each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bridge_server.evaluation.intervals import Estimate
from bridge_server.games.teams import DRAW, LOSS, RESULTS, WIN
from bridge_server.sampling.metrics import Outcome

RATES = {WIN: "wins", DRAW: "draws", LOSS: "losses"}
COLUMNS = ("seat", "result")
_LEAST_REPEATS = 5


class Game(NamedTuple):
    """One episode, for the policy that is evaluated."""

    seat: str
    result: int


@dataclass
class Match:
    opponent: str
    seats: Sequence[str]
    # By policy, and then by seed.
    games: list[list[Game]]

    def columns(self, returns: Sequence[Sequence[float]]) -> dict[str, list[list[float]]]:
        """The figures by heading: over all seats, and then in each, with NaN for the others."""
        rates = {
            heading: [[float(game.result == result) for game in own] for own in self.games]
            for result, heading in RATES.items()
        }
        columns = dict(rates)
        for seat in self._played_seats():
            for heading, values in {"return": returns, **rates}.items():
                columns[f"{heading} as {seat}"] = [
                    [v if g.seat == seat else math.nan for v, g in zip(*own, strict=True)]
                    for own in zip(values, self.games, strict=True)
                ]
        return columns

    def cells(self, policy: int, episode: int) -> dict[str, str]:
        game = self.games[policy][episode]
        return dict(zip(COLUMNS, (game.seat, RESULTS[game.result]), strict=True))

    def fields(self, policy: int, means: Mapping[str, Estimate | None]) -> dict[str, Any]:
        """A policy's part of the JSON. `means` are those of `columns`."""
        seats = {
            seat: {"episodes": sum(game.seat == seat for game in self.games[policy])}
            | _pair(means[f"return as {seat}"], "return", "mean")
            | _rates(means, f" as {seat}")
            for seat in self._played_seats()
        }
        return _rates(means, "") | {"seats": seats}

    def verdict(self, policy: int, name: str) -> str:
        results = [game.result for game in self.games[policy]]
        won, drew, lost = (f"{results.count(result):,}" for result in RATES)
        return f"Against {self.opponent}, {name} won {won}, drew {drew} and lost {lost}."

    def repeats(self, policy: int, outcomes: Sequence[Outcome]) -> bool:
        """Whether each seat gave one return and one length, as two greedy players do."""
        kinds = {
            (game.seat, outcome.total_reward, outcome.steps)
            for game, outcome in zip(self.games[policy], outcomes, strict=True)
        }
        return len(kinds) <= len(self.seats) <= len(outcomes) / _LEAST_REPEATS

    def _played_seats(self) -> list[str]:
        played = {game.seat for game in self.games[0]}
        return [seat for seat in self.seats if seat in played]


def _rates(means: Mapping[str, Estimate | None], suffix: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for result, heading in RATES.items():
        fields |= _pair(means[heading + suffix], RESULTS[result], "rate")
    return fields


def _pair(estimate: Estimate | None, name: str, kind: str) -> dict[str, Any]:
    assert estimate is not None
    interval = estimate.interval and list(estimate.interval)
    return {f"{name}_{kind}": estimate.mean, f"{name}_ci95": interval}
