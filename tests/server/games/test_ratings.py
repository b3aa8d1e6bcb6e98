"""The rating and the pool, on games whose odds are known."""

import itertools
import random

import pytest

from bridge_server.checkpoints import Checkpoint
from bridge_server.games.pool import Pool
from bridge_server.games.ratings import RatedGame, Ratings
from bridge_server.games.teams import LOSS, WIN
from bridge_server.web.curves import Curves


def play(ratings, elo, games, first_step=0):
    draws = random.Random(0)
    for step in range(first_step, first_step + games):
        opponent = draws.choice([1200, 1400, 1700])
        won = draws.random() < 1 / (1 + 10 ** ((opponent - elo) / 400))
        ratings.add(RatedGame(opponent, float(won), WIN if won else LOSS), step)


def test_the_rating_is_that_of_the_latest_games():
    ratings = Ratings(least_games=100, span=800)
    assert ratings.report()["win_rate"] is None
    play(ratings, 1300, 800)
    assert ratings.elo() == pytest.approx(1300, abs=30)
    play(ratings, 1600, 800, first_step=801)
    assert ratings.elo() == pytest.approx(1600, abs=30)
    play(ratings, 1600, 1, first_step=10**6)
    assert ratings.report()["rated_games"] == 100


def test_winning_every_game_gives_a_finite_rating():
    ratings = Ratings(least_games=100, span=1)
    for _ in range(99):
        ratings.add(RatedGame(1200, 1.0, WIN), 0)
    assert ratings.elo() == pytest.approx(2119.5, abs=0.1)  # Odds of 99.5 to 0.5.


def test_the_pool_is_bounded_and_spans_the_run():
    pool = Pool(size=8)
    for steps in range(500):
        pool.add(steps, 1200, Checkpoint({}, {}))
    kept = [member.env_steps for member in pool.members]
    gaps = [later - earlier for earlier, later in itertools.pairwise(kept)]
    assert (len(kept), kept[0], kept[-1]) == (8, 0, 499)
    assert gaps[-1] < 20 < gaps[0] < 250


def test_the_curves_show_the_rating_in_place_of_the_return():
    curves, ratings = Curves(), Ratings(least_games=1, span=1)
    curves.add({"env_steps": 1, "episode_return_mean": 0.0})
    ratings.add(RatedGame(1200, 1.0, WIN), 2)
    curves.add({"env_steps": 2, "episode_return_mean": 0.0, **ratings.report()})
    assert (curves.measure, curves.returns()) == ("Elo", {"training": [(2, 1390.8)]})
    assert curves.stats() == {"draw_rate": [(2, 0)], "loss_rate": [(2, 0)], "win_rate": [(2, 1)]}
