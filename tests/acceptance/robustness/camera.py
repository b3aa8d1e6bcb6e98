"""A simulator that is nothing but a large image."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Camera(gymnasium.Env):
    """Its episodes outlast a batch, which is the worst case."""

    action_space = spaces.Discrete(4)

    def __init__(self, width):
        self.observation_space = spaces.Box(0, 255, (width * 3 // 4, width, 3), np.uint8)
        self._frame = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return self._frame, {}

    def step(self, action):
        return self._frame, float(action), False, False, {}
