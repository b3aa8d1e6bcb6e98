"""2D navigation to a goal that cannot be seen, after Finn et al. (arXiv 1703.03400)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS = 20
SPEED = 0.1
# Goals are drawn from a square that reaches this far from the start.
REACH = 0.5


class Navigation(gymnasium.Env):
    """A point sees where it is, and each step costs its distance from the goal.

    The option `goal` is [x, y]. Without it, the option `task` seeds the goal, and without either
    each episode draws its own.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-2.5, 2.5, (2,))
        self.action_space = spaces.Box(-SPEED, SPEED, (2,))
        self.goal = self._position = np.zeros(2)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        options = options or {}
        random = np.random.default_rng(options["task"]) if "task" in options else self.np_random
        self.goal = np.asarray(options.get("goal", random.uniform(-REACH, REACH, 2)), float)
        if self.goal.shape != (2,):
            raise ValueError(f"options.goal: expected [x, y], got {options['goal']!r}.")
        self._position, self._steps = np.zeros(2), 0
        return self._position.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._position = self._position + np.asarray(action).clip(-SPEED, SPEED)
        self._steps += 1
        distance = float(np.hypot(*(self._position - self.goal)))
        return self._position.astype(np.float32), -distance, False, self._steps == STEPS, {}


def make() -> Navigation:
    return Navigation()
