"""A trained policy, for use with no server."""

import copy
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge_client.channel import FilePath
from bridge_client.errors import InvalidData, suggest
from bridge_client.wire import messages
from bridge_client.wire.declaration import SOLE_ROLE
from bridge_client.wire.layout import Layout
from bridge_client.wire.masks import pack_masks
from bridge_server.acting import Rows
from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.ensemble import Ensemble
from bridge_server.rllib.snapshot import ensemble_of

ACTING_PARTS = ("weights", "normalizers", "connectors")


def load_policy(checkpoint: FilePath, *, config: Any = None) -> "GreedyPolicy":
    """Loads a checkpoint's policy. `config` supplies a user's own classes, as in training."""
    return GreedyPolicy(ensemble_of(read_checkpoint(checkpoint, ACTING_PARTS), config))


class GreedyPolicy:
    """Keeps one episode's state: an LSTM's memory, and stacked frames."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._policies, self._map = ensemble.policies, ensemble.policy_map
        roles = self._map.declaration.roles
        self._layouts = {n: Layout(r.observation_space, "observation") for n, r in roles.items()}
        self._lanes: set[tuple[str, Any]] = set()

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Returns the best action. With several agents, all three are mappings by agent."""
        if not self._map.declaration.multi_agent:
            return self._answer(self._check(SOLE_ROLE, None, observation, mask))
        for name, value in (("observation", observation), ("mask", {} if mask is None else mask)):
            if not isinstance(value, Mapping):
                raise InvalidData(
                    f"{name}: expected a mapping by agent, got {reprlib.repr(value)}. "
                    + self._form()
                )
        checked = {
            agent: self._check(self._role(agent), agent, seen, (mask or {}).get(agent))
            for agent, seen in observation.items()
        }
        return {agent: self._answer(rows) for agent, rows in checked.items()}

    def reset(self) -> None:
        """Forgets the episode."""
        while self._lanes:
            policy, agent = self._lanes.pop()
            self._policies[policy].forget(agent)

    def copy(self) -> "GreedyPolicy":
        """Returns an independent policy, at the same point of the episode."""
        return copy.deepcopy(self)

    def _role(self, agent: Any) -> str:
        if (role := self._map.role_of(agent)) is None:
            known = self._map.agents
            raise InvalidData(f"agent {agent!r} is unknown.{suggest(agent, known)} {self._form()}")
        return role

    def _check(self, role: str, agent: Any, observation: Any, mask: Any) -> Rows:
        name = self._map.policy_for(role, agent, remember=False)
        actions = self._policies[name].actions
        try:
            columns = self._layouts[role].pack([observation])
            masks = pack_masks(actions.target, [mask], np.ones(1, bool))
        except InvalidData as error:
            whose = "" if agent is None else f"agent {agent!r}: "
            raise InvalidData(f"{whose}{error} {self._form()}") from None
        flags = actions.logit_mask(masks, 1) if actions.takes_masks else None
        return Rows(name, [agent], False, [messages.ACT], [0.0], columns, flags, [{}])

    def _answer(self, rows: Rows) -> Any:
        policy = self._policies[rows.policy]
        self._lanes.add((rows.policy, rows.lanes[0]))
        rows.observations = policy.observations(rows.lanes, rows.observations, learn=False)
        policy.actor.observe(rows)
        columns = policy.actions.to_simulator(policy.actor.act(rows, 0))
        return policy.actions.target.values(columns)[0]

    def _form(self) -> str:
        roles = self._map.declaration.roles
        if not self._map.declaration.multi_agent:
            return f"The policy takes {roles[SOLE_ROLE].observation_space}."
        agents = list(self._map.agents.items())[:4] or [(role, role) for role in roles]
        entries = (f"{agent!r}: {roles[role].observation_space}" for agent, role in agents)
        return f"The policy takes {{{', '.join(entries)}}}."
