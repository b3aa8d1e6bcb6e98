"""Simulators whose true means are known, and a way to evaluate on them in this process."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
from gymnasium import spaces

from bridge_client import cli
from bridge_server import evaluate
from bridge_server.transport.listener import Listener

HERE = __name__


class Lottery(gymnasium.Env):
    """One step, which pays a standard normal draw, the action, and the option `bonus`."""

    observation_space = spaces.Box(-10, 10, (1,))
    action_space = spaces.Box(-1, 1, (1,))
    follows_seeds, shows_draw = True, True
    unseeded = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bonus = (options or {}).get("bonus", 0)
        self.draw = (self.np_random if self.follows_seeds else self.unseeded).normal()
        return np.array([self.draw * self.shows_draw], np.float32), {}

    def step(self, action):
        # Actions interact with the seed, so a paired difference has a spread of its own.
        reward = self.draw + float(action[0]) * (1 + self.np_random.normal()) + self.bonus
        return np.zeros(1, np.float32), reward, True, False, {"stats": {"won": reward > 0}}


class Unseeded(Lottery):
    follows_seeds = False


class SelfSeeded(Unseeded):
    """All its copies draw the same numbers."""

    def __init__(self):
        self.unseeded = np.random.default_rng(0)


class Blind(Lottery):
    shows_draw = False


class BlindUnseeded(Blind, Unseeded):
    pass


def length_of(seed):
    return 40 if seed % 5 == 0 else 1 + seed % 3


class Uneven(gymnasium.Env):
    """Its return is its length, which its seed decides."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.left = length_of(seed)
        return np.array([self.left], np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.array([self.left], np.float32), 1.0, not self.left, False, {}


def holding(action):
    """A controller that always gives this action."""

    class Hold:
        def __init__(self, observation_space, action_space):
            pass

        def act(self, observation, mask=None):
            return action

        def reset(self):
            pass

    return Hold


def adapter(*words):
    """What `bridge-client WORDS` does, given an address."""

    def play(address):
        assert cli.main([*map(str, words), "--address", address, "--timeout", "5"]) == 0

    return play


def gym(name, copies=1):
    return adapter("gym", f"{HERE}:{name}", "--num-envs", copies)


def evaluate_on(simulators, policies, **keywords):
    """Each simulator is a function of the address, and runs on a thread."""
    listener = Listener("127.0.0.1:0")
    with ThreadPoolExecutor(8) as pool:
        for simulator in simulators if isinstance(simulators, list) else [simulators]:
            future = pool.submit(simulator, listener.address)
            future.add_done_callback(lambda f: f.exception() and listener.hub.fail(f.exception()))
        try:
            return evaluate(policies, listen=listener, **keywords)
        finally:
            listener.close(finished=True)
