"""A simulator whose every transition can be checked.

Its observation is (client, episode, step), and its reward follows from the step and the action.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

OBSERVATION_SPACE = spaces.Box(0, 1e6, (3,), np.float32)
ACTION_SPACE: spaces.Space = spaces.Discrete(3, start=1)


def reward(step: int, action: int) -> float:
    return step + action / 8


def length(episode: int) -> int:
    return 1 + episode * 7 % 11


def terminates(episode: int) -> bool:
    """Whether an episode ends by itself, or at a time limit."""
    return episode % 3 != 0


class Counter(gymnasium.Env):
    observation_space = OBSERVATION_SPACE
    action_space = ACTION_SPACE

    def __init__(self, client: int = 0) -> None:
        self._client, self._episode, self._step = client, -1, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._episode, self._step = self._episode + 1, 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        earned = reward(self._step, action)
        self._step += 1
        over = self._step == length(self._episode)
        terminated = over and terminates(self._episode)
        return self._observe(), earned, terminated, over and not terminated, {}

    def _observe(self) -> np.ndarray:
        return np.array([self._client, self._episode, self._step], np.float32)
