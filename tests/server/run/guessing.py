"""Games of one step, in which the action must follow a bit."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Guess(gymnasium.Env):
    """The option `flip` makes the action oppose the bit, and `pay` is what a hit earns."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.options, self.bit = options or {}, int(self.np_random.integers(2))
        return np.float32([2 * self.bit - 1]), {}

    def step(self, action):
        hit = action == self.bit ^ self.options.get("flip", 0)
        info = {"stats": {"missed": float(not hit)}}
        return np.zeros(1, np.float32), float(hit) * self.options.get("pay", 1), True, False, info
