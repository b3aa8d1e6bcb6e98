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


_CLOCK = itertools.count(1)


def every_size(name, field, first, every):
    """For `bridge-client gym`: a glitch of each size, in whichever copy makes that step."""
    glitches = dict(zip(itertools.count(first, every), SIZES * (field != "nothing"), strict=False))
    return Glitching(gymnasium.make(name), field, glitches, _CLOCK)
