"""A trained policy, for use with no server."""

import abc
import copy
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData, suggest
from bridge_client.inference.graph import Graph, guess_role
from bridge_client.transport.channel import FilePath
from bridge_client.wire.declaration import SOLE_ROLE, Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.masks import Masks, pack_masks

_ACTING = np.ones(1, bool)


class BasePolicy(abc.ABC):
    """Checks a user's values, whatever then acts on them. `agents` gives known agents' roles."""

    def __init__(self, declaration: Declaration, agents: Mapping[str, str]) -> None:
        self._declaration, self._agents = declaration, agents
        self._layouts = {
            name: (Layout(observation_space, "observation"), Layout(action_space, "action"))
            for name, (observation_space, action_space) in declaration.roles.items()
        }

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Returns the best action. With several agents, all three are mappings by agent."""
        if not self._declaration.multi_agent:
            return self._answer(None, *self._check(SOLE_ROLE, None, observation, mask))
        for name, value in (("observation", observation), ("mask", {} if mask is None else mask)):
            if not isinstance(value, Mapping):
                raise InvalidData(
                    f"{name}: expected a mapping by agent, got {reprlib.repr(value)}. "
                    + self._form()
                )
        # All are checked first, so that a wrong call moves no agent's state.
        checked = {
            agent: self._check(self._role(agent), agent, seen, (mask or {}).get(agent))
            for agent, seen in observation.items()
        }
        return {agent: self._answer(agent, *parts) for agent, parts in checked.items()}

    @abc.abstractmethod
    def _policy_for(self, role: str, agent: Any) -> Any: ...

    @abc.abstractmethod
    def _choose(self, policy: Any, agent: Any, columns: Columns, masks: Masks | None) -> Columns:
        """Returns the action for one row, and moves the agent's state on."""

    def _role(self, agent: Any) -> str:
        if (role := guess_role(agent, self._declaration.roles, self._agents)) is None:
            hint = suggest(agent, self._agents)
            raise InvalidData(f"agent {agent!r} is unknown.{hint} {self._form()}")
        return role

    def _check(self, role: str, agent: Any, observation: Any, mask: Any) -> tuple[Any, ...]:
        policy = self._policy_for(role, agent)
        observations, actions = self._layouts[role]
        try:
            columns = observations.pack([observation])
            masks = None if mask is None else pack_masks(actions, [mask], _ACTING)
        except InvalidData as error:
            whose = "" if agent is None else f"agent {agent!r}: "
            raise InvalidData(f"{whose}{error} {self._form()}") from None
        return actions, policy, columns, masks

    def _answer(
        self, agent: Any, actions: Layout, policy: Any, columns: Columns, masks: Masks | None
    ) -> Any:
        return actions.values(self._choose(policy, agent, columns, masks))[0]

    def _form(self) -> str:
        roles = self._declaration.roles
        if not self._declaration.multi_agent:
            return f"The policy takes {roles[SOLE_ROLE].observation_space}."
        agents = list(self._agents.items())[:4] or [(role, role) for role in roles]
        entries = (f"{agent!r}: {roles[role].observation_space}" for agent, role in agents)
        return f"The policy takes {{{', '.join(entries)}}}."


class Policy(BasePolicy):
    """Acts greedily from an exported file, and keeps one episode's state."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.declaration, graph.agents)
        self.graph = graph
        self._states: dict[Any, np.ndarray | None] = {}

    @classmethod
    def load(cls, path: FilePath) -> "Policy":
        """Opens a file that `bridge-server export` wrote."""
        return cls(load_graph(path))

    def reset(self) -> None:
        """Forgets the episode."""
        self._states = {}

    def copy(self) -> "Policy":
        """Returns an independent policy, at the same point of the episode."""
        other = copy.copy(self)
        self._states = dict(self._states)  # The two shared one dict.
        return other

    def _policy_for(self, role: str, agent: Any) -> Any:
        return self.graph.policy_for(role, agent)

    def _choose(self, policy: Any, agent: Any, columns: Columns, masks: Masks | None) -> Columns:
        decision = policy.run(columns, masks, self._states.get(agent))
        if decision.state is not None:
            self._states[agent] = decision.state
        return decision.actions


def load_graph(path: FilePath, declaration: Declaration | None = None) -> Graph:
    """Opens a policy's file. Its errors name the path."""
    try:
        return Graph(Path(path).read_bytes(), declaration)
    except IsADirectoryError:
        raise InvalidData(
            f"{path} is a directory. For a checkpoint, first run: "
            f"bridge-server export {path} -o policy.onnx"
        ) from None
    except OSError as error:
        raise InvalidData(f"Cannot read the policy {path}: {error.strerror}.") from None
    except InvalidData as error:
        raise InvalidData(f"{path}: {error}") from None
