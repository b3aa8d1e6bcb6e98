"""Small games whose right play is known, and players for them."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

HERE = __name__
CARDS = 4


class Highest(ParallelEnv):
    """In each round everybody shows a card, and the team with the highest sum takes a point.

    An agent observes its number and the round. The top card is always right.
    """

    metadata = {"name": "highest"}  # noqa: RUF012
    teams = (("left_0",), ("left_1",))
    rounds = 2

    def __init__(self):
        self.possible_agents = [agent for team in self.teams for agent in team]
        self._observed, self._cards = spaces.Box(0, 9, (2,)), spaces.Discrete(CARDS)

    def observation_space(self, agent):
        return self._observed

    def action_space(self, agent):
        return self._cards

    def reset(self, seed=None, options=None):
        self.agents, self._round = list(self.possible_agents), 0
        return self._observe(), {}

    def step(self, actions):
        sums = np.array([sum(int(actions[agent]) for agent in team) for team in self.teams])
        points = (sums == sums.max()) / (sums == sums.max()).sum()
        points -= points.mean()
        rewards = {
            agent: 2 * point / len(team)
            for team, point in zip(self.teams, points, strict=True)
            for agent in team
        }
        self._round += 1
        over = dict.fromkeys(self.agents, self._round == self.rounds)
        if self._round == self.rounds:
            self.agents = []
        return self._observe(), rewards, over, dict.fromkeys(over, False), {}

    def _observe(self):
        numbered = enumerate(self.possible_agents)
        return {agent: np.array([number, self._round], np.float32) for number, agent in numbered}


class Doubles(Highest):
    """Two roles, each of which is a team."""

    teams = (("red_0", "red_1"), ("blue_0", "blue_1"))


class MixedDoubles(Highest):
    """Each team has one agent of each role, so only team_of can tell the teams."""

    teams = (("back_0", "front_0"), ("back_1", "front_1"))


class Trio(Highest):
    teams = (("seat_0",), ("seat_1",), ("seat_2",))


class Nim(AECEnv):
    """Players take one or two of four sticks in turn, and whoever takes the last wins.

    The first player wins by leaving three. The second one's actions have another space.
    """

    metadata = {"name": "nim"}  # noqa: RUF012

    def __init__(self):
        self.possible_agents = ["first", "second"]
        self._sticks_space = spaces.Discrete(5)
        self._takes = {"first": spaces.Discrete(2), "second": spaces.Discrete(3)}

    def observation_space(self, agent):
        return self._sticks_space

    def action_space(self, agent):
        return self._takes[agent]

    def observe(self, agent):
        return self._sticks

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self._sticks = list(self.possible_agents), "first", 4
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {"first": {}, "second": {"action_mask": np.array([1, 1, 0], np.int8)}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action in (0, 1)
        self._sticks = max(self._sticks - 1 - int(action), 0)
        self.agent_selection = "second" if mover == "first" else "first"
        if not self._sticks:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


class NimMaster:
    def __init__(self, observation_space, action_space):
        pass

    def act(self, observation, mask=None):
        return int(observation % 3 == 2)

    def reset(self):
        pass


class Rock:
    move = 0

    def __init__(self, observation_space, action_space):
        pass

    def act(self, observation, mask=None):
        return self.move

    def reset(self):
        pass


class Paper(Rock):
    move = 1


class Scissors(Rock):
    move = 2
