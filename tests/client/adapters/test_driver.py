"""Gymnasium environments that end in the same pass."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import InvalidData
from bridge_client.adapters.gym import play_envs
from bridge_client.adapters.play import Play
from tests.support.wire import CHOICE, Server


class OneStep(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 9, (1,)), CHOICE

    def __init__(self, last, note=""):
        self._last, self._note = last, note

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.float32([self._last()]), 1.0, True, False, {"note": self._note}


def play(server, envs, **options):
    return play_envs(iter(envs).__next__, len(envs), Play(server.address, **options))


@pytest.mark.parametrize(
    ("last", "error", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "zero"),
        (lambda: np.nan, InvalidData, r"^observation\[0]"),
    ],
)
def test_those_before_one_that_fails_still_count(server, last, error, words):
    with pytest.raises(error, match=words):
        play(server, [OneStep(lambda: 1), OneStep(lambda: 2), OneStep(last)])
    server.wait_for(lambda: len(server.ended) == 3)
    assert [episode.whole for episode in server.ended] == [True, True, False]


def test_ends_that_are_too_large_together_go_one_by_one():
    numbers = itertools.count(1)
    with Server(limits={"message_bytes": 4096}) as server:
        summary = play(
            server, [OneStep(numbers.__next__, "x" * 1500) for _ in range(4)], episodes=8
        )
        server.wait_for(lambda: len(server.ended) == 8)
    assert sorted(rows[-1].observation[0] for rows in server.lanes.values()) == [*range(1, 9)]
    assert (summary["episodes"], summary["steps"]) == (8, 8)
