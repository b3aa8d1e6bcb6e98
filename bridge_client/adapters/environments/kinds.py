"""Tells which kind of environment it has been given, and returns the copies that play it."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from bridge_client.adapters.environments.multi_agent.copies import AgentCopies
from bridge_client.adapters.environments.multi_agent.interfaces import is_pettingzoo, rllib_core
from bridge_client.adapters.environments.old_gym import modernize
from bridge_client.adapters.environments.single import GymCopies
from bridge_client.adapters.environments.spaces import is_space
from bridge_client.adapters.environments.vector import VectorCopies
from bridge_client.adapters.environments.vector_envs import BaselinesVector, GymnasiumVector, Vector
from bridge_client.adapters.environments.wrappers import has_class
from bridge_client.errors import InvalidData


def make_copies(
    make: Callable[[], Any], count: int, roles: Sequence[tuple[str, str]]
) -> GymCopies | VectorCopies | AgentCopies:
    first = make()
    can_play = all(callable(getattr(first, name, None)) for name in ("reset", "step"))
    vector = _vector(first) if can_play else None
    has_agents = can_play and not vector and (is_pettingzoo(first) or rllib_core(first) is not None)
    spaces = (getattr(first, f"{name}_space", None) for name in ("observation", "action"))
    if not (vector or has_agents or (can_play and all(map(is_space, spaces)))):
        raise InvalidData(
            f"expected a Gymnasium environment, got a {type(first).__name__}. One for Gym, "
            "PettingZoo, RLlib or SB3 will do too, if it has reset(), step() and both spaces."
        )
    if roles and not has_agents:
        raise InvalidData("--role is for several agents, and this environment has one. Remove it.")
    if vector:
        if count not in (1, vector.count):
            raise InvalidData(
                f"--num-envs {count}: this is a vector of {vector.count} environments. Give its "
                "constructor the number instead, with --env-arg."
            )
        return VectorCopies(vector)
    envs = [first, *(make() for _ in range(count - 1))]
    if len(set(map(id, envs))) < count:
        raise InvalidData(
            "--num-envs: the callable gave one environment twice. Make a new one in it."
        )
    for env in envs:
        modernize(env)
    return AgentCopies(envs, roles) if has_agents else GymCopies(envs)


def _vector(env: Any) -> Vector | None:
    if isinstance(env, gymnasium.vector.VectorEnv):
        return GymnasiumVector(env)
    if has_class(env, "VecEnv"):
        return BaselinesVector(env)
    if hasattr(env, "num_envs") and hasattr(env, "single_action_space"):
        raise InvalidData(
            f"{type(env).__name__} is a vector of an unknown kind. Wrap it as Gymnasium's "
            "VectorEnv or SB3's VecEnv, or name the single environment, with --num-envs."
        )
    return None
