"""PettingZoo's and RLlib's ways to tell of agents, their spaces and the global state."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.driver import check_unchanged
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.environments.old_gym import reset_result
from bridge_client.adapters.environments.spaces import RoleMap, SpaceMap, is_space
from bridge_client.adapters.environments.wrappers import has_class, layers, mask_method
from bridge_client.errors import InvalidData
from bridge_client.steps.infos import find_mask

# RLlib's QMIX took the global state from an observation with these keys.
_STATE, _WITH_STATE = "state", ({"obs", "state"}, {"obs", "state", "action_mask"})


def is_pettingzoo(env: Any) -> bool:
    return callable(getattr(env, "action_space", None)) or hasattr(env, "agent_iter")


def rllib_core(env: Any) -> Any:
    """The MultiAgentEnv that `env` is, or wraps without a change to its actions; or None."""
    action_space = getattr(env, "action_space", None)
    for layer in layers(env):
        if getattr(layer, "action_space", None) is not action_space:
            break
        by_agent = action_space is None and isinstance(getattr(layer, "action_spaces", 0), Mapping)
        if by_agent or has_class(layer, "MultiAgentEnv"):
            return layer
    return None


class AgentsEnv:
    """One copy of an environment with several agents."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._core = core = env if is_pettingzoo(env) else rllib_core(env)
        self._mask_method = mask_method(env)
        self._role_maps: dict[Any, RoleMap] = {}
        self._state_in_observations = False
        self._state: Any = None  # As last observed.
        self.agents = list(getattr(core, "possible_agents", None) or self._find_agents())
        if not self.agents:
            raise InvalidData("The environment has no agents. List them in its possible_agents.")
        self._own_state_space = getattr(core, "state_space", None)
        if self._own_state_space is None and not is_pettingzoo(env):
            self._own_state_space = self._find_observed_state()
        self._states = SpaceMap(self._own_state_space, "state", leave_out=True)
        self.state_space = self._states.space
        if self._own_state_space is not None and (parts := self._states.left_out):
            notify(f"No network can read {' or '.join(parts)}, so that is left out.")
        elif self.state_space is None and "state" in vars(type(getattr(core, "unwrapped", core))):
            notify("The environment has state() and no state_space, so no state is sent.")

    def reset(self, seed: int | None, options: Any) -> tuple[Any, Any]:
        """Returns the observations and the infos, unless agents take turns."""
        result = reset_result(self.env.reset(seed=seed, options=options), None)
        if self.state_space is not None and not self._state_in_observations:
            own = self._core.state_space
            if own is not self._own_state_space:
                current = SpaceMap(own, "state", leave_out=True).space
                check_unchanged("state_space", self.state_space, current)
        return result

    def role_map(self, agent: Any, *, remember: bool = True) -> RoleMap:
        """Refuses an agent whose spaces have changed."""
        own = self._spaces(agent)
        if agent in self._role_maps:
            self._role_maps[agent].check(*own, f"({agent!r})")
            return self._role_maps[agent]
        role_map = RoleMap(*own)
        if remember:
            self._role_maps[agent] = role_map
        return role_map

    def take_state(self, observations: Any) -> Any:
        """Returns the observations without the global state, if they hold it."""
        if not isinstance(observations, Mapping):
            raise InvalidData(
                f"observations: expected a mapping by agent, got a {type(observations).__name__}."
            )
        if not (self._state_in_observations and observations):
            return observations
        if not _share_state(observations):
            raise InvalidData(
                'observation["state"] differs between agents, so it is no global state. '
                "Give that key another name."
            )
        self._state = next(iter(observations.values()))[_STATE]
        return {
            agent: {key: part for key, part in seen.items() if key != _STATE}
            for agent, seen in observations.items()
        }

    def state(self) -> Any:
        if self.state_space is None:
            return None
        if self._state_in_observations:
            return self._states.declared(self._state)
        try:
            state = self._core.state
            return self._states.declared(state() if callable(state) else state)
        except NotImplementedError:
            pass
        except AttributeError:
            if hasattr(self._core, "state"):
                raise
        raise InvalidData(
            "The environment has a state_space and no state(). Add the one or remove the other."
        )

    def mask(self, agent: Any, observation: Any, info: Any) -> Any:
        """`action_masks` may take the agent, give a mapping by agent, or mean whose turn it is."""
        if (found := find_mask(observation, info)) is not None or self._mask_method is None:
            return found
        if inspect.signature(self._mask_method).parameters:
            return self._mask_method(agent)
        masks = self._mask_method()
        if isinstance(masks, Mapping) and not masks.keys().isdisjoint([agent, *self.agents]):
            return masks.get(agent)
        return masks

    def _spaces(self, agent: Any) -> tuple[Any, Any]:
        observation_space = _space_of(self._core, "observation", agent)
        if self._state_in_observations:
            parts = observation_space.spaces
            observation_space = {key: part for key, part in parts.items() if key != _STATE}
        return observation_space, _space_of(self._core, "action", agent)

    def _find_agents(self) -> Any:
        for name in ("observation_spaces", "_agent_ids"):
            if isinstance(known := getattr(self._core, name, None), Mapping | set) and known:
                return known if isinstance(known, Mapping) else sorted(known, key=str)
        observations, _ = reset_result(self.env.reset(), None)
        return getattr(self._core, "agents", None) or observations or ()

    def _find_observed_state(self) -> spaces.Space | None:
        observed = [_space_of(self._core, "observation", agent) for agent in self.agents]
        if not all(has_class(own, "Dict") and set(own.spaces) in _WITH_STATE for own in observed):
            return None
        # An agent's own state may go by that name too.
        observations, _ = reset_result(self.env.reset(), None)
        if len(observations) < 2 or not _share_state(observations):
            return None
        self._state_in_observations = True
        notify('observation["state"] is taken for the global state, which only training sees.')
        return observed[0][_STATE]


def _space_of(env: Any, kind: str, agent: Any) -> Any:
    """Each library has had a method, a mapping by agent, and one space for all."""
    for name in (f"get_{kind}_space", f"{kind}_space", f"{kind}_spaces"):
        found = getattr(env, name, None)
        if callable(found):
            found = found(agent)
        elif isinstance(found, Mapping) and (agent in found.keys() or name.endswith("s")):  # noqa: SIM118
            found = found.get(agent)
        if is_space(found):
            return found
    raise InvalidData(f"agent {agent!r} has no {kind} space. Put one in {kind}_spaces.")


def _share_state(observations: Mapping[Any, Any]) -> bool:
    states = [
        seen.get(_STATE) if isinstance(seen, Mapping) else None for seen in observations.values()
    ]
    return all(state is not None and _equal(states[0], state) for state in states)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping):
        return all(_equal(part, other[key]) for key, part in one.items())
    if isinstance(one, tuple):
        return all(map(_equal, one, other))
    return one is other or np.array_equal(one, other)
