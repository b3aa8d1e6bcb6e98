"""Two agents carry a pole to a goal: a small cooperative task with continuous actions."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STEPS = 20
SPEED = 0.1
POLE = 0.3


class Carry(ParallelEnv):
    """Each agent sees the goal and its partner, from where it stands, and picks its velocity.

    They share the cost of each step: how far their midpoint is from the goal, plus how far their
    distance is from the pole's length.
    """

    metadata = {"name": "carry"}  # noqa: RUF012

    def __init__(self) -> None:
        self.possible_agents = ["carrier_0", "carrier_1"]
        self.agents: list[str] = []
        self.state_space = spaces.Box(-3, 3, (4,))
        self._observation_space = spaces.Box(-5, 5, (4,))
        self._action_space = spaces.Box(-SPEED, SPEED, (2,))
        self._random = np.random.default_rng()
        # Measured from the goal.
        self._positions = np.zeros((2, 2))
        self._steps = 0

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_space

    def state(self) -> np.ndarray:
        return self._positions.ravel().astype(np.float32)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.agents, self._steps = list(self.possible_agents), 0
        self._positions = self._random.uniform(-0.5, 0.5, 2) + self._random.uniform(
            -0.2, 0.2, (2, 2)
        )
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents = self.possible_agents
        self._positions += np.clip([actions[agent] for agent in agents], -SPEED, SPEED)
        self._steps += 1
        first, second = self._positions
        cost = np.hypot(*(first + second)) / 2 + abs(np.hypot(*(first - second)) - POLE)
        if self._steps == STEPS:
            self.agents = []
        return (
            self._observe(),
            dict.fromkeys(agents, -float(cost) / 2),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, not self.agents),
            {agent: {} for agent in agents},
        )

    def _observe(self) -> dict[str, np.ndarray]:
        places = self._positions
        seen = np.concatenate([-places, places[::-1] - places], axis=1).astype(np.float32)
        return dict(zip(self.possible_agents, seen, strict=True))


def parallel_env() -> Carry:
    return Carry()
