"""Copies that end in the same pass."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import InvalidData
from bridge_client.adapters.driver import Copies, drive
from bridge_client.adapters.gym import play_envs
from bridge_client.adapters.play import Play
from bridge_client.steps.rows import Request
from tests.support.wire import CHOICE, ZEROS, Server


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


class EndsWhenObserved(Copies):
    """Like Gazebo's copies, it learns that an episode is over only in `observe`."""

    count, lockstep = 2, True

    def __init__(self):
        self.resets, self._fresh, self._acted = [], [], []

    def reset(self, batch, records):
        self.resets.append([(record.copy, record.seed) for record in records])
        self._fresh = records

    def observe(self, batch):
        for record in self._acted:
            batch.episode(record).end(ZEROS, 1.0, terminated=True)
        fresh, self._fresh = self._fresh, []
        return batch.packer.pack_requests([Request(record, ZEROS) for record in fresh])

    def act(self, batch, records):
        self._acted = list(records)


def test_copies_share_the_episodes_and_a_pass_with_only_ends_sends_nothing(server, ends_wait):
    copies = EndsWhenObserved()
    with server.connect(seed=10) as client:
        drive(client, copies, Play(episodes=5))
        server.wait_for_messages(3)
        assert len(server.ended) == 4  # The last end still waits for a Step.
    server.wait_for(lambda: len(server.ended) == 5)  # A last Step is answered before it is read.
    assert copies.resets == [[(0, 10), (1, 11)], [(0, 12), (1, 13)], [(0, 14)]]
    assert [(episode.whole, episode.total_reward) for episode in server.ended] == [(True, 1.0)] * 5
