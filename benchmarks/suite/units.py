"""Tasks in other units than their own, as a simulator for `bridge-client gym`."""

import functools

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward

_OFFSET_SPREADS = 100


@functools.cache
def _spread(name: str) -> np.ndarray:
    """Of each observed number, under random play."""
    env, seen = gym.make(name), []
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(2000):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(observation)
        if terminated or truncated:
            env.reset()
    return np.std(seen, axis=0)


def rescaled(name: str, factor: float) -> gym.Env:
    """Observations are offset by 100 times their spread. They and the rewards are multiplied."""
    offset = _OFFSET_SPREADS * _spread(name)
    space = gym.spaces.Box(-np.inf, np.inf, offset.shape)
    env = TransformObservation(gym.make(name), lambda seen: (seen + offset) * factor, space)
    return TransformReward(env, lambda reward: float(reward) * factor)
