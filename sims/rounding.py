"""Round two numbers: a Dict observation with a MultiBinary action."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS = 33
AXES = ("foo", "bar")


class Rounding(gymnasium.Env):
    """Each axis pays +1 if its bit is the rounded observation, and -1 if not: 66 at best."""

    def __init__(self) -> None:
        self.observation_space = spaces.Dict({axis: spaces.Box(0, 1, (1,)) for axis in AXES})
        self.action_space = spaces.MultiBinary(len(AXES))
        self._values = np.zeros(len(AXES), np.float32)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._draw(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        reward = float(np.where(np.equal(action, self._values.round()), 1, -1).sum())
        self._steps += 1
        return self._draw(), reward, False, self._steps == STEPS, {}

    def _draw(self) -> dict[str, np.ndarray]:
        self._values = self.np_random.random(len(AXES), np.float32)
        return {axis: np.array([value]) for axis, value in zip(AXES, self._values, strict=True)}


def make() -> Rounding:
    return Rounding()
