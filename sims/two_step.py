"""The two-step game of Rashid et al. (arXiv 1803.11485), which tells QMIX from VDN.

The first agent's first action picks the second state. In state A the team earns 7 whatever it
does. In state B it earns 8 if both agents choose action 1, and at most 1 otherwise.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

START, A, B = range(3)
PAYOFFS = {START: [[0, 0], [0, 0]], A: [[7, 7], [7, 7]], B: [[0, 1], [1, 8]]}


class TwoStep(ParallelEnv):
    """Each agent sees the state and its own number, both one-hot, and gets half the payoff."""

    metadata = {"name": "two_step"}  # noqa: RUF012

    def __init__(self) -> None:
        self.possible_agents = ["agent_0", "agent_1"]
        self.agents: list[str] = []
        self.state_space = spaces.Box(0, 1, (3,))
        self.observation_spaces = {agent: spaces.Box(0, 1, (5,)) for agent in self.possible_agents}
        self.action_spaces: dict[str, spaces.Space] = {
            agent: spaces.Discrete(2) for agent in self.possible_agents
        }
        self._state = START

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def state(self) -> np.ndarray:
        return np.eye(3, dtype=np.float32)[self._state]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        self._state = START
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents = self.possible_agents
        first, second = (int(actions[agent]) for agent in agents)
        payoff = PAYOFFS[self._state][first][second]
        over = self._state != START
        if over:
            self.agents = []
        else:
            self._state = B if first else A
        return (
            self._observe(),
            dict.fromkeys(agents, payoff / 2),
            dict.fromkeys(agents, over),
            dict.fromkeys(agents, False),
            {agent: {} for agent in agents},
        )

    def _observe(self) -> dict[str, np.ndarray]:
        identities = zip(self.possible_agents, np.eye(2, dtype=np.float32), strict=True)
        return {agent: np.concatenate([self.state(), identity]) for agent, identity in identities}


def parallel_env() -> TwoStep:
    return TwoStep()
