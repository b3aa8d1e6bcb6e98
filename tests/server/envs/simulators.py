"""Simulators for the env adapters' tests. They run on threads, and talk over real gRPC."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import bridge_client
from bridge_client import cli
from tests.support.processes import PATIENCE_S

ANY_PORT = {"listen": "127.0.0.1:0", "timeout_s": PATIENCE_S}
COUNTER = {"observation_space": spaces.Box(0, 1000, (2,)), "action_space": spaces.Discrete(100)}


def on_thread(function: Callable[..., Any], *arguments: Any) -> Future:
    future: Future = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def command(env: Any, *words: object) -> Future:
    """Runs bridge-client against the environment. The result is its exit status."""
    return on_thread(cli.main, [*map(str, words), "--address", env.address, "--timeout", "20"])


@contextlib.contextmanager
def playing(env: Any, *words: object, copies: int = 1) -> Iterator[Any]:
    """Closes the environment at the end, and expects that its clients then exit with 0."""
    clients = [command(env, *words) for _ in range(copies)]
    try:
        yield env
    finally:
        env.close()
    assert [client.result(PATIENCE_S) for client in clients] == [0] * copies


def batching_client(address: str, lengths: list[int]) -> None:
    """A user's loop around `client.act`. An episode shows (its length, step) and pays actions."""
    with bridge_client.connect(address, **COUNTER) as client:
        episodes = [client.start_episode() for _ in lengths]
        steps, rewards = [0] * len(lengths), [0.0] * len(lengths)
        while True:
            rewards = client.act(episodes, list(zip(lengths, steps, strict=True)), rewards)
            for index, length in enumerate(lengths):
                steps[index] += 1
                if steps[index] == length:
                    episodes[index].end([length, length], rewards[index], terminated=True)
                    episodes[index] = client.start_episode()
                    steps[index], rewards[index] = 0, 0.0


class Echo(gymnasium.Env):
    """Shows in its infos what it was given."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
        parts=spaces.Tuple([spaces.Discrete(4, start=1), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Dict(
        force=spaces.Box(300, 500, (2,)),
        gear=spaces.Discrete(3, start=1),
        lamp=spaces.Box(0, 255, (), np.uint8),
        keys=spaces.MultiDiscrete([2, 3]),
    )

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        mask = {"gear": [0, 1, 1], "keys": ([1, 0], [0, 0, 1])}
        return self.observe(), {"seed": seed, "options": options, "action_mask": mask}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self.observe(), 0.1, False, self.steps == 3, {"action": action, "file": object()}

    def observe(self):
        return {
            "image": np.full((2, 2, 3), self.steps, np.uint8),
            "parts": (1 + self.steps, [0, 1]),
        }


ECHO = f"{__name__}:Echo"
GOOD_ACTION = {"force": [400, 400], "gear": 2, "lamp": 7, "keys": [0, 2]}
