"""CartPole with its velocities hidden, which only a policy with memory can balance."""

import gymnasium
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

POSITION_AND_ANGLE = [0, 2]


def make() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    assert isinstance(env.observation_space, spaces.Box)
    high = env.observation_space.high[POSITION_AND_ANGLE]
    return TransformObservation(env, lambda full: full[POSITION_AND_ANGLE], spaces.Box(-high, high))
