"""Simulators that several of the sampler's tests play."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Mixed(gymnasium.Env):
    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,), np.float64), k=spaces.Discrete(3))
    action_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 5, (2,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {"action_mask": {"a": [1, 0, 1]}}

    def step(self, action):
        draw = self.np_random.random()
        observation = {"x": np.array([draw, -draw]), "k": int(draw * 3)}
        return observation, draw, draw < 0.05, draw > 0.95, {"action_mask": {"a": [0, 1, 1]}}
