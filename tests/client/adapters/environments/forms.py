"""One task in the form of each library. Every step that is played goes into PLAYED."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

HERE = __name__
#: (observation, action, reward, next observation, terminated, truncated)
PLAYED = []
#: (seed, options)
RESETS = []
ILLEGAL = []


class Walk(gymnasium.Env):
    """It shows (episode, step), so no two of its steps are alike."""

    observation_space, action_space = spaces.Box(0, 1e6, (2,)), spaces.Discrete(3)

    def __init__(self, pay=1):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        RESETS.append((seed, options or None))
        self.episode, self.steps = len(RESETS), 0
        return self.observe(), {}

    def step(self, action):
        before = self.episode, self.steps
        self.steps += 1
        over = self.steps == 1 + self.episode % 4
        ending = over and self.episode % 3 > 0, over and self.episode % 3 == 0
        reward = float(self.pay * (self.steps + action / 4))
        PLAYED.append((before, int(action), reward, (self.episode, self.steps), *ending))
        return self.observe(), reward, *ending, {}

    def observe(self):
        return np.float32([self.episode, self.steps])


class Configured(Walk):
    def __init__(self, env_config):
        assert env_config.worker_index == 0
        super().__init__(env_config["scale"]["pay"])


class Knowing(Walk):
    state_space = spaces.Box(-1e6, 0, (2,))

    def state(self):
        return -self.observe()


class SeedOnly(Walk):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class Masked(Walk):
    def action_masks(self):
        return np.arange(3) != (self.episode + self.steps) % 3

    def step(self, action):
        if not self.action_masks()[action]:
            ILLEGAL.append(action)
        return super().step(action)


def wrapped_mask():
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.TimeLimit(Masked(), 9))


class Untidy(Walk):
    """Its keys are numbers, and it has a text."""

    observation_space = spaces.Dict(
        {"mission": spaces.Text(9), 7: spaces.Tuple([spaces.Text(3), Walk.observation_space])}
    )
    action_space = spaces.Dict({0: Walk.action_space})

    def step(self, action):
        return super().step(action[0])

    def observe(self):
        return {"mission": "go", 7: ("on", super().observe())}


class Mission(Walk):
    observation_space = spaces.Dict({"mission": spaces.Text(9), 7: Walk.observation_space})

    def observe(self):
        return {"mission": "go", 7: super().observe()}


class Space:
    """Gym's classes share no base with Gymnasium's."""


class Box(Space):
    low, high, shape, dtype = np.zeros(2, "f4"), np.full(2, 1e6, "f4"), (2,), np.dtype("f4")


class Discrete(Space):
    n = 3


class Old:
    observation_space, action_space = Box(), Discrete()

    def __init__(self):
        self.walk, self.next_seed = Walk(), None

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        return self.walk.reset(seed=self.next_seed)[0]

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.walk.step(action)
        info = {"TimeLimit.truncated": True} if truncated else {}
        return observation, reward, terminated or truncated, info


class HalfOld(Old, gymnasium.Env):
    observation_space, action_space = Walk.observation_space, Walk.action_space


gymnasium.register("HalfOld-v0", HalfOld, max_episode_steps=9)
gymnasium.register("Configured-v0", f"{HERE}:Configured")


def vector(mode, wrapped=False, make=Masked):
    env = gymnasium.vector.SyncVectorEnv([make] * 3, copy=False, autoreset_mode=mode)
    return gymnasium.vector.VectorWrapper(env) if wrapped else env


def untidy_vector():
    return vector("SameStep", wrapped=True, make=Untidy)


def baselines(wrapped=False):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    env = DummyVecEnv([Masked] * 3)
    return VecMonitor(env) if wrapped else env


class Walkers(ParallelEnv):
    """Each agent walks by itself, and is done when its walk is."""

    def __init__(self, names=("A0", "B1")):
        self.possible_agents = [tuple(name) if isinstance(name, list) else name for name in names]
        self.walks = {agent: Masked() for agent in self.possible_agents}

    def observation_space(self, agent):
        return Walk.observation_space

    def action_space(self, agent):
        return Walk.action_space

    def action_masks(self, agent):
        return self.walks[agent].action_masks()

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: walk.reset()[0] for agent, walk in self.walks.items()}, {}

    def step(self, actions):
        results = {agent: self.walks[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent in self.agents if not any(results[agent][2:4])]
        return [{agent: own[part] for agent, own in results.items()} for part in range(5)]


def rllib_turns(config):
    """Two walkers move in turn. Each is paid at once, and sees the result at its next turn."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Turns(MultiAgentEnv):
        def __init__(self):
            super().__init__()
            self.walks = {agent: Walk() for agent in range(config["agents"])}
            self.observation_spaces = dict.fromkeys(self.walks, Walk.observation_space)
            self.action_spaces = dict.fromkeys(self.walks, Walk.action_space)

        def reset(self, *, seed=None, options=None):
            self.order = list(self.walks)
            return {0: [walk.reset()[0] for walk in self.walks.values()][0]}, {}  # noqa: RUF015

        def step(self, actions):
            ((agent, action),) = actions.items()
            assert agent == self.order.pop(0)
            seen, reward, terminated, truncated, _ = self.walks[agent].step(action)
            observations = {agent: seen} if terminated or truncated else {}
            self.order += [] if observations else [agent]
            observations |= {own: self.walks[own].observe() for own in self.order[:1]}
            terminations = {agent: terminated, "__all__": not self.order}
            return observations, {agent: reward}, terminations, {agent: truncated}, {}

    return Turns()


def rllib_copies():
    from ray.rllib.env.multi_agent_env import make_multi_agent

    return make_multi_agent(lambda config: Walk())({"num_agents": 3})


class OldTeam:
    """RLlib's interface before Gymnasium."""

    def __init__(self):
        self.walks = {"ann": Old(), "bob": Old()}
        self.observation_spaces = dict.fromkeys(self.walks, Box())
        self.action_spaces = dict.fromkeys(self.walks, Discrete())

    def reset(self):
        return {agent: walk.reset() for agent, walk in self.walks.items()}

    def step(self, actions):
        results = {agent: self.walks[agent].step(action) for agent, action in actions.items()}
        parts = [{agent: own[part] for agent, own in results.items()} for part in range(4)]
        parts[2]["__all__"] = all(parts[2].values())
        return parts
