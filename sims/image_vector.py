"""A task that needs both an image and a vector.

The image holds a square that is red (0) or blue (1), and the vector's first element is negative
(0) or positive (1). Action `2 * colour + sign` pays 1. The two bits are independent and uniform,
so a policy that sees one of them is right half the time at best: 4 of an episode's 8 steps.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STEPS = 8
SIDE = 16
SQUARE = 8


class ImageVector(gymnasium.Env):
    def __init__(self) -> None:
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), vector=spaces.Box(-1, 1, (3,))
        )
        self.action_space = spaces.Discrete(4)
        self._answer = 0
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._draw(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        reward = float(action == self._answer)
        self._steps += 1
        # The clock cannot be observed, so the end is a time limit and no termination.
        return self._draw(), reward, False, self._steps == STEPS, {}

    def _draw(self) -> dict[str, np.ndarray]:
        random = self.np_random
        self._answer = int(random.integers(4))
        blue, positive = divmod(self._answer, 2)
        image = random.integers(32, size=(SIDE, SIDE, 3), dtype=np.uint8)
        top, left = random.integers(SIDE - SQUARE + 1, size=2)
        image[top : top + SQUARE, left : left + SQUARE, 2 if blue else 0] = 255
        vector = random.uniform(-1, 1, 3).astype(np.float32)
        vector[0] = random.uniform(0.5, 1) * (1 if positive else -1)
        return {"image": image, "vector": vector}


class ImageVectorTeam(ParallelEnv):
    """Two agents with a puzzle each: together 16 at best, and 8 with half of each observation."""

    metadata = {"name": "image_vector"}  # noqa: RUF012

    def __init__(self) -> None:
        self.possible_agents = ["agent_0", "agent_1"]
        self.agents: list[str] = []
        self._puzzles = {agent: ImageVector() for agent in self.possible_agents}

    def observation_space(self, agent: str) -> spaces.Space:
        return self._puzzles[agent].observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._puzzles[agent].action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, ...]:
        if seed is not None:
            shared = np.random.default_rng(seed)
            for puzzle in self._puzzles.values():
                puzzle.np_random = shared
        self.agents = list(self.possible_agents)
        return self._by_agent([puzzle.reset() for puzzle in self._puzzles.values()])

    def step(self, actions: dict[str, Any]) -> tuple[dict, ...]:
        results = self._by_agent([self._puzzles[name].step(actions[name]) for name in self.agents])
        if any(results[3].values()):
            self.agents = []
        return results

    def _by_agent(self, results: list[tuple]) -> tuple[dict, ...]:
        parts = zip(*results, strict=True)
        return tuple(dict(zip(self.possible_agents, part, strict=True)) for part in parts)


def make() -> ImageVector:
    return ImageVector()


def parallel_env() -> ImageVectorTeam:
    return ImageVectorTeam()
