"""A trained policy, for use with no server."""

import abc
import copy
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bridge_client.errors import InvalidData, suggest
from bridge_client.inference.graph import Graph, guess_role
from bridge_client.inference.noise import NOISE_KEY
from bridge_client.transport.channel import FilePath
from bridge_client.wire.declaration import SOLE_ROLE, Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.masks import Masks, ObservedMask, pack_masks

_ACTING = np.ones(1, bool)
_Self = TypeVar("_Self", bound="BasePolicy")


class BasePolicy(abc.ABC):
    """Checks a user's values, whatever then acts on them. `agents` gives known agents' roles."""

    def __init__(
        self, declaration: Declaration, agents: Mapping[str, str], options: dict[str, Any]
    ) -> None:
        #: The spaces, signals and period that it was trained on.
        self.declaration = declaration
        #: The options that the run gave its simulators: reset yours with them.
        self.options = options
        self._agents = agents
        self._layouts = {role: declaration.layouts(role) for role in declaration.roles}
        self._observed_masks = {role: ObservedMask(*own) for role, own in self._layouts.items()}
        self._random = np.random.default_rng()

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """Returns the best action, or with `sample` one that is drawn as in training.

        With no `mask`, the observation's own `action_mask` applies. With several agents, the
        observation, the mask and the action are mappings by agent.
        """
        if not self.declaration.multi_agent:
            return self._answer(None, sample, *self._check(SOLE_ROLE, None, observation, mask))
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
        return {agent: self._answer(agent, sample, *parts) for agent, parts in checked.items()}

    def act_on_row(
        self, role: str, agent: Any, columns: Columns, masks: Masks | None, sample: bool
    ) -> Columns:
        """`act` for a server, which has checked the row and knows the agent's role."""
        random = self._random if sample else None
        return self._choose(self._policy_for(role, agent), agent, columns, masks, random)

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode. With a seed, what `sample` draws from here on can be repeated."""
        if seed is not None:
            self._random = np.random.default_rng([seed, NOISE_KEY])
        self._forget()

    def copy(self: _Self) -> _Self:
        """Returns an independent policy, at the same point of the episode."""
        other = self._duplicate()
        # Two episodes must not draw the same numbers.
        other._random = np.random.default_rng(self._random.integers(2**63))
        return other

    @abc.abstractmethod
    def _forget(self) -> None: ...

    @abc.abstractmethod
    def _duplicate(self: _Self) -> _Self: ...

    @abc.abstractmethod
    def _policy_for(self, role: str, agent: Any) -> Any: ...

    @abc.abstractmethod
    def _choose(
        self, policy: Any, agent: Any, columns: Columns, masks: Masks | None, random: Any
    ) -> Columns:
        """Returns the action for one row, and moves the agent's state on.

        It draws with `random`, a generator, and is greedy with None.
        """

    def _role(self, agent: Any) -> str:
        if (role := guess_role(agent, self.declaration.roles, self._agents)) is None:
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
        if mask is None and (observed := self._observed_masks[role]):
            masks = observed.complete(columns)
        return actions, policy, columns, masks

    def _answer(
        self,
        agent: Any,
        sample: bool,
        actions: Layout,
        policy: Any,
        columns: Columns,
        masks: Masks | None,
    ) -> Any:
        random = self._random if sample else None
        return actions.values(self._choose(policy, agent, columns, masks, random))[0]

    def _form(self) -> str:
        roles = self.declaration.roles
        if not self.declaration.multi_agent:
            return f"The policy takes {roles[SOLE_ROLE].observation_space}."
        agents = list(self._agents.items())[:4] or [(role, role) for role in roles]
        entries = (f"{agent!r}: {roles[role].observation_space}" for agent, role in agents)
        return f"The policy takes {{{', '.join(entries)}}}."


class Policy(BasePolicy):
    """Acts from an exported file, and keeps one episode's state."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.declaration, graph.agents, graph.options)
        self.graph = graph
        self._states: dict[Any, np.ndarray | None] = {}

    @classmethod
    def load(cls, path: FilePath) -> "Policy":
        """Opens a file that `bridge-server export` wrote."""
        return cls(load_graph(path))

    def _forget(self) -> None:
        self._states = {}

    def _duplicate(self) -> "Policy":
        other = copy.copy(self)
        self._states = dict(self._states)  # The two shared one dict.
        return other

    def _policy_for(self, role: str, agent: Any) -> Any:
        return self.graph.policy_for(role, agent)

    def _choose(
        self, policy: Any, agent: Any, columns: Columns, masks: Masks | None, random: Any
    ) -> Columns:
        decision = policy.run(columns, masks, self._states.get(agent), random)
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
