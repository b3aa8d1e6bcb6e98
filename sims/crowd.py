"""Agents of two roles that join, leave and return, with action masks.

An agent earns 1 for its highest legal action. It observes (its number, the tick, its age), so a
lost or misplaced step shows. An illegal action, or one for an absent agent, raises an error.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

TICKS = 20
CHOICES = {"walker_0": 4, "walker_1": 4, "walker_2": 4, "drone_0": 3, "drone_1": 3}
LEAVING = 0.25
JOINING = 0.25


class Crowd(ParallelEnv):
    """A walker's mask is in its info, and a drone's in its observation."""

    metadata = {"name": "crowd"}  # noqa: RUF012

    def __init__(self) -> None:
        self.possible_agents = list(CHOICES)
        self.agents: list[str] = []
        self.state_space = spaces.MultiBinary(len(CHOICES))
        self.action_spaces: dict[str, spaces.Space] = {
            agent: spaces.Discrete(count) for agent, count in CHOICES.items()
        }
        counters = spaces.Box(0, TICKS, (3,))
        drone = spaces.Dict(observation=counters, action_mask=spaces.MultiBinary(3))
        self.observation_spaces = {a: drone if _is_drone(a) else counters for a in CHOICES}
        self._random = np.random.default_rng()
        self._tick = 0
        self._joined_at: dict[str, int] = {}
        self._masks: dict[str, np.ndarray] = {}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def state(self) -> np.ndarray:
        """Who is present."""
        return np.array([agent in self.agents for agent in CHOICES], np.int8)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._tick = 0
        self.agents = ["walker_0", "drone_0"]
        self._joined_at = dict.fromkeys(self.agents, 0)
        return self._observe(self.agents)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        self._check(actions)
        rewards = {a: float(actions[a] == np.flatnonzero(self._masks[a])[-1]) for a in self.agents}
        self._tick += 1
        leaving, joining = self._turnover()
        self._joined_at.update(dict.fromkeys(joining, self._tick))
        everyone = self.agents + joining
        self.agents = [agent for agent in everyone if agent not in leaving]
        observations, infos = self._observe(everyone)
        out_of_time = self._tick == TICKS
        return (
            observations,
            {agent: rewards.get(agent, 0.0) for agent in everyone},
            {agent: agent in leaving and not out_of_time for agent in everyone},
            dict.fromkeys(everyone, out_of_time),
            infos,
        )

    def _check(self, actions: dict[str, Any]) -> None:
        if set(actions) != set(self.agents):
            raise ValueError(f"Expected actions for {self.agents}, got them for {list(actions)}.")
        for agent, action in actions.items():
            if action not in np.flatnonzero(self._masks[agent]):
                raise ValueError(f"{agent}: {action} is illegal under {self._masks[agent]}.")

    def _turnover(self) -> tuple[list[str], list[str]]:
        if self._tick == TICKS:
            return self.agents, []
        absent = [agent for agent in CHOICES if agent not in self.agents]
        leaving = [agent for agent in self.agents if self._random.random() < LEAVING]
        joining = [agent for agent in absent if self._random.random() < JOINING]
        if leaving == self.agents and not joining:
            # The episode would end with nobody in it.
            return (leaving, absent[:1]) if absent else (leaving[1:], [])
        return leaving, joining

    def _observe(self, agents: list[str]) -> tuple[dict, dict]:
        observations: dict[str, Any] = {}
        infos: dict[str, dict] = {}
        for agent in agents:
            mask = self._masks[agent] = self._random.integers(2, size=CHOICES[agent], dtype=np.int8)
            mask[self._random.integers(len(mask))] = 1
            number, age = self.possible_agents.index(agent), self._tick - self._joined_at[agent]
            counters = np.array([number, self._tick, age], np.float32)
            if _is_drone(agent):
                observations[agent] = {"observation": counters, "action_mask": mask.copy()}
                infos[agent] = {}
            else:
                observations[agent], infos[agent] = counters, {"action_mask": mask.copy()}
        return observations, infos


def _is_drone(agent: str) -> bool:
    return agent.startswith("drone")


def parallel_env() -> Crowd:
    return Crowd()
