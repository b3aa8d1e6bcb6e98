"""Simulators that blow up."""

import itertools

import gymnasium
import numpy as np

SIZES = [(-1) ** power * 10.0**power for power in range(6, 31)]


class Glitching(gymnasium.Wrapper):
    """`glitches` maps a count of steps to a value for `field`: "reward" or "observation".

    Copies that share a `clock` count their steps together. The simulation itself stays sound.
    """

    def __init__(self, env, field, glitches, clock=None):
        super().__init__(env)
        self._field, self._glitches = field, glitches
        self._clock = clock or itertools.count(1)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if (value := self._glitches.get(next(self._clock))) is not None:
            if self._field == "reward":
                reward = value
            else:
                observation = np.full_like(observation, value)
        return observation, reward, *rest


_CLOCKS = {"reward": itertools.count(-600), "observation": itertools.count(-700)}


def every_size(name):
    """For `bridge-client gym`. From the process's step 600, each field gets each size once."""
    env, glitches = gymnasium.make(name), dict(zip(itertools.count(0, 3), SIZES, strict=False))
    for field, clock in _CLOCKS.items():
        env = Glitching(env, field, glitches, clock)
    return env
