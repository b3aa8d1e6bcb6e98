"""Small tasks that each expose one way of failing to learn."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Guess(gymnasium.Env):
    """One step, which pays 1 if the action names the bit that the observation shows."""

    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action == self.bit), True, False, {}


class GuessFromImages(Guess):
    """Soon solved, and from then on all rewards are equal."""

    observation_space = spaces.Dict(
        blank=spaces.Box(0, 255, (3, 3, 3), np.uint8),
        marked=spaces.Box(0, 1, (4, 5, 5)),
        pixel=spaces.Box(0, 1, (1, 1, 1)),
    )

    def observe(self):
        seen = {
            name: np.zeros(own.shape, own.dtype) for name, own in self.observation_space.items()
        }
        seen["marked"][2, self.bit, 4] = seen["pixel"][...] = 1
        return seen


class GuessFromCodes(Guess):
    """Its image is declared to reach 255, and holds codes up to 8."""

    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)

    def observe(self):
        codes = self.np_random.integers(3, size=(7, 7, 3), dtype=np.uint8)
        codes[3, 3, 0] = 8 if self.bit else 2
        return codes


class Tightrope(gymnasium.Env):
    """Four steps forward earn 1. Any other action ends it, with 0.5 at the start and else 0."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.place, {}

    def step(self, action):
        if action:
            return self.place, 0.0 if self.place else 0.5, True, False, {}
        self.place += 1
        across = self.place == 4
        return self.place, float(across), across, False, {}
